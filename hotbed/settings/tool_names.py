"""The names that Claude Code has for its tools, since agents' files are shared with it."""

import re

_COUNTERPARTS = {
    "Read": ("read",),
    "NotebookRead": ("read",),
    "Write": ("write",),
    "Edit": ("edit",),
    "MultiEdit": ("edit",),
    "NotebookEdit": ("edit",),
    "Grep": ("grep",),
    "Glob": ("glob",),
    "LS": ("glob",),
    "WebFetch": ("web_fetch",),
    "Bash": ("bash", "job"),
    "BashOutput": ("job",),
    "KillBash": ("job",),
    "KillShell": ("job",),
    "TodoWrite": ("todo",),
    "Task": ("task",),
    "Agent": ("task",),
    "AskUserQuestion": ("ask_user",),
}
# Their counterparts can do more: edit any file, or type into a job.
PARTS_OF_TOOLS = ("NotebookEdit", "BashOutput", "KillBash", "KillShell")
_WHOLE_SERVER = re.compile(r"mcp__(?!.*__)[^*]+")


def own_names(name: str) -> tuple[str, ...]:
    """Hotbed's names or patterns for that tool. One that is not Claude Code's stays as it is."""
    if _WHOLE_SERVER.fullmatch(name):
        return (f"{name}__*",)
    return _COUNTERPARTS.get(name, (name,))
