"""The PATH for the programs that Hotbed itself runs, such as git."""

import os
from collections.abc import Mapping
from pathlib import Path


def safe_path(env: Mapping[str, str], *workspaces: str | Path, callers_folder: str = "") -> str:
    """Without the entries, such as `.venv/bin`, where an agent or a repository could supply a program.

    Those lie in one of the `workspaces`, in the current folder, or in the folder or virtualenv of the shell
    that `env` comes from, which for a daemon is the one that started it. `callers_folder` counts as a shell's.
    """
    places = _current_folder(), callers_folder, env.get("PWD", ""), env.get("VIRTUAL_ENV", "")
    home = _real(env.get("HOME") or os.path.expanduser("~"))
    shells = (_top(place, home) for place in places if os.path.isabs(place))
    # A shell that merely stands in the home folder, or above it, is in no workspace.
    unsafe = {top for top in shells if not home.is_relative_to(top)}
    unsafe |= {_top(workspace, home) for workspace in workspaces}
    entries = filter(os.path.isabs, (*os.get_exec_path(env), *os.defpath.split(os.pathsep)))
    # By each parent too, since a link in a workspace may lead out of it.
    safe = (e for e in entries if not any(_is_in(_real(p), unsafe) for p in (Path(e), *Path(e).parents)))
    return os.pathsep.join(dict.fromkeys(safe)) or os.defpath


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been removed
        return ""


def _top(folder: str | Path, home: Path) -> Path:
    """Of its repository, if it is in one. A repository of dotfiles, which holds `home`, does not count."""
    real = _real(folder)
    above = (each for each in (real, *real.parents) if not home.is_relative_to(each))
    return next((each for each in above if os.path.lexists(each / ".git")), real)


def _is_in(path: Path, folders: set[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
