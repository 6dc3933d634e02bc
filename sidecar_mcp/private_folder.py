"""Lets a server that starts in a private folder work on the workspace all the same."""

import os
import re
from typing import Any

# Only names that mean a folder on this machine. A plain `path` may be one in a remote repository or a bucket.
_FOLDER_ARGUMENT = re.compile(
    r"(?i)(repo|repository|project|workspace|working|work|root|base)[_-]?(path|dir|directory|folder|root)|cwd"
)
_RELATIVE = re.compile(r"\.\.?(/.*)?", re.DOTALL)
ADVICE = "It does not run in the workspace, so give it absolute paths to local files."


def anchored(arguments: dict[str, Any], workspace: str) -> dict[str, Any]:
    """The model means the workspace by `repo_path: "."`."""
    return arguments | {
        name: os.path.normpath(os.path.join(workspace, value))
        for name, value in arguments.items()
        if isinstance(value, str) and _RELATIVE.fullmatch(value) and _FOLDER_ARGUMENT.fullmatch(name)
    }
