"""What can go wrong with a log. Failures of the disk itself stay `OSError`."""

from os import PathLike

StrPath = str | PathLike[str]


class LogError(Exception):
    """A problem with the log at `path`, found at byte `offset`."""

    def __init__(self, path: StrPath, offset: int, cause: str) -> None:
        super().__init__(path, offset, cause)
        self.path = path
        self.offset = offset
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: at byte {self.offset}: {self.cause}"


class DamagedLog(LogError):
    """Damage that an interrupted append does not explain."""


class NewerFormat(LogError):
    """The log was written in a format version that this build does not know."""


class LogChanged(LogError):
    """The file is no longer the one that a writer or a snapshot last saw."""


class TooLarge(LogError):
    """A line or a batch is over the format's limit."""
