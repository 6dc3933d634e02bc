"""Replies from OpenAI's Responses API."""

from harness_host.model.draft import CallDraft, ReplyDraft, Stop
from harness_host.model.formats.base import (
    Decoder,
    Json,
    ReportedError,
    count,
    count_if_given,
    id_in,
    present,
    storable,
    string,
)
from hotbed.protocol.records import Usage


class ResponsesDecoder(Decoder):
    def __init__(self, draft: ReplyDraft) -> None:
        super().__init__(draft)
        self._calls: dict[int, CallDraft] = {}

    def feed(self, event: Json) -> None:
        index = event.get("output_index", 0)
        match event.get("type"):
            case "response.output_text.delta":
                self._draft.add_text(index, string(event, "delta"))
            case "response.function_call_arguments.delta":
                self._draft.add_arguments(self._calls[index], string(event, "delta"))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._draft.add_thinking(index, string(event, "delta"))
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self._draft.add_thinking(index, "\n\n")
            case "response.refusal.delta":
                self._draft.add_refusal(index, string(event, "delta"))
            case "response.output_item.added":
                self._draft.is_thinking = event["item"]["type"] == "reasoning"
                self._begin_item(index, event["item"])
            case "response.output_item.done":
                self._draft.is_thinking = False
                self._end_item(index, event["item"])
            case "response.created":
                match event.get("response"):
                    case {"previous_response_id": None}:
                        self._draft.continues_nothing = True
            case "response.completed":
                self._draft.id = id_in(event["response"])
                self._end(event["response"], "end")
            case "response.incomplete":
                reason = (event["response"].get("incomplete_details") or {}).get("reason")
                if reason == "content_filter" and not self._draft.refusal:
                    self._draft.refusal.append(reason)
                self._end(event["response"], "length")
            case "response.failed":
                self._read_usage(event["response"])
                raise ReportedError({"error": event["response"].get("error") or "the response failed"})

    def _begin_item(self, index: int, item: Json) -> None:
        if item["type"] == "function_call":
            self._calls[index] = self._draft.begin_call(string(item, "call_id"), string(item, "name"))
        elif item["type"] == "message":
            self._keep_phase(index, item)

    def _end_item(self, index: int, item: Json) -> None:
        """Some servers send an item only here, without deltas."""
        if item["type"] == "function_call":
            if index not in self._calls:
                self._begin_item(index, item)
            call, arguments = self._calls[index], string(item, "arguments")
            if arguments.startswith(call.text):
                self._draft.add_arguments(call, arguments.removeprefix(call.text))
        elif item["type"] == "message":
            if not self._draft.has_text(index):
                self._draft.add_text(
                    index, "".join(string(part, "text") for part in item.get("content") or ())
                )
            refusal = "".join(string(part, "refusal") for part in item.get("content") or ())
            if refusal and not self._draft.refusal:
                self._draft.add_refusal(index, refusal)
        elif item["type"] == "reasoning" and item.get("encrypted_content"):
            self._draft.note_output(string(item, "encrypted_content"))
            kept = present(id=item.get("id"), encrypted_content=item["encrypted_content"])
            replayed = {"type": "reasoning", **kept, "summary": item.get("summary") or []}
            self._draft.thinking(index).replay = storable({"item": replayed})

    def _keep_phase(self, index: int, item: Json) -> None:
        """The model wants each message's phase back. Text has no replay data, so a block before it does."""
        if phase := string(item, "phase"):
            self._draft.thinking(index).replay = storable({"phase": phase})

    def _end(self, response: Json, stop: Stop) -> None:
        self._read_usage(response)
        self._draft.stop, self._draft.ended = stop, True

    def _read_usage(self, response: Json) -> None:
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details")
            cached = count_if_given(details, "cached_tokens"), count(details, "cache_write_tokens")
            self._draft.count(
                Usage.reported(count(usage, "input_tokens"), count(usage, "output_tokens"), *cached)
            )
