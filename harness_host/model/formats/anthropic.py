"""Requests for Anthropic's messages API."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from harness_host.model.arguments import strict_object
from harness_host.model.formats.anthropic_stream import AnthropicDecoder
from harness_host.model.formats.base import Json, WireFormat, answered, function_of, present
from harness_host.model.formats.output_schemas import for_anthropic
from harness_host.model.types import ToolDefinition
from hotbed.protocol.records import Call, Content, Image, ReplyContent, Text, Thinking, ToolResult

_THREADS_BETA = "message-threads-2026-08-12"
_VERTEX_VERSION = "vertex-2023-10-16"
_DEFAULT_MAX_TOKENS = 8192
_ADAPTIVE = re.compile(r"claude-[a-z]+-(4[-.][6-9]|[5-9])|claude-mythos")
_OFF_IS_BETWEEN_TOOLS = re.compile(r"claude-sonnet-5[-.]5")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 32_768}


class AnthropicMessages(WireFormat):
    path = "/v1/messages"
    decoder = AnthropicDecoder
    no_tools = {"type": "none"}  # noqa: RUF012
    kept_in = "thread"
    optional_fields = ("cache_control",)
    sample = (
        '{"type":"message_start","message":{"usage":{"input_tokens":1,"output_tokens":1}}}',
        '{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}',
        '{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Yes"}}',
        '{"type":"content_block_stop","index":0}',
        '{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":1}}',
        '{"type":"message_stop"}',
    )

    @property
    def binds_thinking(self) -> bool:
        return True

    @property
    def request_path(self) -> str:
        if self.endpoint.dialect.raw_predict:
            return f"/models/{quote(self.endpoint.model, safe='@', errors='replace')}:streamRawPredict"
        return self.path

    @property
    def _marks_last_block(self) -> bool:
        return self.endpoint.dialect.marks_last_block or "cache_control" in self.refused_fields

    def marked_ending(self) -> tuple[bytes, bytes] | None:
        return self._marked(b"}]}") if self._marks_last_block else None

    def headers(self) -> dict[str, str]:
        key = self.endpoint.key_headers()
        beta = {"anthropic-beta": _THREADS_BETA} if self.continuing else {}
        return {"anthropic-version": "2023-06-01", **key, **beta, **self._session_header()}

    def options(self) -> Json:
        """The top-level cache marker follows the last message by itself, so no stored byte has to move."""
        max_tokens = self.endpoint.max_output_tokens or _DEFAULT_MAX_TOKENS
        options: Json = {"model": self.endpoint.model, "stream": True, "max_tokens": max_tokens}
        if self.endpoint.dialect.raw_predict:
            del options["model"]
            options["anthropic_version"] = _VERTEX_VERSION
        if self.continuing:
            options["thread"] = {"type": "create"}
        if not self._marks_last_block:
            options |= self._claude_cache_marker()
        return options | self._thinking_options(max_tokens)

    def format_for(self, schema: Json) -> Json:
        subset = for_anthropic(schema)
        return {"output_config": {"format": {"type": "json_schema", "schema": subset}}} if subset else {}

    def preamble(self, system: str, tools: Sequence[ToolDefinition]) -> Json:
        """A marker at its end lets other sessions, and this one after a compaction, share its cache."""
        eager = present(eager_input_streaming=self.endpoint.eager_tool_input)
        definitions = [function_of(tool, "input_schema") | eager for tool in tools]
        prompt = [_block(Text(system))] if system else []
        if marked := prompt or definitions:
            marked[-1] |= self._claude_cache_marker()
        return {**present(tools=definitions, system=prompt), "messages": []}

    def continuing_from(self, reply_id: str, preamble: Json) -> Json:
        """A thread keeps its system prompt and tools, and refuses to be sent them again."""
        return {"thread": {"type": "continue", "previous_message_id": reply_id}, "messages": []}

    def user(self, content: Content) -> list[Json]:
        return [{"role": "user", "content": [_block(block) for block in content]}]

    def reply(self, content: ReplyContent) -> list[Json]:
        return [{"role": "assistant", "content": [_block(block) for block in answered(content)]}]

    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        return [{"role": "user", "content": [_result(result) for result in results]}] if results else []

    def _thinking_options(self, max_tokens: int) -> Json:
        effort, model = self.thinking.effort, self.endpoint.model
        if effort == "none":
            return {
                "thinking": {"type": "between_tools" if _OFF_IS_BETWEEN_TOOLS.search(model) else "disabled"}
            }
        if _ADAPTIVE.search(model):
            display = {"display": "summarized"} if self.thinking.summaries else {}
            thinking = {"type": "adaptive", **display} if effort or display else {}
            return present(thinking=thinking, output_config=present(effort=effort))
        budget = min(_BUDGETS.get(effort, 0), max_tokens * 3 // 4)  # the answer needs room too
        return (
            {"thinking": {"type": "enabled", "budget_tokens": budget}}
            if budget >= _BUDGETS["minimal"]
            else {}
        )


def _block(block: Text | Image | Thinking | Call) -> Json:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Image():
            return {
                "type": "image",
                "source": {"type": "base64", "media_type": block.media_type, "data": block.data},
            }
        case Call():
            return {
                "type": "tool_use",
                "id": block.id,
                "name": block.name,
                "input": strict_object(block.arguments),
            }
        case Thinking(replay={"data": data}):
            return {"type": "redacted_thinking", "data": data}
    return {"type": "thinking", "thinking": block.text, **(block.replay or {})}


def _result(result: ToolResult) -> Json:
    content = [_block(block) for block in result.content]
    return {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        **present(content=content, is_error=result.is_error),
    }
