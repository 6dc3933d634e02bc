"""Replies from chat completions, in the many spellings that compatible servers use."""

from itertools import groupby
from typing import Any

from harness_host.model.draft import CallDraft, ReplyDraft, Stop
from harness_host.model.formats.base import (
    Decoder,
    Json,
    ReportedError,
    count,
    count_if_given,
    present,
    storable,
    string,
)
from hotbed.content.text import dump_foreign_json
from hotbed.protocol.records import Usage

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "window",
    "model_context_window_exceeded": "window",
}
# Gateways pass on the reasons of the provider behind them, and Gemini adds a category after a colon.
_REFUSED = ("content_filter", "refusal", "safety", "sensitive", "prohibited_content", "guardrail_intervened")
_FAILED = ("error", "abort", "network_error", "insufficient_system_resource")
_STREAMED_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatDecoder(Decoder):
    def __init__(self, draft: ReplyDraft) -> None:
        super().__init__(draft)
        self._calls: _CallSorter | None = None
        self._text_field = ""
        self._details: list[Json] = []
        self._extra_content: Json | None = None

    def feed(self, event: Json) -> None:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._draft.count(_usage(usage))
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta") or choice.get("message"):
                self._read_delta(delta)
            if reason := choice.get("finish_reason"):
                self._read_finish(reason, choice)

    def finish(self) -> None:
        details = _merged(self._details)
        text_field = "" if details else self._text_field
        if replay := present(
            text_field=text_field, reasoning_details=details, extra_content=self._extra_content
        ):
            self._draft.thinking(0).replay = storable(replay)

    def _read_delta(self, delta: Json) -> None:
        content = delta.get("content")
        if len(delta) == 1 and type(content) is str:  # nearly every event
            self._draft.add_text(0, content)
            return
        self._read_reasoning(delta)
        if isinstance(content, list):
            self._read_parts(content)
        elif content:
            self._draft.add_text(0, string(delta, "content"))
        if delta.get("refusal"):
            self._draft.add_refusal(0, string(delta, "refusal"))
        for fragment in delta.get("tool_calls") or ():
            self._calls = self._calls or _CallSorter(self._draft)
            self._calls.feed(fragment)

    def _read_reasoning(self, delta: Json) -> None:
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if text := string(delta, field):
            self._text_field = field
            self._draft.add_thinking(0, text)
        for detail in delta.get("reasoning_details") or ():
            self._draft.note_output(string(detail, "data"))
            streamed = string(detail, _STREAMED_DETAILS.get(string(detail, "type"), ""))
            self._draft.add_thinking(0, "" if text else streamed)
            self._details.append(detail)
        self._extra_content = delta.get("extra_content") or self._extra_content

    def _read_parts(self, parts: list[Json]) -> None:
        for part in parts:
            self._draft.add_text(0, string(part, "text"))
            for thought in part.get("thinking") or ():
                self._text_field = "content"
                self._draft.add_thinking(0, string(thought, "text"))

    def _read_finish(self, reason: str, choice: Json) -> None:
        if reason in _FAILED:
            raise ReportedError(choice if choice.get("error") else {"error": f"finish reason {reason}"})
        if str(reason).lower().startswith(_REFUSED) and not self._draft.refusal:
            self._draft.refusal.append(f"finish reason {reason}")
        self._draft.stop = _STOPS.get(reason, "end")


class _CallSorter:
    """Finds the call that a fragment belongs to. Servers omit, repeat and reuse both indexes and ids."""

    def __init__(self, draft: ReplyDraft) -> None:
        self._draft = draft
        self._by_index: dict[Any, CallDraft] = {}
        self._by_id: dict[tuple[Any, str], CallDraft] = {}
        self._latest: CallDraft | None = None
        self._named_again = False  # a whole call's name came again: an echo, unless arguments follow

    def feed(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), string(fragment, "id"), string(function, "name")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dump_foreign_json(arguments)
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            name = name or (self._latest.name if self._latest and self._named_again else "")
            call, self._named_again = self._draft.begin_call(call_id, name), False
        elif not call.delivered:
            call.id = call.id or call_id
            call.name = name if name.startswith(call.name) else call.name + name
        self._latest = self._by_index[index] = self._by_id[index, call_id] = call
        if extra := fragment.get("extra_content"):
            call.replay = storable({"extra_content": extra})
        self._draft.add_arguments(call, arguments)

    def _continued(self, index: Any, call_id: str, name: str, arguments: str) -> CallDraft | None:
        known = self._by_id.get((index, call_id)) if call_id else None
        call = known or (self._latest if index is None else self._by_index.get(index))
        if call is None:
            anonymous = not (call_id or name)
            return self._latest if anonymous and self._latest and not self._latest.whole else None
        if call_id and call.id and call_id != call.id and not known:
            return None if name or call.whole else call
        if name and call.name and name != call.name and not call.empty:
            return None
        if not (call.whole and call.name) or (known and arguments == call.text):
            return call
        self._named_again = self._named_again or bool(name)
        return None if self._named_again and arguments.lstrip().startswith("{") else call


def _merged(details: list[Json]) -> list[Json]:
    """OpenRouter streams each reasoning block in fragments, and wants it back whole."""
    merged: list[Json] = []
    for (kind, _), run in groupby(details, lambda detail: (string(detail, "type"), detail.get("index"))):
        fragments = list(run)
        if field := _STREAMED_DETAILS.get(kind):
            whole = {
                name: value for part in fragments for name, value in part.items() if value not in (None, "")
            }
            fragments = [whole | {field: "".join(string(part, field) for part in fragments)}]
        merged += fragments
    return merged


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details")
    cached = count_if_given(details, "cached_tokens")
    prompt = count(usage, "prompt_tokens")
    return Usage.reported(
        prompt,
        # Gemini and xAI bill thinking as output, but count it only in the total.
        max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt if prompt else 0),
        count_if_given(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        count(details, "cache_write_tokens"),
    )
