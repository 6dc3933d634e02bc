"""Runs the chosen cases and prints one scoreboard."""

import signal
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NoReturn

import click
import psutil

from scripts.bench import chart, machine, scoreboard
from scripts.bench.cases import (
    acp_harness,
    agent_loop,
    baseline,
    batches,
    billing,
    chat,
    checkpoints,
    clients,
    costs,
    editor_load,
    feed,
    first_token,
    follow_up,
    home_link,
    load,
    local_model,
    mcp_tools,
    network,
    network_filter,
    old_sessions,
    own_agents,
    peers,
    safety,
    telemetry,
    tools,
    upgrade,
    waiting,
)
from scripts.bench.errors import BenchError
from scripts.bench.install import Build, compile_bytecode, installed_commit
from scripts.bench.rig import Rig, open_rig
from scripts.bench.scoreboard import Line, Row

CASES: dict[str, Callable[[Rig], Iterator[Line]]] = {
    "next-turn": first_token.next_turn,
    "child-harness": first_token.child_harness,
    "new-session": first_token.new_session,
    "cold": first_token.cold,
    "idle-memory": first_token.idle_memory,
    "long-context": first_token.long_context,
    "follow-up": follow_up.at_once,
    "python-client": clients.python_client,
    "no-daemon": clients.no_daemon,
    "acp": clients.acp,
    "editor-load": editor_load.load,
    "chat-start": chat.start,
    "chat-echo": chat.echo,
    "chat-picker": chat.picker,
    "peers": peers.next_turn,
    "outside-harness": acp_harness.primed,
    "log-reads": old_sessions.read_after_append,
    "old-sessions": old_sessions.ageing,
    "listing": old_sessions.listing,
    "search": old_sessions.search,
    "feed": feed.many_readers,
    "waiting": waiting.many_turns,
    "upgrade": upgrade.under_load,
    "read-steps": agent_loop.read_steps,
    "first-request": tools.first_request,
    "tool-steps": tools.each_tool,
    "bash-steps": agent_loop.bash_steps,
    "download": network_filter.download,
    "overlap": agent_loop.overlap,
    "relay": agent_loop.relay,
    "checkpoint-first-token": checkpoints.first_token,
    "checkpoint-edit": checkpoints.one_edit,
    "undo": checkpoints.edit_and_undo,
    "telemetry": telemetry.cost,
    "costs": costs.limit_and_report,
    "mcp-first-token": mcp_tools.many_tools,
    "mcp-restart": mcp_tools.after_restart,
    "mcp-call": mcp_tools.call_overhead,
    "mcp-large-result": mcp_tools.large_result,
    "mcp-sessions": mcp_tools.shared_servers,
    "mcp-definitions": mcp_tools.definition_bytes,
    "own-agent": own_agents.first_token,
    "python-tool": own_agents.python_tool,
    "prefix": safety.stable_prefix,
    "network": network.after_thinking,
    "idle-close": network.idle_close,
    "typing": home_link.after_typing,
    "expired": home_link.after_expiry,
    "restarted": home_link.after_restart,
    "step-gap": home_link.step_gap,
    "task-chat": partial(home_link.long_task, "openai"),
    "task-anthropic": partial(home_link.long_task, "anthropic"),
    "task-responses": partial(home_link.long_task, "openai-responses"),
    "billed-input": billing.long_task,
    "ollama": local_model.on_ollama,
    "llama-server": local_model.on_llama_server,
    "no-pauses": load.no_pauses,
    "first-turn": load.first_turn,
    "streams": load.streams,
    "burst": load.burst,
    "soak": load.soak,
    "idle-cpu": load.idle_cpu,
    "batch": batches.small_tasks,
    "batch-long": batches.many_tasks,
    "fleet": batches.three_workers,
    "fleet-cost": batches.fleet_cost,
    "crashes": safety.crashes,
    "baseline": baseline.compare,
}
# The clients block without timeouts of their own, which would cost a system call in each timed read.
_CASE_DEADLINE_S = 1800


@click.command(epilog=f"\b\nCases: {', '.join(CASES)}.")
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option(
    "--turns", type=click.IntRange(1), default=40, show_default=True, help="Timed turns for each side."
)
@click.option(
    "--skip", multiple=True, type=click.Choice(list(CASES)), metavar="CASE", help="Leave a case out."
)
@click.option("--chart", "chart_file", type=click.Path(path_type=Path), help="Draw the results as an SVG.")
@click.option(
    "--baseline", "revision", metavar="REV", help="The commit that the case `baseline` compares with."
)
def main(
    names: tuple[str, ...], turns: int, skip: tuple[str, ...], chart_file: Path | None, revision: str | None
) -> None:
    """Measure every target, or those of the named cases. Run it on an idle machine.

    The exit code is 1 if a case could not be measured. A missed target only shows in its row.
    """
    if revision is None and not names:
        skip = (*skip, "baseline")
    other = None if revision is None else installed_commit(revision)
    signal.signal(signal.SIGALRM, _time_out)
    compile_bytecode()
    click.echo(f"{machine.describe()}\n\n{scoreboard.HEADING}")
    outcomes = {name: _run(name, turns, other) for name in names or CASES if name not in skip}
    rows = [row for outcome in outcomes.values() for row in outcome or ()]
    click.echo(f"\n{sum(row.met for row in rows)} of {len(rows)} targets met")
    if chart_file:
        chart_file.write_text(chart.draw(rows))
    if broken := [name for name, outcome in outcomes.items() if outcome is None]:
        raise click.ClickException(f"could not measure {', '.join(broken)}")


def _run(name: str, turns: int, other: Build | None) -> list[Row] | None:
    click.secho(name, bold=True)
    signal.alarm(_CASE_DEADLINE_S + turns * 5)
    try:
        with open_rig(turns, other) as rig:
            lines = list(CASES[name](rig))
    except (BenchError, OSError, psutil.Error) as error:
        click.secho(f"  FAILED: {error}", fg="red")
        return None
    finally:
        signal.alarm(0)
    for line in lines:
        click.echo(scoreboard.render(line))
    return [line for line in lines if isinstance(line, Row)]


def _time_out(*_: object) -> NoReturn:
    raise BenchError("the case ran past its deadline")


if __name__ == "__main__":
    main()
