"""Names under which a file makes git, a shell, an editor or an agent run code later, outside the sandbox."""

import os
from collections.abc import Sequence

from hotbed.sandbox.git_config import is_harmless_change, read_git_file

# At any depth, each with all that is beneath it. In lower case, since some file systems ignore case.
NAMES = (
    ".hotbed",
    ".mcp.json",
    ".envrc",
    ".bashrc",
    ".bash_profile",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".gitconfig",
    ".vscode/tasks.json",
    ".vscode/launch.json",
    ".vscode/settings.json",
    ".vscode/mcp.json",
    ".zed/tasks.json",
    ".zed/settings.json",
    ".idea/workspace.xml",
    ".idea/watchertasks.xml",
    ".idea/runconfigurations",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".claude/agents",
    ".agents/agents",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
    ".pi/extensions",
)
GIT_CONFIGS = ("config", "config.worktree")
GIT_NAMES = (*GIT_CONFIGS, "commondir", "hooks")  # in a git folder
# Packages often ship their authors' editor files, and nobody opens them as projects.
PACKAGE_FOLDERS = frozenset({"node_modules", "site-packages"})
# What these folders are called decides whether the files in them are protected.
HOLDERS = frozenset({".git", *(name.partition("/")[0] for name in NAMES if "/" in name)})

_NAMES = frozenset(NAMES)


def names_below(root: str, path: str) -> list[str]:
    """A root that is a git folder counts as a name too."""
    if os.path.basename(root) == ".git":
        root = os.path.dirname(root)
    return path[len(root) :].lower().strip("/").split("/")


def is_protected(root: str, path: str) -> bool:
    """For a real path within a writable root."""
    names = names_below(root, path)
    return has_protected_name(names) or is_protected_for_git(names, path)


def has_protected_name(names: Sequence[str]) -> bool:
    previous = ""
    for name in names:
        if name in PACKAGE_FOLDERS or name == ".git":
            return False
        if name in _NAMES or f"{previous}/{name}" in _NAMES:
            return True
        previous = name
    return False


def is_protected_for_git(names: Sequence[str], path: str) -> bool:
    if names[-1] == ".git":  # as a file or a link, it names another git folder
        return True
    if len(names) > 1 and names[-2] == "hooks" and names[-1].endswith(".sample"):
        return False
    if ".git" in names:
        inner = names[len(names) - names[::-1].index(".git") :]
        return inner[0] not in ("refs", "logs") and any(name in GIT_NAMES for name in inner)
    # Git takes a folder of any name for a bare repository, if it has a HEAD.
    for name in reversed(names):
        path = os.path.dirname(path)
        if name in GIT_NAMES and os.path.lexists(f"{path}/HEAD"):
            return True
    return False


def makes_repository(path: str) -> bool:
    """Whether it is a new HEAD, which would turn a folder with hooks or config into a bare repository."""
    folder, name = os.path.split(path)
    return name.lower() == "head" and not os.path.lexists(path) and would_run_code(folder)


def would_run_code(folder: str) -> bool:
    """As a git folder."""
    hooks = os.listdir(f"{folder}/hooks") if os.path.isdir(f"{folder}/hooks") else []
    configs = [f"{folder}/{name}" for name in GIT_CONFIGS]
    return (
        os.path.lexists(f"{folder}/commondir")
        or any(map(os.path.islink, (f"{folder}/hooks", *configs)))
        or not all(hook.endswith(".sample") for hook in hooks)
        or not all(is_harmless_change("", read_git_file(path), is_new_repository=True) for path in configs)
    )
