"""Requests for OpenAI's Responses API. The server stores nothing, so reasoning travels encrypted."""

from collections.abc import Sequence

from harness_host.model.formats.base import Json, WireFormat, answered, data_url, function_of, present
from harness_host.model.formats.output_schemas import for_openai, response_format
from harness_host.model.formats.responses_stream import ResponsesDecoder
from harness_host.model.types import ToolDefinition
from hotbed.protocol.records import Call, Content, Image, ReplyContent, Text, Thinking, ToolResult, text_of


class Responses(WireFormat):
    path = "/responses"
    decoder = ResponsesDecoder
    kept_in = "websocket"
    optional_fields = ("prompt_cache_key", "cache_control")
    sample = (
        '{"type":"response.output_item.added","output_index":0,"item":{"type":"message"}}',
        '{"type":"response.output_text.delta","output_index":0,"delta":"Yes"}',
        '{"type":"response.completed","response":{"usage":{"input_tokens":1,"output_tokens":1}}}',
    )

    def options(self) -> Json:
        transport: Json = {"type": "response.create"} if self.continuing else {"stream": True}
        options = {"model": self.endpoint.model, **transport, "store": False, **self._openai_cache_lifetime()}
        if self.thinking.can_reason:
            options["include"] = ["reasoning.encrypted_content"]
        summary = "auto" if self.thinking.summaries else ""
        return options | present(
            reasoning=present(effort=self.thinking.effort, summary=summary),
            max_output_tokens=self.endpoint.max_output_tokens,
            prompt_cache_key="" if "claude" in self.endpoint.model else self.cache_key,  # gateways refuse it
        )

    def format_for(self, schema: Json) -> Json:
        named = for_openai(schema)
        options = {"text": {"format": {"type": "json_schema", **named}}} if named else {}
        # llama-server ignores `text`, and reads the field of chat completions here too.
        return options | response_format(schema, any_schema=True) if self.endpoint.self_hosted else options

    def marked_ending(self) -> tuple[bytes, bytes] | None:
        return self._marked_for_gateway()

    def preamble(self, system: str, tools: Sequence[ToolDefinition]) -> Json:
        # Strict mode, the default, would make every optional parameter required.
        functions = [{"type": "function", **function_of(tool), "strict": False} for tool in tools]
        return {**present(tools=functions, instructions=system), "input": []}

    def continuing_from(self, reply_id: str, preamble: Json) -> Json:
        """Tools and instructions are not inherited."""
        return {"previous_response_id": reply_id, **preamble}

    def user(self, content: Content) -> list[Json]:
        return [{"role": "user", "content": _input(content)}]

    def reply(self, content: ReplyContent) -> list[Json]:
        items: list[Json] = []
        phase = ""
        for block in answered(content):
            match block:
                case Text():
                    message = present(content=block.text, phase=phase)
                    items.append({"type": "message", "role": "assistant", **message})
                    phase = ""
                case Call():
                    call = {"call_id": block.id, "name": block.name, "arguments": block.arguments}
                    items.append({"type": "function_call", **call})
                case Thinking(replay={"item": item}):
                    items.append(item)
                case Thinking(replay={"phase": label}):
                    phase = label
        return items

    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": result.call_id, "output": _input(result.content)}
            for result in results
        ]


def _input(content: Content) -> str | list[Json]:
    if any(isinstance(block, Image) for block in content):
        return [_part(block) for block in content]
    return text_of(content)


def _part(block: Text | Image) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
