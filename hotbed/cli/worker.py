"""`hotbed worker`."""

import asyncio
import signal
from pathlib import Path

import click

from hotbed.batch.task_runner import open_task_runner
from hotbed.cli.batch import CONCURRENCY, queue_option, store_option
from hotbed.settings.declared import PermissionMode


@click.command()
@click.option("--temporal", "address", required=True, metavar="ADDRESS", help="Temporal's HOST:PORT.")
@queue_option
@click.option(
    "--concurrency",
    "-j",
    type=click.IntRange(1, 10_000),
    default=CONCURRENCY,
    show_default=True,
    help="Tasks at once.",
)
@click.option(
    "--permission-mode",
    type=click.Choice(["read-only", "workspace", "full"]),
    default="workspace",
    show_default=True,
    help="The widest mode of any task.",
)
@click.option("--host", "hosts", multiple=True, metavar="HOST", help="One that a task may ask to reach.")
@click.option("--readable", multiple=True, metavar="FOLDER", help="A further folder that tasks may read.")
@click.option(
    "--repo",
    "repos",
    multiple=True,
    metavar="PREFIX",
    help="Take only repositories below this folder or URL.",
)
@store_option("Where this machine has the batches' --store, if not at the same path.")
def worker(
    address: str,
    queue: str,
    concurrency: int,
    permission_mode: PermissionMode,
    hosts: tuple[str, ...],
    readable: tuple[str, ...],
    repos: tuple[str, ...],
    store: Path | None,
) -> None:
    """Run the tasks of `hotbed batch --temporal`, with this machine's daemon and keys."""
    from hotbed.batch.fleet.ceiling import WorkerCeiling
    from hotbed.batch.fleet.connection import connect
    from hotbed.batch.fleet.worker import TaskWorker

    ceiling = WorkerCeiling(permission_mode, hosts, readable, repos)

    async def serve() -> None:
        client = await connect(address)
        async with open_task_runner(concurrency) as runner:
            await runner.require_model(None)
            taker = TaskWorker(runner, ceiling, store)
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, taker.stop)
            await taker.serve(client, queue, concurrency)

    asyncio.run(serve())
