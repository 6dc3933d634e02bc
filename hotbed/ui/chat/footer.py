"""The last row: the model, the mode, the branch, how full the context is, jobs and cost."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from typing import NamedTuple

from prompt_toolkit.formatted_text import StyleAndTextTuples
from rich.cells import cell_len

from hotbed.client.connection import Document
from hotbed.processes.search_path import safe_path
from hotbed.ui.chat.menu import fitted
from hotbed.ui.terminal import counted

PLAN = "plan"
_SEPARATOR = " · "
_MODE_STYLES = {PLAN: "bold ansicyan", "full": "bold ansired", "ask": "ansimagenta", "read-only": "ansiblue"}
_NEARLY_FULL = 0.8
_GIT_LIMIT_S = 2.0


@dataclass
class SessionFacts:
    """Of the session that the chat is in. Whatever is not known is empty."""

    model: str = ""
    thinking: str = "default"
    mode: str = ""
    can_plan: bool = True  # which only the built-in harness does
    is_planning: bool = False
    has_plan: bool = False  # the last turn proposed one
    branch: str = ""
    tokens: int | None = None
    window: int = 0
    jobs: int = 0
    cost: str = ""


class _Part(NamedTuple):
    text: str
    style: str = "dim"


def footer(status: SessionFacts, columns: int) -> StyleAndTextTuples:
    """Where all of it does not fit, the words are shorter, and then the names."""
    parts = _parts(status, is_short=False)
    if _width(parts) > columns:
        parts = _parts(status, is_short=True)
    longest = columns
    while _width(parts) > columns and longest > 1:
        longest = max(cell_len(part.text) for part in parts) - 1
        parts = [part._replace(text=fitted(part.text, longest)) for part in parts]
    fragments: StyleAndTextTuples = []
    for text, style in parts:
        fragments += [("dim", _SEPARATOR), (style, text)]
    return fragments[1:]


def branch_of(workspace: str) -> str:
    """Empty outside a repository, and on no branch. It blocks."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", "-C", workspace, "branch", "--show-current"]
        env = os.environ | {"PATH": safe_path(os.environ, workspace)}
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_LIMIT_S
        )
        return done.stdout.decode(errors="replace").strip()
    return ""


def context_tokens(records: list[Document], known: int | None = None) -> int | None:
    """By the latest reply's usage, unless turns have been taken back since. An event tells of a compaction."""
    for record in reversed(records):
        if record["type"] in ("rewind", "withdrawal"):
            return None
        if record["type"] == "compaction":
            break
        if record["type"] == "assistant" and (usage := record.get("usage")):
            return int(usage.get("input_tokens", 0) + usage.get("output_tokens", 0))
    return known


def _parts(status: SessionFacts, *, is_short: bool) -> list[_Part]:
    model = status.model.rpartition("/")[2] if is_short else status.model
    mode = PLAN if status.is_planning else status.mode
    parts = [
        _Part(model if status.thinking == "default" else f"{model} ({status.thinking})"),
        _Part(mode and mode + " mode" * (not is_short), _MODE_STYLES.get(mode, "dim")),
        _Part(status.branch),
    ]
    if status.window and status.tokens is not None:
        share = status.tokens / status.window
        words = "" if is_short else f" of {_rounded(status.window)} context"
        parts.append(_Part(f"{share:.0%}{words}", "ansired" if share >= _NEARLY_FULL else "dim"))
    if status.jobs:
        parts.append(_Part(counted(status.jobs, "job"), "ansigreen"))
    parts.append(_Part(status.cost))
    return [part._replace(text=fitted(part.text, 200)) for part in parts if part.text]


def _rounded(tokens: int) -> str:
    return f"{tokens / 1e6:.3g}M" if tokens >= 1e6 else f"{tokens / 1000:.0f}k"


def _width(parts: list[_Part]) -> int:
    return cell_len(_SEPARATOR.join(part.text for part in parts))
