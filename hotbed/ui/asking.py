"""Putting a permission request, or the agent's question, to a person at a terminal."""

import json
import sys
import termios
from collections.abc import Sequence

from hotbed.client.turn import Decision, PermissionRequest
from hotbed.protocol.events import Rule
from hotbed.ui.rules import ANSWERS, offer
from hotbed.ui.terminal import BELL, report


def numbered(choices: Sequence[str]) -> list[str]:
    return [f"{number}. {choice}" for number, choice in enumerate(choices, 1)]


def answer_with(typed: str, choices: Sequence[str]) -> Decision:
    """A number stands for that choice, unless it is a choice itself."""
    by_number = {str(number): choice for number, choice in enumerate(choices, 1)}
    return Decision(True, message=typed if typed in choices else by_number.get(typed, typed))


def request_text(request: PermissionRequest) -> str:
    """Nothing is left out of what a person is asked to approve."""
    if question := request.question:
        return "\n".join([question["text"], *numbered(question["choices"])])
    if (diff := request.diff) and diff["hunks"] and not diff["omitted"]:
        lines = (
            line for hunk in diff["hunks"] for line in (f"@@ line {hunk['new_start']} @@", *hunk["lines"])
        )
        return "\n".join([f"{request.tool_name} {diff['path']}", *lines, request.reason])
    arguments = json.dumps(request.tool_args, indent=2, ensure_ascii=False)
    return f"{request.tool_name} {arguments}\n{request.reason}"


def typed_line(prompt: str) -> str:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed earlier is no answer to this
    print(BELL + prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().decode(errors="replace").strip()


def ask_at_terminal(request: PermissionRequest, *, if_empty: str = "") -> Decision | None:
    """None if nothing is typed. `if_empty` says what that does, unless it is a no."""
    report(request_text(request))
    if remembering := offer(Rule(**rule) for rule in request.rules or ()):
        report(remembering)
    prompt = "Your answer: " if request.question else "Allow? [y/n] " if if_empty else "Allow? [y/N] "
    if not (typed := typed_line((f"(Enter {if_empty}) " if if_empty else "") + prompt)):
        return None
    if request.question:
        return answer_with(typed, request.question["choices"])
    return ANSWERS.get(typed.lower()) or Decision(False, message=typed)
