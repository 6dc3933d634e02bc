"""A request that has the server read a conversation into its cache, and generate as little as it allows.

Its last message stands in for the prompt that is being typed.
"""

import contextlib

import msgspec

from harness_host.model.formats.base import Json, WireFormat
from harness_host.model.formats.chat import output_limit_field
from harness_host.model.request_body import EncodedBody
from harness_host.model.response import Response
from hotbed.settings.profile import Endpoint

_LEAST_RESPONSES_OUTPUT = 16  # OpenAI refuses a lower limit


def prefill_body(wire: WireFormat, turns_body: EncodedBody, *, billed: bool) -> bytes | None:
    """None if the API has no way to do it with these options."""
    body: Json = msgspec.json.decode(b"".join(turns_body.pieces))
    endpoint = wire.endpoint
    if billed and endpoint.api == "anthropic":
        if body.get("thinking", {}).get("type") == "enabled":  # which needs room for output
            return None
        _as_anthropic_prewarm(body)
    elif billed and endpoint.api == "openai-responses":
        _as_openai_prewarm(body)
    else:
        _limit_to_one_token(body, endpoint)
    return msgspec.json.encode(body)


def _limit_to_one_token(body: Json, endpoint: Endpoint) -> None:
    """Not to none, since Ollama takes 0 as no limit."""
    match endpoint.api:
        case "ollama":
            body["options"]["num_predict"] = 1
        case "openai":
            body[output_limit_field(endpoint.model)] = 1
        case "openai-responses":
            body["max_output_tokens"] = 1
        case "anthropic":
            body["max_tokens"] = 1


def _as_anthropic_prewarm(body: Json) -> None:
    """An entry is found only where it ends, so the cache marker moves to just before the stand-in."""
    body |= {"max_tokens": 0, "stream": False}
    blocks = [block for message in body["messages"] for block in message["content"]]
    marker = body.pop("cache_control", None) or (blocks and blocks[-1].pop("cache_control", None))
    shared = blocks[:-1]
    if shared and marker:
        shared[-1]["cache_control"] = marker


def _as_openai_prewarm(body: Json) -> None:
    """It needs no stand-in. The limit is for a gateway that ignores `prewarm`."""
    body["input"].pop()
    body["prompt_cache_options"] = body.get("prompt_cache_options", {}) | {"prewarm": True}
    body["max_output_tokens"] = _LEAST_RESPONSES_OUTPUT


class PrefillResponse(Response):
    """Also reads a message that comes whole, since Anthropic does not stream one without output."""

    def on_end(self, problem: str | None) -> None:
        if self.status == 200 and self._document:
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                self._read_message(msgspec.json.decode(self._document, type=Json))
        super().on_end(problem)

    def _read_message(self, message: Json) -> None:
        if message.get("type") == "message":
            self._document = None
            self._read_event(msgspec.json.encode({"type": "message_start", "message": message}))
            self._read_event(msgspec.json.encode({"type": "message_delta", "delta": message}))
