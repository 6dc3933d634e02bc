"""Brings the stored copy of a workspace up to date, and reports what differs. Blocking, in short steps.

It holds only the listings of the folders that it is in, and reads a file only if its stamp has changed.
"""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterator

from supervisor.checkpoints.ignoring import IgnoreRules
from supervisor.checkpoints.states import ABSENT, Change, FileState, opened_folder, read_state
from supervisor.checkpoints.store import CheckpointStore, FileListing, StoredFile

MOST_FILES, _DEEPEST = 500_000, 100
CLOCK_TICK_NS = 20_000_000  # the kernel stamps files from a clock that lags by less than this
_WHOLE_SECONDS_TICK_NS = 2_000_000_000
_STEP_S = 0.005
_IGNORED_FILES_CHECKED = 5_000
_NO_ENTRY = StoredFile(None, ABSENT)
Report = Callable[[Change, int], None]  # with the time of the change, or 0 if that is not known


class WorkspaceTooLarge(Exception):
    pass


class Scan:
    def __init__(
        self, store: CheckpointStore, workspace: str, skipped: str, room: int, report: Report, since_ns: int
    ) -> None:
        """Ignored folders are reported if they may have changed after `since_ns`, unless that is 0."""
        self._store, self._workspace, self._skipped = store, workspace, skipped
        self._room, self._report, self._since_ns = room, report, since_ns
        self._files, self._checks_left = 0, _IGNORED_FILES_CHECKED
        self.latest_change_ns = 0  # among the files and folders that it has read
        self._steps = self._walk()

    def advance(self) -> bool:
        """False once it is complete. Raises WorkspaceTooLarge or OSError."""
        deadline = time.monotonic() + _STEP_S
        return any(time.monotonic() > deadline for _ in self._steps)

    def _walk(self) -> Iterator[None]:
        known = self._store.has_workspace(self._workspace)
        self._store.use_workspace(self._workspace, whole=known)
        with opened_folder(os.fsencode(self._workspace)) as root:
            yield from self._folder(root, b"", IgnoreRules.above(self._workspace), known=known)
        self._store.use_workspace(self._workspace, whole=True)

    def _folder(self, descriptor: int, path: bytes, rules: IgnoreRules, *, known: bool) -> Iterator[None]:
        """Unless the folder's earlier content is `known`, nothing in it can be called new."""
        place = os.path.join(self._workspace, os.fsdecode(path)).removesuffix("/")
        names = os.listdir(descriptor)
        self._files += len(names)
        if self._files > MOST_FILES:
            raise WorkspaceTooLarge(f"it has over {MOST_FILES:,} files")
        rules = rules.within(place, descriptor) if ".gitignore" in names else rules
        old, entries = self._store.listing(self._workspace, path), dict[bytes, StoredFile]()
        same_rules = old.rules == rules.digest
        for name in map(os.fsencode, names):
            try:
                status = os.lstat(name, dir_fd=descriptor)
            except OSError:
                continue
            earlier = old.entries.get(name, _NO_ENTRY)
            if same_rules and earlier.stamp == _stamp(status) and not stat.S_ISDIR(status.st_mode):
                entries[name] = earlier
            else:
                entries[name] = self._entry(descriptor, place, name, status, rules)
            yield
        for name, entry in entries.items():
            if entry.state.is_folder:
                was = old.entries.get(name, _NO_ENTRY).state
                inner_known = known and not was.left_out
                yield from self._subfolder(descriptor, os.path.join(path, name), entries, rules, inner_known)
        # In one step, so that a crash keeps both the listing and its changes, or neither.
        if entries != old.entries or not same_rules:
            self._compare(path, old.entries, entries, known=known)
            self._store.save_listing(self._workspace, path, FileListing(rules.digest, entries))

    def _entry(
        self, folder: int, place: str, name: bytes, status: os.stat_result, rules: IgnoreRules
    ) -> StoredFile:
        absolute, is_folder = f"{place}/{os.fsdecode(name)}", stat.S_ISDIR(status.st_mode)
        if name == b".git" or absolute == self._skipped:
            return StoredFile(None, FileState(stat.S_IFMT(status.st_mode), left_out="repository"))
        if rules.ignores(absolute, is_folder=is_folder):
            return StoredFile(_stamp(status), FileState(status.st_mode, left_out="ignored"))
        self.latest_change_ns = max(self.latest_change_ns, status.st_ctime_ns)
        state = read_state(folder, name, status, self._store.keep)
        if state.digest:
            self._room -= status.st_size
            if self._room < 0:
                raise WorkspaceTooLarge("its files take over half of HB_CHECKPOINT_MAX_BYTES")
        tick_ns = CLOCK_TICK_NS if status.st_ctime_ns % 10**9 else _WHOLE_SECONDS_TICK_NS
        racy = state.digest and time.time_ns() - status.st_ctime_ns < tick_ns
        return StoredFile((0, 0, 0, status.st_ctime_ns) if racy else _stamp(status), state)

    def _subfolder(
        self, parent: int, path: bytes, entries: dict[bytes, StoredFile], rules: IgnoreRules, known: bool
    ) -> Iterator[None]:
        name = os.path.basename(path)
        entry = entries[name]
        if entry.state.left_out == "ignored" and self._since_ns:
            if self._may_have_changed(os.path.join(os.fsencode(self._workspace), path)):
                self._report(Change(path, entry.state, entry.state), 0)
        elif not entry.state.left_out:
            with contextlib.suppress(OSError), opened_folder(name, parent) as descriptor:
                if path.count(b"/") < _DEEPEST and os.access(".", os.X_OK, dir_fd=descriptor):
                    yield from self._folder(descriptor, path, rules, known=known)
                    return
            entries[name] = entry._replace(state=entry.state._replace(left_out="unreadable"))

    def _may_have_changed(self, folder: bytes) -> bool:
        for parent, _, names in os.walk(folder):
            self._checks_left -= len(names) + 1
            try:
                paths = (parent, *(os.path.join(parent, name) for name in names))
                if self._checks_left < 0 or any(os.lstat(p).st_ctime_ns >= self._since_ns for p in paths):
                    return True
            except OSError:
                return True
        return False

    def _compare(
        self, folder: bytes, old: dict[bytes, StoredFile], new: dict[bytes, StoredFile], *, known: bool
    ) -> None:
        for name in old.keys() | new.keys():
            before, after = old.get(name, _NO_ENTRY), new.get(name, _NO_ENTRY)
            if before.state == after.state and (before.stamp == after.stamp or not after.state.left_out):
                continue
            path = os.path.join(folder, name)
            if known:
                self._report(Change(path, before.state, after.state), after.stamp[-1] if after.stamp else 0)
            if before.state.is_folder and (after.state.left_out or not after.state.is_folder):
                gone = self._store.listing(self._workspace, path).entries
                self._compare(path, gone, {}, known=known and not after.state.is_folder)
                self._store.drop_listing(self._workspace, path)


def _stamp(status: os.stat_result) -> tuple[int, int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns // 1000, status.st_ctime_ns
