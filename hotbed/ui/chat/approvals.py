"""A permission request or a question: what it shows, and the answers that it offers."""

import json

from rich.console import RenderableType
from rich.text import Text

from hotbed.client.turn import Decision
from hotbed.ui.asking import answer_with, numbered
from hotbed.ui.chat import diffs
from hotbed.ui.chat.blocks import Hanging, plain_text, under
from hotbed.ui.chat.calls import change_lines
from hotbed.ui.chat.menu import Choice, Menu
from hotbed.ui.items import ApprovalOpened
from hotbed.ui.rules import ANSWERS, all_in_words
from hotbed.ui.terminal import inert

_MARK = Text.assemble(("? ", "bold magenta"))
_IN_THE_DIFF = ("old_text", "new_text", "content", "edits")
_LONG_CHOICE = 50  # characters, beyond which the menu may cut one off
PLAN_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_TO_A_SERVER = {"(default)": Decision(True), "(decline)": Decision(False)}
_REMEMBERING = (
    Choice("s", "s", "Yes, and remember it for this session"),
    Choice("p", "p", "Yes, and remember it for this project"),
    Choice("a", "a", "Yes, and remember it always"),
)


def request_block(request: ApprovalOpened) -> RenderableType:
    """Nothing is left out of what a person is asked to approve."""
    if question := request.question:
        is_long = any(len(choice) > _LONG_CHOICE for choice in question.choices)
        choices = [plain_text(line, "") for line in numbered(question.choices) if is_long]
        return under(Hanging(_MARK, plain_text(question.text, "bold")), choices)
    call, given = request.call, request.call.tool_args
    arguments = dict(given) if isinstance(given, dict) else {"arguments": given}
    title = Text.assemble(_MARK, (inert(call.tool_name), "bold"))
    lines: list[RenderableType] = []
    if isinstance(arguments.get("path"), str):
        title.append(inert(f" {arguments.pop('path')}"))
    if isinstance(arguments.get("command"), str):
        lines.append(Hanging(Text.assemble(("$ ", "dim")), plain_text(arguments.pop("command"), "cyan")))
    if call.diff:
        title.append(diffs.counts(call.diff.added, call.diff.removed))
    change = list(change_lines(call))
    is_all_shown = bool(change) and not (call.diff and call.diff.omitted)
    for name, value in arguments.items():
        if not (is_all_shown and name in _IN_THE_DIFF):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            lines.append(Text.assemble((inert(f"{name}: "), "dim"), inert(text)))
    lines += [*change, plain_text(request.reason, "magenta")]
    if request.rules:
        lines.append(plain_text(f"Remembering a yes allows from now on: {all_in_words(request.rules)}"))
    return under(title, lines)


def answers(request: ApprovalOpened, draft: str) -> Menu:
    """None is selected at first, so that a stray Enter allows nothing."""
    if question := request.question:
        choices = [Choice(text, str(number), text) for number, text in enumerate(question.choices, 1)]
        title = "Type a number, or your own answer" if choices else "Type your answer"
        if question.server:
            choices += [
                Choice("(default)", "·", "Take the default, or confirm"),
                Choice("(decline)", "·", "Decline"),
            ]
        meant = answer_with(draft, question.choices).message
        return _menu(title, choices, request.request_id, meant or "")
    offered = [Choice("y", "y", "Yes"), *(_REMEMBERING if request.rules else ()), Choice("n", "n", "No")]
    meant = draft[:1].lower() if draft.lower() in ANSWERS else ""
    return _menu("Allow? Pick an answer, or say what to do instead", offered, request.request_id, meant)


def plan_answers(mode: str, draft: str) -> Menu:
    offered = [Choice("y", "y", f"Yes, carry it out in {mode} mode"), Choice("n", "n", "No, keep planning")]
    meant = draft[:1].lower() if draft.lower() in PLAN_ANSWERS else ""
    return _menu("Accept the plan? Pick an answer, or say what to change", offered, "plan", meant)


def _menu(title: str, choices: list[Choice], about: str, meant: str) -> Menu:
    default = next((index for index, choice in enumerate(choices) if choice.value == meant), None)
    return Menu(choices, default, title, about=about)


def decision_for(request: ApprovalOpened, text: str) -> Decision | None:
    """None if the text is no answer, but says what to do instead."""
    if request.question and request.question.server and text in _TO_A_SERVER:
        return _TO_A_SERVER[text]
    if request.question:
        return answer_with(text, request.question.choices)
    decision = ANSWERS.get(text.lower())
    return decision._replace(remember=None) if decision and not request.rules else decision
