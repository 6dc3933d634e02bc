"""`hotbed batch`."""

import asyncio
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import click

from hotbed.batch.backend import Backend, this_machine
from hotbed.batch.batch import Batch, listed
from hotbed.batch.output_folder import OutputFolder
from hotbed.batch.report import closing_table, progress
from hotbed.batch.tasks import Task
from hotbed.batch.user_settings import UserSettings
from hotbed.cli.options import Command, turn_options
from hotbed.content.redaction import url_passwords
from hotbed.settings.declared import PermissionMode
from hotbed.settings.home import Home
from hotbed.ui.terminal import counted, inert, report

CONCURRENCY, _FLEET_CONCURRENCY = 8, 500

queue_option = click.option(
    "--queue", default="hotbed", show_default=True, metavar="NAME", help="Temporal's task queue."
)


def store_option(about: str) -> Callable[[Command], Command]:
    folder = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
    return click.option("--store", type=folder, metavar="FOLDER", help=about)


@click.command()
@click.argument("tasks", metavar="TASKS.jsonl", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="For the patches, the logs and results.jsonl.",
)
@turn_options
@click.option(
    "--concurrency",
    "-j",
    type=click.IntRange(1, 10_000),
    help=f"Tasks at once: {CONCURRENCY}, or {_FLEET_CONCURRENCY} on a fleet.",
)
@click.option(
    "--rerun",
    multiple=True,
    type=click.Choice(["failed", "changed"]),
    help="Run afresh the tasks that did not succeed, or whose lines were edited.",
)
@click.option("--cancel", is_flag=True, help="Only stop the tasks that a killed command has left running.")
@click.option(
    "--temporal", "address", metavar="ADDRESS", help="Run the tasks on the workers of this Temporal server."
)
@queue_option
@store_option("A folder that workers share, for large patches and logs. Unset: inside DIR.")
@click.option(
    "--heartbeat-timeout",
    type=click.FloatRange(1, 86_400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="A worker that is silent for this long is lost.",
)
def batch(
    tasks: str,
    out: Path,
    model: str | None,
    permission_mode: PermissionMode | None,
    concurrency: int | None,
    rerun: tuple[str, ...],
    cancel: bool,
    address: str | None,
    queue: str,
    store: Path | None,
    heartbeat_timeout: float,
) -> None:
    """Run each task in a fresh checkout, and keep its patch.

    A task is a line such as {"id": "a", "repo": "PATH or URL", "prompt": "..."}. After a crash, the same
    command finishes the rest.
    """
    user, folder = UserSettings(Home.from_environment()), OutputFolder(out)
    concurrency = concurrency or (CONCURRENCY if address is None else _FLEET_CONCURRENCY)
    if address is None:
        backend = this_machine(concurrency, str(out.resolve()))
    else:
        from hotbed.batch.fleet.backend import fleet

        backend = fleet(address, queue, store or folder.running.resolve(), heartbeat_timeout)

    def complete(task: Task) -> Task:
        if address is not None and url_passwords(task.repo):
            raise ValueError(
                "`repo` holds a password, which Temporal would store. Log the workers in instead"
            )
        return user.complete(task, model, permission_mode)

    with tempfile.TemporaryFile() as copy:
        work = Batch(tasks, copy, complete, folder)
        with folder.opened():
            if cancel:
                asyncio.run(_cancel(work, backend))
                return
            if removed := folder.recorded.keys() - work.digests.keys():
                report(f"These tasks are no longer in {tasks}, and keep their results: {listed(removed)}.")
            stopped_by = asyncio.run(_run(work, backend, concurrency, rerun))
            for line in closing_table(folder, work.digests):
                click.echo(inert(line))
    if stopped_by:
        report("The batch was cancelled. The same command finishes it.")
        sys.exit(128 + stopped_by)
    sys.exit(work.statuses["success"] != len(work.digests))


async def _run(
    work: Batch, opening: AbstractAsyncContextManager[Backend], concurrency: int, rerun: tuple[str, ...]
) -> int:
    """Returns the signal that stopped it, if one did."""
    received: list[int] = []
    main, loop = asyncio.current_task(), asyncio.get_running_loop()

    def stop(number: int) -> None:
        assert main
        received.append(number)
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait
        main.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop, number)
    try:
        async with opening as backend:
            await work.prepare(backend, rerun)
            with progress(work.statuses.total(), len(work.digests)) as on_result:
                await work.run(backend, concurrency, on_result)
    except asyncio.CancelledError:
        return received[0]
    return 0


async def _cancel(work: Batch, opening: AbstractAsyncContextManager[Backend]) -> None:
    async with opening as backend:
        report(f"Stopped {counted(await work.cancel(backend), 'task')}.")
