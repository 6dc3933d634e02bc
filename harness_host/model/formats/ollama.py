"""Requests for Ollama's own chat API.

Ollama's copies of other APIs take no window, and silently drop whatever does not fit the default one.
"""

from collections.abc import Sequence

from harness_host.model.arguments import strict_object
from harness_host.model.formats.base import Json, WireFormat, function_of, present
from harness_host.model.formats.ollama_stream import OllamaDecoder
from harness_host.model.types import ToolDefinition
from hotbed.protocol.records import Call, Content, Image, ReplyContent, Text, Thinking, ToolResult, text_of


class OllamaChat(WireFormat):
    path = "/api/chat"
    decoder = OllamaDecoder
    keeps_own_ids = True
    sample = (
        '{"message":{"role":"assistant","content":"Yes"},"done":false}',
        '{"message":{"content":""},"done":true,"done_reason":"stop","prompt_eval_count":1,"eval_count":1}',
    )

    def options(self) -> Json:
        endpoint = self.endpoint
        return {
            "model": endpoint.model,
            "stream": True,
            "truncate": False,  # a prompt that is too long is an error
            "shift": False,  # and a reply ends when the window is full
            "options": present(num_ctx=endpoint.num_ctx, num_predict=endpoint.max_output_tokens),
            **self._think(),
        }

    def format_for(self, schema: Json) -> Json:
        return present(format=schema)

    def preamble(self, system: str, tools: Sequence[ToolDefinition]) -> Json:
        functions = [{"type": "function", "function": function_of(tool)} for tool in tools]
        messages = [{"role": "system", "content": system}] if system else []
        return {**present(tools=functions), "messages": messages}

    def user(self, content: Content) -> list[Json]:
        images = [block.data for block in content if isinstance(block, Image)]
        return [{"role": "user", "content": text_of(content), **present(images=images)}]

    def reply(self, content: ReplyContent) -> list[Json]:
        calls = [block for block in content if isinstance(block, Call)]
        # The results follow at once, and chat templates label each by its tool's name.
        self._tool_names = {call.id: call.name for call in calls}
        thinking = "".join(block.text for block in content if isinstance(block, Thinking))
        further = present(thinking=thinking, tool_calls=[_tool_call(call) for call in calls])
        return [{"role": "assistant", "content": text_of(content), **further}]

    def results(self, results: Sequence[ToolResult]) -> list[Json]:
        """Not every chat template shows a tool message's images, so they follow in a user message."""
        messages: list[Json] = []
        shown: list[Text | Image] = []
        for result in results:
            text = text_of(result.content) or "(The result is the image that follows.)"
            call = {"tool_call_id": result.call_id, "tool_name": self._tool_names[result.call_id]}
            messages.append({"role": "tool", "content": text, **call})
            shown += [block for block in result.content if isinstance(block, Image)]
        return messages + self.user((Text("From the calls above:"), *shown)) if shown else messages

    def _think(self) -> Json:
        if not (effort := self.thinking.effort):
            return {}
        return {"think": False if effort == "none" else "high" if effort == "xhigh" else effort}


def _tool_call(call: Call) -> Json:
    return {"id": call.id, "function": {"name": call.name, "arguments": strict_object(call.arguments)}}
