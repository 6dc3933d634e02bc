"""Putting a permission request, or the agent's question, to a person at a terminal."""

import json
import select
import sys
import termios
from collections.abc import Callable, Sequence

from hotbed.client.blocking import Client
from hotbed.client.turn import Decision, PermissionRequest
from hotbed.errors import HotbedError
from hotbed.protocol.events import Rule
from hotbed.ui.rules import ANSWERS, offer
from hotbed.ui.terminal import BELL, report

_POLL_S = 1.0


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


def typed_line(prompt: str, is_settled: Callable[[], bool] = lambda: False) -> str:
    """Empty if the matter is settled elsewhere first."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed earlier is no answer to this
    print(BELL + prompt, end="", file=sys.stderr, flush=True)
    while not select.select([sys.stdin], [], [], _POLL_S)[0]:
        if is_settled():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # or half an answer would go to the shell
            report("\nThis no longer waits for your answer.")
            return ""
    return sys.stdin.buffer.readline().decode(errors="replace").strip()


def _is_in_inbox(request_id: str) -> bool | None:
    """None if the daemon does not say."""
    try:
        with Client(autostart=False) as client:
            waiting = client.call("GET", "/v1/inbox")["approvals"]
    except (HotbedError, OSError):
        return None
    return any(each["request_id"] == request_id for each in waiting)


def ask_at_terminal(request: PermissionRequest, *, if_empty: str = "") -> Decision | None:
    """None if nothing is typed. `if_empty` says what that does, unless it is a no."""
    was_in_inbox = bool(_is_in_inbox(request.request_id))

    def is_settled() -> bool:
        return was_in_inbox and _is_in_inbox(request.request_id) is False

    report(request_text(request))
    if remembering := offer(Rule(**rule) for rule in request.rules or ()):
        report(remembering)
    prompt = "Your answer: " if request.question else "Allow? [y/n] " if if_empty else "Allow? [y/N] "
    if not (typed := typed_line((f"(Enter {if_empty}) " if if_empty else "") + prompt, is_settled)):
        return None
    if request.question:
        return answer_with(typed, request.question["choices"])
    return ANSWERS.get(typed.lower()) or Decision(False, message=typed)
