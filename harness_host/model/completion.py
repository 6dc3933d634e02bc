"""Model requests that nobody watches: summaries and titles."""

import asyncio
import contextlib

from harness_host.model.retries import Retries
from harness_host.model.types import Failure, Model, ModelClient, ModelReply, UnfinishedCall
from hotbed.errors import HotbedError
from hotbed.protocol.records import Call, StepKey, Text, UserMessage, text_of


class SilentListener:
    def on_sent(self) -> None: ...
    def on_bytes_sent(self, count: int) -> None: ...
    def on_outcome(self, name: str, value: str) -> None: ...
    def on_output(self) -> None: ...
    def on_text(self, delta: str) -> None: ...
    def on_thinking(self, delta: str) -> None: ...
    def on_call_begun(self, call: UnfinishedCall) -> None: ...
    def on_call(self, call: Call) -> None: ...
    def on_progress(self) -> None: ...
    def on_warning(self, message: str) -> None: ...
    async def ready(self) -> None: ...


class Rejected(HotbedError):
    """A failure that asking again would not cure."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.type, failure.message)
        self.failure = failure


async def ask(client: ModelClient, *, forbid_tools: bool = False) -> ModelReply:
    return await client.stream(StepKey("", 0), SilentListener(), forbid_tools=forbid_tools)


async def complete(client: ModelClient, max_retries: int | None) -> str:
    """The model's answer to the client's last message. Raises HotbedError.

    Tools are forbidden only once the model has called one, since forbidding them loses the provider's cache.
    """
    retries, forbid_tools = Retries(max_retries), False
    while True:
        reply = await ask(client, forbid_tools=forbid_tools)
        if _has_calls(reply) and not forbid_tools:
            forbid_tools = True
        elif reply.failure is None:
            break
        elif reply.failure.retryable:
            await asyncio.sleep(retries.delay_after(reply.failure))
        else:
            raise Rejected(reply.failure)
    if answer := text_of(reply.message.content).strip():
        return answer
    raise HotbedError("model_error", "The model answered with no text.")


def _has_calls(reply: ModelReply) -> bool:
    as_text = reply.failure is not None and bool(reply.failure.correction)
    return as_text or any(
        isinstance(block, Call) for block in (*reply.message.content, *reply.unfinished_calls)
    )


async def follow_instruction(model: Model, instruction: str, text: str) -> str:
    with contextlib.closing(model.client(instruction, ())) as client:
        client.extend([UserMessage("", 0, (Text(text),))])
        return await complete(client, max_retries=1)
