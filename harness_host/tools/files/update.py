"""Changes a file under a lock, so that no change is lost to another, to a full disk or to a kill.

The lock is on the file itself, so it holds between daemons and for every name of the file.
"""

import asyncio
import contextlib
import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from harness_host.tools.base import ToolError
from harness_host.tools.files.descriptors import create_synced, opened_folder, opened_in, read_all, remove
from harness_host.tools.files.metadata import FileMetadata
from harness_host.tools.files.overwrite import Copies

FILE_BYTES = 32_000_000
_WAIT_S = 30
_POLL_S = 0.002
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS)


@dataclass
class FileUpdate:
    path: str
    change: Callable[[bytes | None], bytes]  # from the content, or None for no file; may be called again
    workspace: str  # never created, though the folders within it are
    fallback_folder: str  # for copies, where the file's own folder is not writable
    creates: bool = True
    mode: int = 0o666  # of a new file
    _cancelled: threading.Event = field(default_factory=threading.Event)

    async def run(self) -> None:
        """Raises OSError, ToolError, and what `change` raises."""
        try:
            await asyncio.to_thread(self._run)
        finally:
            self._cancelled.set()

    def _run(self) -> None:
        deadline = time.monotonic() + _WAIT_S
        with opened_folder(os.path.dirname(self.path), create=self.creates, never=self.workspace) as folder:
            while not self._attempt(folder) and not self._cancelled.wait(_POLL_S):
                if time.monotonic() > deadline:
                    raise ToolError(
                        f"Another program has locked or kept changing {self.path} for {_WAIT_S} s."
                    )

    @property
    def _name(self) -> str:
        return os.path.basename(self.path)

    def _attempt(self, folder: int) -> bool:
        """False if another writer was in the way."""
        try:
            descriptor = self._open(folder)
        except FileNotFoundError:
            if not self.creates:
                raise
            return self._create(folder)
        try:
            if not (_lock(descriptor) and self._is_current(folder, os.fstat(descriptor))):
                return False
            with self._copies(folder, descriptor) as copies:
                return self._replace(folder, descriptor, copies)
        finally:
            os.close(descriptor)

    def _open(self, folder: int) -> int:
        try:
            return opened_in(folder, self.path, os.O_RDWR)
        except PermissionError:
            raise PermissionError(errno.EACCES, "the file is not writable") from None
        except OSError as error:
            if error.errno != errno.ETXTBSY:
                raise
            return opened_in(folder, self.path)  # a running program can still be renamed over

    def _is_current(self, folder: int, then: os.stat_result) -> bool:
        """Whether the name still leads to that file, unchanged. Editors take no lock."""
        try:
            now = os.stat(self._name, dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            return False
        return os.path.samestat(now, then) and (now.st_size, now.st_ctime_ns) == (
            then.st_size,
            then.st_ctime_ns,
        )

    def _copies(self, folder: int, descriptor: int) -> Copies:
        if os.access(".", os.W_OK, dir_fd=folder):
            return Copies(os.dup(folder), descriptor)
        os.makedirs(self.fallback_folder, 0o700, exist_ok=True)
        return Copies(os.open(self.fallback_folder, os.O_RDONLY), descriptor)

    def _replace(self, folder: int, descriptor: int, copies: Copies) -> bool:
        status = os.fstat(descriptor)
        if not status.st_mode & 0o222:  # root could open it all the same
            raise PermissionError(errno.EACCES, "the file is not writable")
        if status.st_size > FILE_BYTES:
            raise ToolError(f"{self.path} is larger than {FILE_BYTES} bytes. Change it with bash.")
        old, metadata = read_all(descriptor), FileMetadata(descriptor)
        new = self.change(old)
        if new == old:
            return True
        with create_synced(copies.folder, copies.draft, new) as draft:
            can_rename = status.st_nlink == 1 and metadata.apply(draft)
        if self._cancelled.is_set() or not self._is_current(folder, status):
            return False
        if can_rename:
            with contextlib.suppress(OSError):  # a mount point, or a folder that is not ours
                os.replace(copies.draft, self._name, src_dir_fd=copies.folder, dst_dir_fd=folder)
                return True
        try:
            copies.overwrite(old, new)
        finally:
            metadata.apply(descriptor)  # writing clears set-id bits and capabilities
        return True

    def _create(self, folder: int) -> bool:
        draft = f".hotbed-{os.urandom(6).hex()}.new"
        try:
            with create_synced(folder, draft, self.change(None), self.mode):
                pass
            return self._publish(folder, draft)
        finally:
            remove(folder, draft)

    def _publish(self, folder: int, draft: str) -> bool:
        """Unlike a rename, a link fails if the file has appeared meanwhile."""
        try:
            os.link(draft, self._name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except FileExistsError:
            return False
        except OSError:  # a file system without hard links
            if os.access(self._name, os.F_OK, dir_fd=folder):
                return False
            os.rename(draft, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        return True


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    return True
