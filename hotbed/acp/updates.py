"""The reducer's items as the updates that an editor draws."""

import os
import re
from collections.abc import Iterable

from hotbed.acp.editor import Editor, Update
from hotbed.protocol.events import CallDiff
from hotbed.ui import items
from hotbed.ui.items import Item, ShownCall

_KINDS = {
    "read": "read",
    "write": "edit",
    "edit": "edit",
    "grep": "search",
    "glob": "search",
    "bash": "execute",
    "job": "execute",
    "task": "think",
    "todo": "think",
    "web_fetch": "fetch",
    # Another harness's calls are named by their kinds.
    **{kind: kind for kind in ("delete", "move", "search", "execute", "think", "fetch")},
}
_ANSWER_IN_MARKDOWN = ("task", "ask_user")
_BACKTICKS = re.compile("```+")


class EditorView:
    """One session's conversation in the editor."""

    def __init__(self, editor: Editor, session_id: str, workspace: str) -> None:
        self.editor, self.session_id, self._workspace = editor, session_id, workspace
        self._compaction_id = ""  # of the one under way

    async def show(self, shown: Iterable[Item]) -> None:
        await self.send(*filter(None, map(self.update_for, shown)))

    async def send(self, *updates: Update) -> None:
        await self.editor.send(self.session_id, updates)

    def update_for(self, item: Item) -> Update | None:
        match item:
            case items.AnswerText():
                return _chunk("agent_message_chunk", item.text)
            case items.ThinkingText():
                return _chunk("agent_thought_chunk", item.text)
            case items.UserText() if item.text:
                return _chunk("user_message_chunk", item.text)
            case items.UserImage():
                image = {"type": "image", "data": item.data, "mimeType": item.media_type}
                return {"sessionUpdate": "user_message_chunk", "content": image}
            case items.CallStarted():
                return {"sessionUpdate": "tool_call", "status": "in_progress", **self.described(item.call)}
            case items.CallOutput() if item.call.key:
                return _call_update(item.call, "in_progress", [verbatim(item.text)])
            case items.CallEnded() if item.call.key:
                return self._call_end(item)
            case items.CallAbandoned():  # an editor would otherwise show it as running for ever
                ended = text_content("The turn ended before this call had a result.")
                return _call_update(item.call, "failed", [ended])
            case items.TodoList():
                entries = [{"content": t.text, "status": t.status, "priority": "medium"} for t in item.todos]
                return {"sessionUpdate": "plan", "entries": entries}
            case items.Compacting() | items.ContextCompacted() if self.editor.shows_compactions:
                return self._compaction("in_progress" if isinstance(item, items.Compacting) else "completed")
            case items.Notice() if self.editor.shows_notices:
                title = item.text.removeprefix("warning: ")
                severity = "info" if title == item.text else "warning"
                return {"sessionUpdate": "notice", "severity": severity, "title": title}
            case items.Notice(minor=False):
                return remark(item.text)
            case items.HistoryMark():
                return remark(f"({item.text})")
            case items.TurnEnded(status="limit" | "refused"):  # a stop reason has no room for the cause
                return remark(item.message)
        return None

    async def end_compaction(self, status: str) -> None:
        """For one that has reported no result by the end of its turn."""
        if self._compaction_id:
            await self.send(self._compaction(status))

    def described(self, call: ShownCall) -> Update:
        described = {
            "toolCallId": call.key,
            "title": "Update the to-do list" if call.tool_name == "todo" else call.title,
            "name": call.tool_name,
            "kind": _KINDS.get(call.tool_name.lower(), "other"),
            "rawInput": call.tool_args,
        }
        if path := self._path(call):
            described["locations"] = [{"path": path}]
            if diffs := _diffs(call, path):
                described["content"] = diffs
        return described

    def _call_end(self, ended: items.CallEnded) -> Update:
        call, path = ended.call, self._path(ended.call)
        content = _diffs(call, path) if path and not ended.failed else []
        if not content and ended.result:
            content = [(text_content if call.tool_name in _ANSWER_IN_MARKDOWN else verbatim)(ended.result)]
        update = _call_update(call, "failed" if ended.failed else "completed", content)
        if path and call.diff and call.diff.hunks:
            update["locations"] = [{"path": path, "line": call.diff.hunks[0].new_start}]
        return update

    def _compaction(self, status: str) -> Update:
        its_id = self._compaction_id or os.urandom(8).hex()
        self._compaction_id = its_id if status == "in_progress" else ""
        return {"sessionUpdate": "compaction_update", "compactionId": its_id, "status": status}

    def _path(self, call: ShownCall) -> str:
        given = call.tool_args.get("path") if isinstance(call.tool_args, dict) else None
        if isinstance(given, str) and call.tool_name in _KINDS and "\0" not in given:
            return os.path.normpath(os.path.join(self._workspace, os.path.expanduser(given)))
        return ""


def usage_update(tokens: int, window: int, cost_usd: float | None) -> Update:
    """The cost is the session's total. The protocol has no way to give a part of it."""
    cost = {} if cost_usd is None else {"cost": {"amount": cost_usd, "currency": "USD"}}
    return {"sessionUpdate": "usage_update", "used": tokens, "size": window, **cost}


def remark(text: str) -> Update:
    """A paragraph of Hotbed's own in the agent's message."""
    return _chunk("agent_message_chunk", f"\n\n{text}\n\n")


def text_content(markdown: str) -> Update:
    return {"type": "content", "content": {"type": "text", "text": markdown}}


def verbatim(text: str) -> Update:
    """Editors draw text as Markdown, which would reflow a command's output and follow its image links."""
    fence = "```"
    if fence in text:
        fence = max(_BACKTICKS.findall(text), key=len) + "`"
    body = text.removesuffix("\n")
    return text_content(f"{fence}\n{body}\n{fence}")


def _chunk(kind: str, text: str) -> Update:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def _call_update(call: ShownCall, status: str, content: list[Update]) -> Update:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call.key, "status": status, "content": content}


def _diffs(call: ShownCall, path: str) -> list[Update]:
    """The tool's own hunks where they are whole, and otherwise what the call's arguments say."""
    change = call.change
    if call.diff and not (call.diff.omitted and change):
        pairs = _sides(call.diff)
    else:
        pairs = [(change.old_text, change.new_text)] if change else []
    return [{"type": "diff", "path": path, "oldText": old, "newText": new} for old, new in pairs]


def _sides(diff: CallDiff) -> list[tuple[str | None, str]]:
    def side(lines: Iterable[str], marks: str) -> str:
        return "".join(f"{line[1:]}\n" for line in lines if line[:1] in marks)

    return [(None if diff.created else side(hunk.lines, " -"), side(hunk.lines, " +")) for hunk in diff.hunks]
