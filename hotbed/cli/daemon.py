"""`hotbed serve`, `status`, `reload`, `restart`, `stop` and `logs`."""

import contextlib
import json
import math
import os
import sys
import time
import warnings
from collections import deque

import click
from msgspec import Struct

from hotbed.client.blocking import Client
from hotbed.client.builds import OtherBuildWarning
from hotbed.client.connection import NoDaemon, request_once
from hotbed.client.replies import read_reply
from hotbed.errors import HotbedError
from hotbed.install.base import Service
from hotbed.install.control import installed
from hotbed.processes.programs import build_id, command
from hotbed.protocol.jobs import JobInfo
from hotbed.protocol.replies import Reloaded
from hotbed.protocol.status import DaemonStatus, QueueStatus
from hotbed.settings.home import Home
from hotbed.ui.jobs import ended_with_daemon
from hotbed.ui.terminal import report

_POLL_S, _RESTART_POLL_S = 0.2, 0.05
_EXPLAIN_AFTER_S = 3.0


class _Stopping(Struct):
    """No more of the status than is needed, so that a daemon of any version can be stopped or restarted."""

    pid: int
    queue: QueueStatus
    started_at: str
    build: str


@click.command()
@click.option("--quiet", is_flag=True, help="Once started, write only to the log file.")
@click.option("--launchd", type=int, hidden=True, help="Run under launchd, with this ExitTimeOut.")
def serve(quiet: bool, launchd: int | None) -> None:
    """Run the daemon in the foreground. [ttft] lines go to stdout, and logs to stderr."""
    argv = command("supervisor", *["--quiet"] * quiet)
    if launchd is not None:
        argv += ["--launchd", str(launchd)]
    os.execv(argv[0], argv)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the whole status document.")
def status(as_json: bool) -> None:
    """Show whether the daemon runs, and its counters. Exits with 1 if none does."""
    document = Client(autostart=False).call("GET", "/v1/status")
    click.echo(json.dumps(document, indent=2) if as_json else _summary(read_reply(document, DaemonStatus)))


def state_line(daemon: DaemonStatus) -> str:
    return f"{daemon.state}, pid {daemon.pid}, version {daemon.version}"


