"""`hotbed batch`."""

import asyncio
import signal
import sys
import tempfile
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import click

from hotbed.batch.backend import Backend, this_machine
from hotbed.batch.batch import Batch, listed
from hotbed.batch.output_folder import OutputFolder
from hotbed.batch.report import closing_table, progress
from hotbed.batch.user_settings import UserSettings
from hotbed.cli.options import turn_options
from hotbed.settings.declared import PermissionMode
from hotbed.settings.home import Home
from hotbed.ui.terminal import counted, inert, report

CONCURRENCY = 8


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
@click.option("--concurrency", "-j", type=click.IntRange(1, 10_000), help=f"Tasks at once: {CONCURRENCY}.")
@click.option(
    "--rerun",
    multiple=True,
    type=click.Choice(["failed", "changed"]),
    help="Run afresh the tasks that did not succeed, or whose lines were edited.",
)
@click.option("--cancel", is_flag=True, help="Only stop the tasks that a killed command has left running.")
def batch(
    tasks: str,
    out: Path,
    model: str | None,
    permission_mode: PermissionMode | None,
    concurrency: int | None,
    rerun: tuple[str, ...],
    cancel: bool,
) -> None:
    """Run each task in a fresh checkout, and keep its patch.

    A task is a line such as {"id": "a", "repo": "PATH or URL", "prompt": "..."}. After a crash, the same
    command finishes the rest.
    """
    user, folder = UserSettings(Home.from_environment()), OutputFolder(out)
    concurrency = concurrency or CONCURRENCY
    backend = this_machine(concurrency, str(out.resolve()))
    with tempfile.TemporaryFile() as copy:
        work = Batch(tasks, copy, lambda task: user.complete(task, model, permission_mode), folder)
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
