"""Reads the files that go into a prompt, and decides which of them a repository may bring in."""

import os
from collections.abc import Sequence
from pathlib import Path

from hotbed.errors import HotbedError
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.home import Home

FILE_LIMIT = 256 << 10
_SHARED = (".agents", ".claude")  # with other agents


def real(path: Path | str) -> Path:
    """Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def decoded(content: bytes) -> str:
    return "\n".join(content.decode("utf-8-sig", "replace").replace("\0", "").splitlines()).strip()


class Reader:
    def __init__(
        self,
        workspace: Path,
        home: Home,
        *,
        trusted: bool,
        within: Sequence[str] = (),
        inputs: FileFingerprints | None = None,
    ) -> None:
        """With `within`, no file outside those folders and the workspace is read, but for the user's own."""
        self._within = (workspace, *map(Path, within)) if within else ()
        self.home = home
        self.inputs = inputs or FileFingerprints()
        self.warnings: list[str] = []
        self.trusted = trusted
        upwards = (workspace, *workspace.parents)
        self.repository = next((f for f in upwards if self.inputs.exists(str(f / ".git"))), None)
        self.root = self.repository or workspace
        self.folders = [folder for folder in reversed(upwards) if folder.is_relative_to(self.root)]

    def text(self, path: Path, *, from_user: bool = False, limit: int = FILE_LIMIT) -> str:
        """Empty if the file is missing or refused. Raises HotbedError if it is unreadable or too large."""
        return self.checked_text(path, self.content(path, from_user=from_user, limit=limit))

    def content(self, path: Path, *, from_user: bool, limit: int = FILE_LIMIT) -> bytes:
        try:
            content = self.inputs.read(str(path), limit + 1)
        except OSError as error:
            raise HotbedError("bad_workspace", f"Cannot read {path}: {error.strerror}.") from None
        if not content or os.path.isdir(path) or not self._allows(path, from_user):
            return b""
        if len(content) > limit:
            raise HotbedError("bad_workspace", f"{path} is over the limit of {limit} bytes. Shorten it.")
        return content

    def checked_text(self, path: Path, content: bytes) -> str:
        text = decoded(content)
        if "\ufffd" in text or b"\0" in content:
            self.warnings.append(f"{path} is not all UTF-8, so the model may misread it. Save it as UTF-8.")
        return text

    def shared_folders(self, name: str) -> dict[Path, bool]:
        """Where files of that kind are kept, nearest first, each with whether it is the user's own."""
        user_home = real(os.path.expanduser("~"))
        folders = {folder / shared / name: False for folder in reversed(self.folders) for shared in _SHARED}
        folders[Path(self.home.config, name)] = True
        return folders | {user_home / shared / name: True for shared in _SHARED}

    def names_in(self, folder: Path, kind: str) -> Sequence[str]:
        """Nothing, with a warning, if that folder of files of that kind cannot be listed."""
        try:
            return self.inputs.names(str(folder))
        except OSError as error:
            self.warnings.append(f"The {kind}s in {folder} are left out: {error.strerror}.")
            return ()

    def leave_out(self, kind: str, path: Path | str, reason: Exception | str) -> None:
        self.warnings.append(f"The {kind} {path} is left out: {str(reason).removesuffix('.')}.")

    def is_private(self, path: Path) -> bool:
        return any(real(path).is_relative_to(real(folder)) for folder in (self.home.config, self.home.state))

    def _allows(self, path: Path, from_user: bool) -> bool:
        """A cloned link to ~/.ssh must not put that in a prompt, nor make it readable as a skill."""
        target = real(path)
        if from_user and path.suffix == ".md" and self.is_private(path.parent):
            return True  # no sandboxed command can have made this link
        if self._within and not from_user and not any(map(target.is_relative_to, self._within)):
            return False
        inside = target.is_relative_to(self.root) and real(path.parent).is_relative_to(self.root)
        # Trust does not help here: a sandboxed command can make such a link, to a file that holds keys.
        if (self.is_private(path) or not inside) and target.suffix.lower() != ".md":
            self.warnings.append(f"{path} leads to a file elsewhere that is not Markdown, and is ignored.")
            return False
        if inside or from_user or self.trusted:
            return True
        self.warnings.append(f"{path} leads outside the repository, and is ignored until `hotbed trust`.")
        return False
