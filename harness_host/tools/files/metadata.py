"""A file's owner, group, mode and extended attributes. On Linux those include its ACL."""

import contextlib
import errno
import os
import stat
import sys

_OF_THE_CONTENT = ("security.ima", "security.evm")  # digests that the kernel keeps itself


class FileMetadata:
    def __init__(self, descriptor: int) -> None:
        self._status = os.fstat(descriptor)
        self._attributes = _attributes(descriptor)

    def apply(self, descriptor: int) -> bool:
        """Give it to that file, as far as allowed. Returns whether the file is known to have all of it."""
        wanted = self._status
        # In this order, because a new owner clears set-id bits and capabilities.
        if _ownership(os.fstat(descriptor))[:2] != (wanted.st_uid, wanted.st_gid):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, wanted.st_uid, wanted.st_gid)
        with contextlib.suppress(OSError):
            self._apply_attributes(descriptor)
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(wanted.st_mode))
        has_attributes = self._attributes is not None and _attributes(descriptor) == self._attributes
        return has_attributes and _ownership(os.fstat(descriptor)) == _ownership(wanted)

    def _apply_attributes(self, descriptor: int) -> None:
        present = _attributes(descriptor)
        if sys.platform == "linux" and self._attributes is not None and present is not None:
            for name in present.keys() - self._attributes.keys():  # such as the folder's default ACL
                os.removexattr(descriptor, name)
            for name, value in self._attributes.items() - present.items():
                os.setxattr(descriptor, name, value)


def _ownership(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_uid, status.st_gid, status.st_mode


def _attributes(descriptor: int) -> dict[str, bytes] | None:
    """None if they cannot be read, which Python can do only on Linux."""
    if sys.platform != "linux":
        return None
    try:
        names = (name for name in os.listxattr(descriptor) if name not in _OF_THE_CONTENT)
        return {name: os.getxattr(descriptor, name) for name in names}
    except OSError as error:
        return {} if error.errno == errno.ENOTSUP else None