def _summary(daemon: DaemonStatus) -> str:
    def counted(counters: dict[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in counters.items() if count) or "none"

    pool, cache = daemon.pool, daemon.session_cache
    reads = {"hits": cache.hits, "extensions": cache.extensions, "cold_parses": cache.cold_parses}
    lines = {
        "daemon": state_line(daemon),
        "home": daemon.home,
        "turns": f"{daemon.queue.running} running, {daemon.queue.waiting} waiting",
        "standbys": f"{pool.primed} primed, {pool.blank} blank",
        "starts": counted(pool.starts),
        "misses": counted(pool.misses),
        "log reads": counted(reads | {"fallbacks": sum(cache.fallbacks.values())}),
    }
    return "\n".join(f"{name:10} {value}" for name, value in lines.items())


@click.command()
def reload() -> None:
    """Have the daemon read its config, keys and token again. Fails if any is not valid."""
    waiting = read_reply(Client(autostart=False).call("POST", "/v1/reload"), Reloaded).needs_restart
    click.echo(f"Reloaded. These need a restart: {', '.join(waiting)}." if waiting else "Reloaded.", err=True)


@click.command()
@click.option("--force", is_flag=True, help="Interrupt the turns whose calls do not end within a second.")
def restart(force: bool) -> None:
    """Replace the daemon with the version that is installed now. Turns go on, and no prompt is refused."""
    warnings.simplefilter("ignore", OtherBuildWarning)  # its advice is to do this
    client = Client(autostart=False)
    jobs = _running_jobs(client)
    try:
        before = now = read_reply(client.call("POST", "/v1/restart", {"force": force}), _Stopping)
    except NoDaemon:
        click.echo("No daemon is running.", err=True)
        return
    except HotbedError as error:
        if error.type != "not_found":
            raise
        advice = "Run `hotbed service install` for a service, or else `hotbed stop`."
        raise click.ClickException(f"The running daemon is too old to restart itself. {advice}") from None
    explain_at = time.monotonic() + _EXPLAIN_AFTER_S
    while now.started_at == before.started_at:
        time.sleep(_RESTART_POLL_S)
        if time.monotonic() > explain_at:
            explain_at = math.inf
            click.echo(
                "Waiting for running steps to end. `hotbed restart --force` interrupts them.", err=True
            )
        try:
            with contextlib.suppress(ConnectionError):
                now = read_reply(client.call("GET", "/v1/status"), _Stopping)
        except NoDaemon:
            raise click.ClickException("The daemon has stopped instead. See `hotbed logs`.") from None
    click.echo(f"Restarted as {now.build}.", err=True)
    for job in jobs:
        report(ended_with_daemon(job))
    if now.build != build_id():
        click.echo(f"warning: This command is {build_id()}, from another installation.", err=True)


def _running_jobs(client: Client) -> list[JobInfo]:
    try:
        return [read_reply(job, JobInfo) for job in client.jobs() if job["running"]]
    except (HotbedError, OSError):  # the restart itself will say what is wrong
        return []


@click.command()
@click.option("--force", is_flag=True, help="Interrupt running turns instead of waiting for them.")
def stop(force: bool) -> None:
    """Stop the daemon, once its running turns have finished or are left to the next one."""
    service = installed(Home.from_environment())
    drained = service is not None and not service.waits_for_drain and stop_daemon(force)
    stopped = [drained, service is not None and _stop_service(service, force), stop_daemon(force)]
    click.echo("Stopped." if any(stopped) else "No daemon is running.", err=True)


def _stop_service(service: Service, force: bool) -> bool:
    """False if it was not running."""
    state = service.state()
    if force and state != "stopped":  # a manager's own stop always waits for running turns
        with contextlib.suppress(NoDaemon, ConnectionError):
            request_once(service.home.socket, "POST", "/v1/shutdown", {"force": True})
    service.stop()
    return state != "stopped"


def stop_daemon(force: bool) -> bool:
    """Through its API, and not through a service's manager. False if none runs."""
    import psutil

    warnings.simplefilter("ignore", OtherBuildWarning)  # its advice is to do this
    try:
        document = Client(autostart=False).call("POST", "/v1/shutdown", {"force": force})
    except (NoDaemon, ConnectionError):  # the latter if it was just exiting
        return False
    stopping = read_reply(document, _Stopping)
    if (running := stopping.queue.running) and not force:
        click.echo(f"Waiting for {running} running turn(s). `hotbed stop --force` interrupts them.", err=True)
    with contextlib.suppress(psutil.NoSuchProcess):
        daemon = psutil.Process(stopping.pid)
        # Linux shows a zombie once the main thread has ended, but the last thread frees the home's lock.
        while daemon.is_running() and (daemon.status() != psutil.STATUS_ZOMBIE or daemon.num_threads() > 1):
            time.sleep(0.01)
    return True


@click.command()
@click.option("--lines", "-n", type=click.IntRange(min=0), default=200, show_default=True)
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines.")
def logs(lines: int, follow: bool) -> None:
    """Show the daemon's log, with its [ttft] lines."""
    path = Home.from_environment().log
    if not os.path.exists(path):
        raise click.ClickException(f"No daemon has written {path} yet.")
    while True:
        with open(path, "rb") as file:
            sys.stdout.buffer.writelines(deque(file, lines) if lines >= 0 else file)
            sys.stdout.flush()
            while follow and _is_at(file.fileno(), path):
                time.sleep(_POLL_S)
                sys.stdout.buffer.write(file.read())
                sys.stdout.flush()
        if not follow:
            return
        lines = -1  # it was rotated, and all of the new file is new


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return True  # in mid-rotation
