"""The workspace's files for the `@` picker. Listing and searching yield often, so that no key waits for them."""

import asyncio
import contextlib
import heapq
import os
import re
import time
from collections.abc import Callable, Iterable
from functools import partial

from hotbed.processes.ripgrep_path import ripgrep_path

RESULTS = 50
LISTED_BYTES = 64_000_000  # of paths, which is about a million files
_BATCH_BYTES = 16_384
_FRESH_S = 3.0
_LIST = ("--no-config", "--no-messages", "--files", "--hidden", "--no-require-git", "--null", "--glob=!.git")


class _Listing:
    """Paths in batches. Each batch is one string with a line for each, so that a search can skip it whole."""

    def __init__(self, workspace: str) -> None:
        self.batches: list[str] = []
        self.grew = asyncio.Event()
        self.ended_at: float | None = None
        self._folders = {""}
        self._unmatched: dict[int, str] = {}  # for a batch, the latest query that nothing in it matched
        self.task = asyncio.create_task(self._list(workspace))

    def with_letters(self, index: int, query: str) -> list[str]:
        """A batch that had no match has none after a further letter either, so typing on costs little."""
        if query.startswith(self._unmatched.get(index, "\0")):
            return []
        if not (paths := list(filter(_letters_in(query), self.batches[index].split("\n")))):
            self._unmatched[index] = query
        return paths

    async def _list(self, workspace: str) -> None:
        try:
            with contextlib.suppress(OSError):  # such as a workspace that has gone, which has no files
                await self._read(workspace)
        finally:
            self.ended_at = time.monotonic()
            self.grew.set()

    async def _read(self, workspace: str) -> None:
        process = await asyncio.create_subprocess_exec(
            ripgrep_path(),
            *_LIST,
            "--threads=1",  # the other cores are the terminal's and the daemon's
            cwd=workspace,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        assert process.stdout
        rest, size = b"", 0
        try:
            while size < LISTED_BYTES and (piece := await process.stdout.read(_BATCH_BYTES)):
                whole, _, rest = (rest + piece).rpartition(b"\0")
                size += len(piece)
                self._add(whole.decode(errors="replace"))
                await asyncio.sleep(0)
        finally:
            if not process.stdout.at_eof():
                process.kill()
            await process.communicate()

    def _add(self, listed: str) -> None:
        paths = [path for path in listed.split("\0") if path and "\n" not in path]
        for folder in {path.rpartition("/")[0] for path in paths}:
            while folder not in self._folders:
                self._folders.add(folder)
                paths.append(f"{folder}/")
                folder = folder.rpartition("/")[0]
        self.batches.append("\n".join(paths))
        self.grew.set()


class FileSearch:
    def __init__(self, workspace: str, refresh: Callable[[], None]) -> None:
        self.workspace, self._refresh = workspace, refresh
        self._listing: _Listing | None = None
        self._query: str | None = None
        self._found: list[str] = []
        self._searching: asyncio.Task[None] | None = None

    @property
    def is_searching(self) -> bool:
        return bool(self._searching and not self._searching.done())

    def matches(self, query: str) -> list[str]:
        """The best so far, without waiting. `refresh` is called as better ones are found."""
        if query.startswith(("/", "~", "./", "../")):
            if query != self._query:
                self.stop()
                self._query, self._found = query, [path for path in self._found if path.startswith(query)]
                self._searching = asyncio.create_task(self._search_folder(query))
        elif (query := query.lower()) != self._query:
            if self._listing is None or (self._query is None and _is_stale(self._listing)):
                self._listing = _Listing(self.workspace)
            self.stop()
            self._query, self._found = query, _best(filter(_letters_in(query), self._found), query)
            self._searching = asyncio.create_task(self._search(self._listing, query))
        return self._found

    def stop(self) -> None:
        """The mention has ended. The next one lists the files anew, unless it comes at once."""
        if self._searching:
            self._searching.cancel()
        self._query = self._searching = None

    def close(self) -> None:
        self.stop()
        if self._listing:
            self._listing.task.cancel()

    async def _search(self, listing: _Listing, query: str) -> None:
        """Paths that hold the query as it is rank first, and are far quicker to find than the rest."""
        found: list[str] = []
        searched = 0
        while searched < len(listing.batches) or listing.ended_at is None:
            if searched == len(listing.batches):
                listing.grew.clear()
                await listing.grew.wait()
                continue
            batch, searched = listing.batches[searched], searched + 1
            if query in batch.lower():
                found = self._offer(found, [p for p in batch.split("\n") if query in p.lower()], query)
            elif not found and listing.ended_at is None:  # rather than nothing until the listing ends
                self._offer(self._found, listing.with_letters(searched - 1, query), query)
            await asyncio.sleep(0)
        if len(found) < RESULTS:
            for index in range(searched):
                found = self._offer(found, listing.with_letters(index, query), query)
                await asyncio.sleep(0)
        self._found = found
        self._refresh()

    def _offer(self, found: list[str], paths: list[str], query: str) -> list[str]:
        if not paths:
            return found
        best = _best({*found, *filter(None, paths)}, query)
        if best != found and (shown := _best({*best, *self._found}, query)) != self._found:
            self._found = shown
            self._refresh()
        return best

    async def _search_folder(self, query: str) -> None:
        self._found = await asyncio.to_thread(self._in_folder, query)
        self._refresh()

    def _in_folder(self, query: str) -> list[str]:
        """A path that may lead out of the workspace is completed as a shell would."""
        folder, slash, start = query.rpartition("/")
        try:
            with os.scandir(os.path.join(self.workspace, os.path.expanduser(folder + slash))) as entries:
                names = [
                    entry.name + "/" * entry.is_dir()
                    for entry in entries
                    if slash and entry.name.startswith(start) and (start or entry.name[0] != ".")
                ]
        except (OSError, ValueError):
            return []
        return [folder + slash + name for name in heapq.nsmallest(RESULTS, names)]


def _is_stale(listing: _Listing) -> bool:
    return listing.ended_at is not None and time.monotonic() - listing.ended_at > _FRESH_S


def _letters_in(query: str) -> Callable[[str], object]:
    """Whether a path has the query's letters in order. The pattern never backtracks."""
    letters = map(re.escape, query)
    return re.compile("".join(f"[^{letter}]*+{letter}" for letter in letters), re.IGNORECASE).match


def _best(paths: Iterable[str], query: str) -> list[str]:
    return heapq.nsmallest(RESULTS, paths, key=partial(_rank, query, _letters_in(query)))


def _rank(query: str, has_letters: Callable[[str], object], path: str) -> tuple[int, bool, int, int, str]:
    """A match in the name beats one in the folders, and then the path that is nearer and shorter wins."""
    lower = path.lower()
    name = lower.rstrip("/").rpartition("/")[2]
    if query in lower:
        grade = 0 if name.startswith(query) else 1 if query in name or lower.startswith(query) else 2
    else:
        grade = 3 if has_letters(name) else 4
    return grade, path[0] == ".", path.count("/", 0, -1), len(path), path
