"""Compares absolute paths, and finds the system's programs.

On strings, since pathlib would add a millisecond to the first command.
"""

import os
from collections.abc import Collection, Iterable, Iterator

_MOST_LINKS = 40  # as many as Linux follows
_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"


def parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


class Resolver:
    """Resolves absolute paths, looking at each folder once. For one batch of them, since it remembers."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, tuple[str, ...]]] = {"": ("/", ()), "/": ("/", ())}

    def real(self, path: str) -> str:
        return self._resolve(path, _MOST_LINKS)[0]

    def links(self, path: str) -> tuple[str, ...]:
        """Where each symbolic link really lies that the way to `path` follows."""
        return self._resolve(path, _MOST_LINKS)[1]

    def _resolve(self, path: str, links_left: int) -> tuple[str, tuple[str, ...]]:
        if path not in self._known:
            parent, _, name = path.rpartition("/")
            folder, links = self._resolve(parent, links_left)
            real = os.path.normpath(os.path.join(folder, name))
            if links_left and os.path.islink(real):
                link = real
                real, further = self._resolve(os.path.join(folder, os.readlink(link)), links_left - 1)
                links = (*links, link, *further)
            self._known[path] = real, links
        return self._known[path]


def is_redirectable(path: str, writable: Collection[str]) -> bool:
    """Whether the way to `path` follows a symbolic link that lies in one of the writable folders."""
    return any(is_within(link, root) for link in Resolver().links(path) for root in writable)


def system_program(name: str) -> str | None:
    """Never from the caller's PATH, which may lead into the workspace."""
    candidates = (f"{folder}/{name}" for folder in _SYSTEM_PATH.split(":"))
    return next((path for path in candidates if os.access(path, os.X_OK)), None)


def system_bash() -> str:
    if bash := system_program("bash"):
        return bash
    raise FileNotFoundError(f"bash is not installed in any of {_SYSTEM_PATH}.")
