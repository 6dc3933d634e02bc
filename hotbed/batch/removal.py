"""Removes a folder that a task has had the run of."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from hotbed.processes.search_path import safe_path


def remove_tree(folder: Path) -> None:
    """Follows no link. Blocking."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):  # it is very deep, or has read-only folders, as Go's module cache does
        env = {"PATH": safe_path(os.environ)}
        if not folder.is_symlink():
            subprocess.run(["chmod", "-R", "u+rwX", folder], env=env, capture_output=True, check=False)
        subprocess.run(["rm", "-rf", folder], env=env, capture_output=True, check=False)
