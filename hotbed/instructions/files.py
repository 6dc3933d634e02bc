"""Finds each folder's instructions, and the files that they import."""

import os
from collections.abc import Sequence
from pathlib import Path

from hotbed.errors import HotbedError
from hotbed.instructions.mentions import mentions, prose
from hotbed.instructions.reader import FILE_LIMIT, Reader, real

IMPORT_DEPTH = 5
IMPORTED_BYTES_LIMIT = FILE_LIMIT
MENTIONS_LIMIT = 500  # each costs every turn a `stat`
_ALTERNATIVES = (("AGENTS.override.md", "AGENTS.md", "CLAUDE.md"), ("CLAUDE.local.md",))
INSTRUCTION_NAMES = [name for names in _ALTERNATIVES for name in names]


class Instructions:
    """`by_path` has each file once, followed by those that it imports."""

    def __init__(self, reader: Reader, folders: Sequence[Path] = ()) -> None:
        """By default, those of the config folder and of the folders down to the workspace."""
        self.by_path: dict[Path, str] = {}
        self._reader = reader
        self._loaded: set[Path] = set()
        self._imported_bytes = self._mentions = 0
        config = Path(reader.home.config)
        for folder in dict.fromkeys(folders or [config, *reader.folders]):
            for names in _ALTERNATIVES:
                self._add_first([folder / name for name in names], from_user=folder == config)

    @property
    def sections(self) -> list[str]:
        return [f"# Instructions from {path}\n\n{text}" for path, text in self.by_path.items()]

    def _add_first(self, paths: list[Path], *, from_user: bool) -> None:
        for path in paths:
            if text := self._reader.text(path, from_user=from_user):
                if real(path) not in self._loaded:
                    self._add(path, text, from_user, depth=0)
                return

    def _add(self, path: Path, text: str, from_user: bool, depth: int) -> None:
        self._loaded.add(real(path))
        self.by_path[path] = text
        # A repository's file gains nothing from being imported by one of the user's.
        in_repository = real(path).is_relative_to(self._reader.root) and not self._reader.is_private(path)
        for imported in self._imports(path, text):
            try:
                self._import(imported, from_user and not in_repository, depth + 1)
            except HotbedError as error:
                self._reader.warnings.append(f"An import of {path} is left out. {error.message}")

    def _imports(self, path: Path, text: str) -> list[Path]:
        """A mention that names no file, such as @alice, is ordinary text."""
        named, room = mentions(text), max(0, MENTIONS_LIMIT - self._mentions)
        self._mentions += len(named)
        if len(named) > room:
            self._reader.warnings.append(f"{path}: mentions past the first {MENTIONS_LIMIT} import nothing.")
        folder, candidates = real(path).parent, {}
        for name in named[:room]:
            target = folder / (os.path.expanduser(name) if name.startswith("~/") else name)
            if self._reader.inputs.exists(str(target)) or name.endswith(".md"):
                candidates[name] = target
        return (
            [candidates[name] for name in mentions(prose(text)) if name in candidates] if candidates else []
        )

    def _import(self, path: Path, from_user: bool, depth: int) -> None:
        if not os.path.exists(path):
            raise HotbedError("bad_workspace", f"{path} does not exist.")
        content = self._reader.content(path, from_user=from_user)
        if not content or real(path) in self._loaded:
            return
        if depth > IMPORT_DEPTH:
            raise HotbedError("bad_workspace", f"{path} is more than {IMPORT_DEPTH} imports deep.")
        if b"\0" in content and path.suffix != ".md":
            raise HotbedError("bad_workspace", f"{path} is not UTF-8 text.")
        if self._imported_bytes + len(content) > IMPORTED_BYTES_LIMIT:
            raise HotbedError("bad_workspace", f"{path} takes the imports over {IMPORTED_BYTES_LIMIT} bytes.")
        self._imported_bytes += len(content)
        self._add(path, self._reader.checked_text(path, content), from_user, depth)
