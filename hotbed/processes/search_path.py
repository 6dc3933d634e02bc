"""The PATH for the programs that Hotbed itself runs, such as git."""

import os
from collections.abc import Mapping
from pathlib import Path


def safe_path(env: Mapping[str, str], *workspaces: str | Path) -> str:
    """Without the entries, such as `.venv/bin`, where an agent or a repository could supply a program.

    Those lie in one of the `workspaces`, in the current folder, or in the folder or virtualenv of the shell
    that `env` comes from, which for a daemon is the one that started it.
    """
    places = _current_folder(), env.get("PWD", ""), env.get("VIRTUAL_ENV", "")
    shells = map(_top, filter(os.path.isabs, places))
    home = _real(env.get("HOME") or os.path.expanduser("~"))
    # A shell that merely stands in the home folder, or above it, is in no workspace.
    unsafe = {*map(_top, workspaces), *(top for top in shells if not home.is_relative_to(top))}
    entries = filter(os.path.isabs, (*os.get_exec_path(env), *os.defpath.split(os.pathsep)))
    # By each parent too, since a link in a workspace may lead out of it.
    safe = (e for e in entries if not any(_is_in(_real(p), unsafe) for p in (Path(e), *Path(e).parents)))
    return os.pathsep.join(dict.fromkeys(safe)) or os.defpath


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been removed
        return ""


def _top(folder: str | Path) -> Path:
    """Of its repository, if it is in one."""
    real = _real(folder)
    return next((each for each in (real, *real.parents) if os.path.lexists(each / ".git")), real)


def _is_in(path: Path, folders: set[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
