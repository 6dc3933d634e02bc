"""Putting a permission request, a question or a proposed plan to the editor's user."""

import os

from acp import schema

from hotbed.acp.editor import REQUEST_FAILURES, Update
from hotbed.acp.updates import EditorView, text_content, verbatim
from hotbed.client.turn import Decision
from hotbed.protocol.events import Question
from hotbed.ui import items
from hotbed.ui.rules import all_in_words

_NO = Decision(False)
_DECISIONS = {
    "allow": Decision(True),
    "allow_always": Decision(True, remember="project"),
    "allow_session": Decision(True, remember="session"),
}


async def ask_about(view: EditorView, approval: items.ApprovalOpened) -> Decision:
    """Anything but a yes is a no."""
    call = view.described(approval.call)
    if approval.question and view.editor.shows_forms:
        return await _fill_in_form(view, approval.call.key, approval.question)
    if approval.question:
        return await _pick_answer(view, call, approval.question)
    options = [_option("allow", "Allow", "allow_once")]
    if what := all_in_words(approval.rules):
        options += [
            _option("allow_always", f"Always allow in this project: {what}", "allow_always"),
            _option("allow_session", f"Allow in this session: {what}", "allow_always"),
        ]
    call["content"] = [*call.get("content", ()), verbatim(approval.reason)]
    chosen = await _choose(view, call, [*options, _option("reject", "Reject", "reject_once")])
    return _DECISIONS.get(chosen, _NO)


async def accepts_plan(view: EditorView) -> bool:
    call = {"toolCallId": os.urandom(8).hex(), "title": "Carry out this plan?", "kind": "switch_mode"}
    await view.send({"sessionUpdate": "tool_call", "status": "pending", **call})
    options = [
        _option("accept", "Carry it out", "allow_once"),
        _option("revise", "Keep planning", "reject_once"),
    ]
    accepted = False
    try:
        accepted = await _choose(view, call, options) == "accept"
    finally:
        status = "completed" if accepted else "failed"
        await view.send(
            {"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"], "status": status}
        )
    return accepted


async def _fill_in_form(view: EditorView, call_key: str, question: Question) -> Decision:
    """The answer need not be one of the choices, so there is always a field for the user's own words."""
    fields: dict[str, object] = {}
    if question.choices:
        fields["choice"] = {"type": "string", "title": "Choose", "enum": question.choices}
    fields["answer"] = {"type": "string", "title": "Or answer in your own words" if fields else "Answer"}
    form = schema.ElicitationFormSessionMode(
        session_id=view.session_id,
        tool_call_id=call_key,
        requested_schema=schema.ElicitationSchema.model_validate({"type": "object", "properties": fields}),
    )
    try:
        reply = await view.editor.client.create_elicitation(message=question.text, mode=form)
    except REQUEST_FAILURES:
        return _NO
    if not isinstance(reply, schema.AcceptElicitationResponse):
        return _NO
    filled = reply.content or {}
    return Decision(True, message=str(filled.get("answer") or filled.get("choice") or "") or None)


async def _pick_answer(view: EditorView, call: Update, question: Question) -> Decision:
    """Without forms, an editor can offer only buttons."""
    answers = {f"choice-{number}": choice for number, choice in enumerate(question.choices, 1)}
    options = [_option(its_id, choice, "allow_once") for its_id, choice in answers.items()]
    if question.server and not options:
        options.append(_option("allow", "Confirm, or take the default", "allow_once"))
    call["content"] = [text_content(question.text)]
    chosen = await _choose(view, call, [*options, _option("reject", "Do not answer", "reject_once")])
    return Decision(True, message=answers.get(chosen)) if chosen not in ("", "reject") else _NO


async def _choose(view: EditorView, call: Update, options: list[schema.PermissionOption]) -> str:
    """The id of the option, or nothing."""
    tool_call = schema.ToolCallUpdate.model_validate(call)
    try:
        reply = await view.editor.client.request_permission(
            session_id=view.session_id, tool_call=tool_call, options=options
        )
    except REQUEST_FAILURES:
        return ""
    chosen = reply.outcome.option_id if isinstance(reply.outcome, schema.AllowedOutcome) else ""
    return chosen if any(option.option_id == chosen for option in options) else ""


def _option(option_id: str, name: str, kind: schema.PermissionOptionKind) -> schema.PermissionOption:
    return schema.PermissionOption(option_id=option_id, name=name, kind=kind)
