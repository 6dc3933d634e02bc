"""Asks a server for its models, which is free, by the route and with the headers that a turn would use."""

import asyncio
import difflib
from dataclasses import dataclass, field

import orjson

from harness_host.model.formats import FORMATS
from harness_host.model.http.dial import dial
from harness_host.model.http.route import BadRoute, plan_route, without_credentials
from hotbed.protocol.doctor import Check
from hotbed.settings.profile import Endpoint

_TIMEOUT_S = 8
_BODY_LIMIT = 16 << 20


@dataclass
class _Answer:
    status: int = 0
    body: bytearray = field(default_factory=bytearray)
    ended: bool = False
    problem: str | None = None

    def on_head(self, status: int, headers: dict[bytes, bytes]) -> None:
        self.status = status

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_end(self, problem: str | None) -> None:
        self.ended, self.problem = True, problem


async def check_endpoint(endpoint: Endpoint) -> list[Check]:
    server = without_credentials(endpoint.base_url)
    if endpoint.dialect.listing == "none":
        has = "its cloud's credentials gave a token" if endpoint.token_file else f"{endpoint.key_name} is set"
        return [Check("model", "ok", f"{endpoint.label}: {has}. Only a turn shows what {server} allows.")]
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            listing = await _get(endpoint, "/models" if endpoint.api.startswith("openai") else "/v1/models")
            key_route = endpoint.dialect.key_route
            proof = await _get(endpoint, key_route) if key_route else listing
    except (OSError, UnicodeError, BadRoute) as error:
        why = str(error) or f"no answer in {_TIMEOUT_S} s"
        fix = (
            "Start the server or correct its URL. A proxy needs HTTPS_PROXY, and a private CA SSL_CERT_FILE."
        )
        return [Check("model", "fail", f"{endpoint.label}: cannot reach {server} ({why}).", fix)]
    return [_model_check(endpoint, server, listing), _key_check(endpoint, server, proof.status)]


async def _get(endpoint: Endpoint, path: str) -> _Answer:
    route = plan_route(endpoint, path, FORMATS[endpoint.api](endpoint, "default", "").headers())
    head = route.head.removeprefix(b"POST").replace(b"text/event-stream", b"application/json", 1)
    connection, answer = await dial(route, endpoint.ca_file, endpoint.ca_dir), _Answer()
    try:
        connection.send([b"GET", head, b"\r\n"], lambda: None)
        connection.deliver_to(answer)
        while not answer.ended and len(answer.body) < _BODY_LIMIT:
            await connection.read(None)
    finally:
        connection.close()
    if not answer.status:
        raise ConnectionError(answer.problem)
    return answer


def _all_models(listing: _Answer) -> list[str] | None:
    """None unless the server gave its whole list."""
    try:
        document = orjson.loads(listing.body)
        return None if document.get("has_more") else [str(model["id"]) for model in document["data"] or ()]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _model_check(endpoint: Endpoint, server: str, listing: _Answer) -> Check:
    label, model, models = endpoint.label, endpoint.model, _all_models(listing)
    if listing.status >= 500 or listing.status == 407:
        fix = "Check the server's status, and any proxy before it."
        return Check("model", "fail", f"{label}: {server} answers with HTTP {listing.status}.", fix)
    if models is None:
        return Check("model", "ok", f"{label}: {server} answers, but does not say which models it has.")
    # Anthropic lists an alias under its dated name, and Ollama an untagged name as `:latest`.
    spellings = (model, f"{model}:latest", f"models/{model}")  # the last is Gemini's
    if any(name in spellings or name.startswith(f"{model}-20") for name in models):
        return Check("model", "ok", f"{label} is listed by {server}.")
    if len(models) == 1 and b'"llamacpp"' in listing.body:
        return Check(
            "model", "ok", f"{label}: {server} has one model, {models[0]}, and takes any name for it."
        )
    detail = f"{label} is not listed by {server}."
    if endpoint.is_ollama:
        return Check("model", "fail", detail, f"Run `ollama pull {model}`.")
    close = ", ".join(difflib.get_close_matches(model, models, cutoff=0))
    return Check(
        "model", "warn", detail, f"Unless it is an alias, correct HB_MODEL. Nearest: {close or 'none'}."
    )


def _key_check(endpoint: Endpoint, server: str, status: int) -> Check:
    name = endpoint.key_name or f"providers.{endpoint.provider}.api_key"
    has_key = bool(endpoint.key or endpoint.headers)
    if status == 401:
        detail = f"{server} refuses {name}." if has_key else f"{server} wants a key, and {name} is not set."
        return Check(
            "keys", "fail", detail, f"Set a valid {name}. For a service, run `hotbed service install` then."
        )
    if status == 200:
        return Check("keys", "ok", f"{server} accepts {name}." if has_key else f"{server} needs no key.")
    detail = f"{name} could not be checked for free: {server} answers a model listing with HTTP {status}."
    return Check(
        "keys", "warn", detail, "Check the base URL. `hotbed run hello` tries it with a billed request."
    )
