"""Requests for chat completions. Some servers refuse unknown fields, so extras go only where known."""

import re
from collections.abc import Sequence

from harness_host.model.formats.base import Json, WireFormat, data_url, function_of, present
from harness_host.model.formats.chat_stream import ChatDecoder
from harness_host.model.formats.output_schemas import response_format
from harness_host.model.types import ToolDefinition
from hotbed.protocol.records import Call, Content, Image, ReplyContent, Text, Thinking, ToolResult, text_of

_REFUSES_MAX_TOKENS = re.compile(r"gpt-[5-9]|o\d")
# Gemini wants a signature on each step's first call, and takes this for calls that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class ChatCompletions(WireFormat):
    path = "/chat/completions"
    decoder = ChatDecoder
    keeps_own_ids = True
    optional_fields = ("stream_options", "cache_control", "prompt_cache_key")
    sample = (
        '{"choices":[{"index":0,"delta":{"role":"assistant","content":"Yes"},"finish_reason":null}]}',
        '{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}',
        '{"choices":[],"usage":{"prompt_tokens":1,"completion_tokens":1}}',
        "[DONE]",
    )

    def options(self) -> Json:
        model = self.endpoint.model
        options: Json = {"model": model, "stream": True}
        if self.endpoint.dialect.stream_options:
            options["stream_options"] = {"include_usage": True}
        if self.endpoint.max_output_tokens:
            options[output_limit_field(model)] = self.endpoint.max_output_tokens
        if self.endpoint.dialect.cache_key or "//api.openai.com" in self.endpoint.base_url:
            options |= present(prompt_cache_key=self.cache_key)
        if self._served_by("openrouter") and "claude" in model:
            options |= self._claude_cache_marker()
        return options | self._openai_cache_lifetime() | self._thinking_options()

    def marked_ending(self) -> tuple[bytes, bytes] | None:
        return self._marked_for_gateway()

    def format_for(self, schema: Json) -> Json:
        return response_format(schema, any_schema=self.endpoint.self_hosted)

    def preamble(self, system: str, tools: Sequence[ToolDefinition]) -> Json:
        functions = [{"type": "function", "function": function_of(tool)} for tool in tools]
        messages = [{"role": "system", "content": system}] if system else []
        return {**present(tools=functions), "messages": messages}

    def user(self, content: Content) -> list[Json]:
        if any(isinstance(block, Image) for block in content):
            return [{"role": "user", "content": [_part(block) for block in content]}]
        return [{"role": "user", "content": text_of(content)}]

    def reply(self, content: ReplyContent) -> list[Json]:
        calls = [_tool_call(block) for block in content if isinstance(block, Call)]
        if calls and self._served_by("gemini", "googleapis.com"):
            calls[0] = calls[0] if "extra_content" in calls[0] else calls[0] | _UNSIGNED
        message = {"role": "assistant", **present(content=text_of(content), tool_calls=calls)}
        if self._served_by("deepseek"):
            message["reasoning_content"] = ""  # it insists on the field, even in another model's message
        for block in content:
            if isinstance(block, Thinking):
                message |= _reasoning(block, text_of(content))
        return [message]

    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        """A tool message holds only text, so images follow in a user message."""
        messages: list[Json] = []
        shown: list[Text | Image] = []
        for result in results:
            text = text_of(result.content) or "(The result is the image that follows.)"
            messages.append({"role": "tool", "tool_call_id": result.call_id, "content": text})
            if images := [block for block in result.content if isinstance(block, Image)]:
                shown += [Text(f"From the call {result.call_id}:"), *images]
        if shown:  # strict templates let the user speak only after the assistant
            messages += self.reply((Text("(Waiting for the images.)"),)) + self.user(tuple(shown))
        return messages

    def _thinking_options(self) -> Json:
        if not (effort := self.thinking.effort):
            return {}
        if self._served_by("openrouter"):
            return {"reasoning": {"effort": effort}}
        if not self._served_by("deepseek"):
            return {"reasoning_effort": effort}
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}


def output_limit_field(model: str) -> str:
    return "max_completion_tokens" if _REFUSES_MAX_TOKENS.match(model) else "max_tokens"


def _part(block: Text | Image) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    return {"type": "image_url", "image_url": {"url": data_url(block)}}


def _tool_call(call: Call) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **(call.replay or {})}


def _reasoning(thinking: Thinking, answer: str) -> Json:
    """The fields that it came in. `text_field` names the one that held its text."""
    fields = dict(thinking.replay or {})
    if (name := fields.pop("text_field", None)) == "content":  # Mistral's is a part of the content
        thought = {"type": "thinking", "thinking": [_part(Text(thinking.text))]}
        fields[name] = [thought, _part(Text(answer))] if answer else [thought]
    elif name:
        fields[name] = thinking.text
    return fields
