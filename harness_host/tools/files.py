"""Opens and replaces files by resolved path, following no symlink.

A background job can put a symlink on a path after it was checked. Going down one folder at a time
with O_NOFOLLOW reaches the file that was checked, or fails.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from harness_host.tools.base import ToolError

# O_PATH passes through folders that may be entered but not listed.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KINDS = {
    stat.S_IFDIR: "a folder; list it with glob",
    stat.S_IFLNK: "a symlink that loops or has just changed",
    stat.S_IFIFO: "a named pipe",
    stat.S_IFSOCK: "a socket",
}


@contextlib.contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror}.") from None


@contextlib.contextmanager
def opened_folder(path: str, *, create: bool = False) -> Iterator[int]:
    folder = os.open("/", _FOLDER)
    try:
        for name in filter(None, path.split("/")):
            parent, folder = folder, _enter(folder, name, create)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def _enter(parent: int, name: str, create: bool) -> int:
    try:
        return os.open(name, _FOLDER, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
    return os.open(name, _FOLDER, dir_fd=parent)


def _regular(status: os.stat_result, path: str) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "a device")
        raise ToolError(f"{path} is not a regular file: it is {kind}.")
    return status


def _status(folder: int, path: str) -> os.stat_result:
    return _regular(os.stat(os.path.basename(path) or ".", dir_fd=folder, follow_symlinks=False), path)


def is_regular_file(path: str) -> bool:
    with contextlib.suppress(OSError, ToolError), opened_folder(os.path.dirname(path)) as folder:
        _status(folder, path)
        return True
    return False


@contextlib.contextmanager
def opened_file(path: str) -> Iterator[tuple[int, int]]:
    """A regular file's descriptor and size."""
    with opened_folder(os.path.dirname(path)) as folder:
        _status(folder, path)  # merely opening a pipe or a device has effects
        descriptor = os.open(os.path.basename(path), _FILE, dir_fd=folder)
    try:
        yield descriptor, _regular(os.fstat(descriptor), path).st_size
    finally:
        os.close(descriptor)


def replace_file(path: str, content: bytes) -> None:
    """Create or replace a file in one step. One that exists keeps its mode and, if allowed, its owner."""
    draft = f".hotbed-{os.urandom(6).hex()}.tmp"
    with opened_folder(os.path.dirname(path), create=True) as folder:
        old = _replaceable(folder, path)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=folder)
        try:
            _fill(descriptor, content, old)
            os.replace(draft, os.path.basename(path), src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


def _replaceable(folder: int, path: str) -> os.stat_result | None:
    try:
        old = _status(folder, path)
    except FileNotFoundError:
        return None
    if not os.access(os.path.basename(path), os.W_OK, dir_fd=folder):  # a rename would not notice
        raise PermissionError(errno.EACCES, "the file is not writable")
    return old


def _fill(descriptor: int, content: bytes, old: os.stat_result | None) -> None:
    with open(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        if old:
            with contextlib.suppress(OSError):
                os.fchown(descriptor, old.st_uid, old.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
        os.fsync(descriptor)
