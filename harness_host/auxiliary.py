"""Model requests that nobody watches: summaries and titles."""

import asyncio

from msgspec.structs import replace

from harness_host.model.client import ModelClient
from harness_host.retries import Retries
from hotbed.errors import HotbedError
from hotbed.protocol.records import Call, StepKey, Text, UserMessage, text_of
from hotbed.settings.profile import Profile

_TITLE = "Give this request a title of at most six words. Reply with the title alone."


class _Unheard:
    def on_sent(self) -> None: ...
    def on_output(self) -> None: ...
    def on_text(self, delta: str) -> None: ...
    def on_thinking(self, delta: str) -> None: ...
    def on_call(self, call: Call) -> None: ...
    async def ready(self) -> None: ...


async def complete(client: ModelClient, text: str, max_retries: int, *, forbid_tools: bool = False) -> str:
    """The model's answer to `text`, which the client does not keep. Raises HotbedError."""
    retries, request = Retries(max_retries), UserMessage("", 0, (Text(text),))
    while True:
        reply = await client.stream(StepKey("", 0), _Unheard(), extra=request, forbid_tools=forbid_tools)
        if reply.failure is None:
            break
        await asyncio.sleep(retries.delay_after(reply.failure))
    if answer := text_of(reply.message.content).strip():
        return answer
    raise HotbedError("model_error", "The model answered with no text.")


async def ask_fast_model(profile: Profile, instruction: str, text: str) -> str:
    assert profile.fast_model is not None
    client = ModelClient(profile.fast_model, replace(profile.settings, thinking="minimal"), instruction, ())
    try:
        return await complete(client, text, max_retries=1)
    finally:
        client.close()


async def title_for(profile: Profile, prompt: str) -> str:
    return (await ask_fast_model(profile, _TITLE, prompt[:2000])).splitlines()[0].strip("\"'#* ")[:80]
