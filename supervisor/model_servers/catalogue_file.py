"""Keeps the catalogue's export on disk, and has it made again whenever the package has changed."""

import asyncio
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

import msgspec
import structlog

from cache.durable import make_folders, replacing
from hotbed.settings.home import Home
from supervisor.model_servers.capabilities import ModelCapabilities
from supervisor.model_servers.catalogue import FORMAT, Export, ModelCatalogue
from supervisor.processes.children import Children
from supervisor.processes.question import ask_program

log = structlog.get_logger()
_TIMEOUT_S = 60
DELAY_S = 1  # clear of the turn's first token


class CatalogueFile:
    def __init__(self, home: Home, path: str, children: Children, on_change: Callable[[], None]) -> None:
        self._path, self._children, self._on_change = Path(path), children, on_change
        self._home = home
        self._unsaved: Export | None = None  # if the disk would not take it
        self._exporting: asyncio.Task[None] | None = None
        self._failed = False
        self.was_read = False  # by the latest `current`

    def current(self) -> ModelCatalogue:
        """Never waits. It is that of an older package, or empty, until the export is done."""
        export = self._read()
        self.was_read = export is not None
        if export is None or export.stamp != package_stamp():
            asyncio.get_running_loop().call_later(DELAY_S, self._export_if_stale)
        return ModelCatalogue(export or Export("", []), ModelCapabilities(self._home))

    async def whole(self) -> ModelCatalogue:
        """Waits only if there has never been an export."""
        catalogue = self.current()
        if self.was_read:
            return catalogue
        self._export_if_stale()
        if self._exporting:
            await asyncio.shield(self._exporting)
        return self.current()

    def _read(self) -> Export | None:
        try:
            export = self._unsaved or msgspec.json.decode(self._path.read_bytes(), type=Export)
        except (OSError, msgspec.DecodeError):
            return None
        return export if export.stamp.startswith(f"{FORMAT} ") else None

    def _export_if_stale(self) -> None:
        if self._failed or (self._exporting and not self._exporting.done()):
            return
        if (export := self._read()) is None or export.stamp != package_stamp():
            self._exporting = asyncio.create_task(self._export())

    async def _export(self) -> None:
        try:
            program = "supervisor.model_servers.catalogue_export"
            export = await ask_program(self._children, program, package_stamp(), Export, _TIMEOUT_S)
        except (OSError, msgspec.DecodeError) as error:
            self._failed = True
            log.warning("catalogue_not_exported", error=repr(error))
            return
        try:
            await asyncio.to_thread(save_json, self._path, export)
            self._unsaved = None
        except OSError:
            self._unsaved = export
        self._on_change()


def save_json(path: Path, value: object) -> None:
    make_folders(path.parent)
    with replacing(path) as file:
        file.write(msgspec.json.encode(value))


def package_stamp() -> str:
    package = importlib.util.find_spec("genai_prices")
    installed_at = os.stat(package.origin).st_mtime_ns if package and package.origin else 0
    return f"{FORMAT} {installed_at}"
