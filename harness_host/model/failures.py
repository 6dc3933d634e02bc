"""Turns what went wrong into a failure that names its cause and its fix."""

import errno
import re
import socket
import ssl
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import unquote

from msgspec.structs import replace

from harness_host.model.http.route import BadRoute, without_credentials
from harness_host.model.types import Failure, FailureType
from hotbed.content.rate_limits import delay_in_error, delay_in_headers, delay_until_reset
from hotbed.content.redaction import (
    SHORTEST_SECRET,
    is_secret_name,
    redact,
    url_passwords,
    without_auth_scheme,
)
from hotbed.content.text import load_foreign_json, well_formed
from hotbed.settings.profile import Endpoint

DroppableContent = Literal["replay", "images"]  # what a request can do without

_QUOTED_CHARS = 600
_SEARCHED_CHARS = 8192

# Patterns stay uncompiled until something fails, which keeps the import quick.
_OVERFLOW = (
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|request_too_large"
    r"|maximum (prompt|model) length|input token count.*exceeds|exceeded model token limit"
    r"|reduce the length of the messages|too many (input )?tokens"
)
_QUOTA = (
    r"insufficient[_ ](quota|balance|credits)|credit balance|billing_(error|hard_limit)"
    r"|spend(ing)?[_ ]limit|usage[_ ]limits?[_ ]reached"
)
_PER_MINUTE = r"per[ _-]?(min|sec)|\b[rt]pm\b|/ ?min\b"
_POLICY = (
    r"policy_?violation|\b(bio|cyber)_policy|content[ _](filter|policy|moderation|management policy)"
    r"|usage polic(y|ies)|safety (system|reasons|policy)|moderation_blocked|(input|prompt|content) was flagged"
    r"|prohibited_content|data_inspection_failed|content exists risk"
)
_REJECTED = "rejected the request"
_BAD_KEY = r"api[ _-]key (is )?(not valid|invalid|expired)|valid api key"
_BLAMING_WORDS: dict[DroppableContent, str] = {
    "replay": r"signature|thinking\W* block|\.thinking|redacted_thinking|encrypted.content"
    r"|reasoning_(content|details)|(messages|item).*\breasoning\b",
    "images": r"image|vision\b|multi-?modal",
}
# An error inside a stream has no status of its own, so its wording stands in for one.
_STATUS_BY_WORDING = {
    r"overloaded|server_is_busy|slow_down": 529,
    r"rate[_ ]limit|resource_exhausted|too[_ ]many[_ ]requests": 429,
    r"authentication_error|invalid_api_key": 401,
    r"invalid_(request|prompt|image)|BadRequest": 400,
}


def failure(endpoint: Endpoint, kind: FailureType, what: str, *, retryable: bool = False) -> Failure:
    """`what` continues a sentence that starts with the model's name."""
    return Failure(kind, well_formed(f"{endpoint.label} {_redacted(endpoint, what)}"), retryable)


def interrupted(endpoint: Endpoint, problem: str) -> Failure:
    what = f"broke off before its reply was complete: {problem}. Try again."
    return failure(endpoint, "stream_interrupted", what, retryable=True)


def silent(endpoint: Endpoint, seconds: float) -> Failure:
    what = f"sent no output for {seconds:g} s. Try again, or raise HB_STREAM_IDLE_TIMEOUT_MS."
    return failure(endpoint, "stream_idle_timeout", what, retryable=True)


def refused(endpoint: Endpoint, explanation: str) -> Failure:
    return failure(endpoint, "refused", f"refused to go on ({_quoted(endpoint, explanation)}).")


def window_filled(endpoint: Endpoint) -> Failure:
    return failure(endpoint, "context_overflow", "filled its context window in the middle of a reply.")


def too_large(endpoint: Endpoint, what: str, limit: str) -> Failure:
    return failure(endpoint, "model_error", f"sent {what} over the limit of {limit}. Ask for less at a time.")


def unparsed_call(endpoint: Endpoint) -> Failure:
    what = (
        "wrote a tool call as text, which is never run. If it keeps doing so, turn on the server's tool-call "
        "parser for this model, or choose a model that supports tools."
    )
    correction = (
        "Your last reply held a tool call written as text, so nothing was run. Call the tool through the "
        "function-calling interface, or answer in plain words. To quote such markup, put it in a code block."
    )
    found = failure(endpoint, "model_error", what, retryable=True)
    return replace(found, retry_after_s=0, correction=correction)


def undecodable(endpoint: Endpoint, sent: str) -> Failure:
    what = f"sent {sent}, which cannot be read. Turn off compression in the server or its proxy."
    return failure(endpoint, "model_error", what)


def unreachable(endpoint: Endpoint, error: Exception) -> Failure:
    place = without_credentials(endpoint.base_url)
    if endpoint.proxy:
        place += f" through the proxy {without_credentials(endpoint.proxy)}"
    advice, retryable = _diagnose(error)
    return failure(
        endpoint, "model_unreachable", f"cannot be reached at {place}: {advice}", retryable=retryable
    )


def _diagnose(error: Exception) -> tuple[str, bool]:
    if isinstance(error, BadRoute):
        return f"{error}. Check the provider's settings and its key.", False
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error}). For a private CA, set SSL_CERT_FILE.", False
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error}). Check that the server speaks https.", isinstance(
            error, ssl.SSLEOFError
        )
    if isinstance(error, socket.gaierror | UnicodeError):
        passing = isinstance(error, socket.gaierror) and error.errno == socket.EAI_AGAIN
        return "the host name does not resolve. Check the URL and the network.", passing
    if f"[Errno {errno.ECONNREFUSED}]" in str(error):  # also one among the errors of several addresses
        return "the connection was refused. Start the server, or correct the URL.", False
    cause = (
        "connecting timed out" if isinstance(error, TimeoutError) else str(error) or "the connection closed"
    )
    return f"{cause}. Check the network and the URL.", True


def from_response(endpoint: Endpoint, status: int, headers: Mapping[bytes, bytes], body: bytes) -> Failure:
    """For any answer that is not an event stream."""
    text = body.decode(errors="replace")
    try:
        document = load_foreign_json(text)
    except ValueError:
        document = re.sub(r"<[^<>]*>", " ", text)
    if 300 <= status < 400:
        target = without_credentials(headers.get(b"location", b"nowhere").decode(errors="replace"))
        return failure(
            endpoint, "model_error", f"redirects to {target}. Set the base URL to the final address."
        )
    if status >= 400:
        found = _classify(endpoint, status, document, f"HTTP {status}")
        resets = delay_until_reset(headers) if found.type == "rate_limited" else None
        delays = (delay_in_headers(headers), found.retry_after_s, resets)
        return replace(found, retry_after_s=next((delay for delay in delays if delay is not None), None))
    if isinstance(document, dict) and document.get("error"):
        return from_event(endpoint, document)
    kind = headers.get(b"content-type", b"no content type").decode(errors="replace")
    url = without_credentials(endpoint.base_url)
    what = (
        f"answered with {kind}, not an event stream. Check that {url} is the API's base URL and can stream."
    )
    return failure(endpoint, "model_error", what)


def from_event(endpoint: Endpoint, event: dict[str, Any]) -> Failure:
    """For an error that came under HTTP 200."""
    error = event.get("error") or event
    status = error.get("code") if isinstance(error, dict) else None
    if not (isinstance(status, int) and 400 <= status < 600):
        worded = (code for words, code in _STATUS_BY_WORDING.items() if _mentions(words, error))
        status = next(worded, 400 if _mentions(_POLICY, error) else 500)
    return _classify(endpoint, status, error, "in its stream")


def without_model_name(found: Failure) -> str:
    """The name may hold any of the words that are searched for."""
    return found.message.partition(" ")[2]


def content_blamed_by(found: Failure) -> list[DroppableContent]:
    if found.type not in ("model_error", "model_not_found"):
        return []
    said = without_model_name(found)
    return [kind for kind, words in _BLAMING_WORDS.items() if _mentions(words, said)]


def blames_threads(found: Failure) -> bool:
    named = found.unexplained and _mentions(r"\bthread|anthropic-beta|beta flag", without_model_name(found))
    return named or found.code == "thread_unsupported_request"


def may_blame_output_format(found: Failure) -> bool:
    """Servers refuse a schema in many wordings, so any rejection counts that blames nothing else."""
    said = without_model_name(found)
    if found.type in ("model_error", "model_not_found") and _mentions(r"schema|grammar|[_.]format\b", said):
        return True
    return (
        found.unexplained
        and not content_blamed_by(found)
        and not _mentions(r"effort|thinking|reasoning", said)
    )


def blames_amount_of_images(found: Failure) -> bool:
    """Whether a request with images might pass with fewer."""
    said = without_model_name(found)
    if found.type == "context_overflow":
        return _mentions(r"HTTP 413|request_too_large|(request|payload|body) (size|is too large)", said)
    return "images" in content_blamed_by(found) and _mentions(
        r"too many|at most [1-9]|maximum|exceed|up to", said
    )


def _classify(endpoint: Endpoint, status: int, document: Any, where: str) -> Failure:
    if status in (400, 403, 422, 451) and _mentions(_POLICY, document):
        return refused(endpoint, f"{where}: {_message_in(document)} {_misalignment_in(document)}")
    kind, what, fix, retryable = _meaning(endpoint, status, document)
    said = _quoted(endpoint, _message_in(document))
    detail = f"{where}: {said}" if said else where
    found = failure(endpoint, kind, f"{what} ({detail}). {fix}", retryable=retryable)
    delay = delay_in_error(str(document)[:_SEARCHED_CHARS]) if retryable else None
    return replace(found, unexplained=what == _REJECTED, retry_after_s=delay, code=_code_in(document))


def _code_in(document: Any) -> str:
    match document:
        case {"details": {"error_code": str(code)}} | {"code": str(code)}:
            return code
        case {"error": error}:
            return _code_in(error)
    return ""


def _quoted(endpoint: Endpoint, text: str) -> str:
    return " ".join(_redacted(endpoint, text).split())[:_QUOTED_CHARS]


def _misalignment_in(document: Any) -> str:
    """OpenAI explains such a block beside its message."""
    match document:
        case {"misalignment": {"detailed_explanation": str(explanation)}}:
            return explanation
        case {"error": error}:
            return _misalignment_in(error)
    return ""


def _meaning(endpoint: Endpoint, status: int, document: Any) -> tuple[FailureType, str, str, bool]:
    key = endpoint.key_name or "the provider's key"
    if status in (400, 403, 429) and _mentions(_PER_MINUTE, document):
        return "rate_limited", "is rate limited", "Wait, then try again.", True
    if status in (401, 403) and endpoint.token_file:
        return (
            "auth_failed",
            "refused access",
            "Sign in to its cloud again, and check your permissions.",
            False,
        )
    if status in (401, 403) or (status == 400 and _mentions(_BAD_KEY, document)):
        return "auth_failed", "refused access", f"Set {key} to a valid key for this model.", False
    if status == 407:
        return "model_unreachable", "is behind a proxy that refused", "Check the proxy's credentials.", False
    if status == 402 or _mentions(_QUOTA, document):
        return "rate_limited", "has no quota left", f"Check the billing of the account behind {key}.", False
    if status == 429:
        return "rate_limited", "is rate limited", "Wait, then try again.", True
    if status == 413 or _mentions(_OVERFLOW, document):
        fix = "Shorten it, or set HB_CONTEXT_WINDOW to the model's real window."
        return "context_overflow", "cannot take a conversation this long", fix, False
    if status == 404:
        fix = f"Check HB_MODEL and the base URL, {without_credentials(endpoint.base_url)}."
        return "model_not_found", "was not found", fix, False
    if status in (503, 529):
        return "overloaded", "is overloaded", "Try again later, or set HB_FALLBACK_MODEL.", True
    if status >= 500 or status in (408, 409):
        return "model_error", "failed", "Try again.", True
    if endpoint.api == "openai" and _mentions("v1/responses", document):
        return "model_error", "needs the Responses API", f"Use openai-responses/{endpoint.model}.", False
    return "model_error", _REJECTED, "Check the model's name and settings.", False


def _mentions(pattern: str, document: Any) -> bool:
    return re.search(pattern, str(document)[:_SEARCHED_CHARS], re.IGNORECASE) is not None


def _message_in(document: Any) -> str:
    if isinstance(document, list) and document:
        return _message_in(document[0])
    if not isinstance(document, dict):
        return str(document)
    metadata = document.get("metadata")  # where OpenRouter puts the words of the provider behind it
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    inner = upstream or document.get("error") or document.get("message") or document.get("detail")
    return _message_in(inner) if inner else str(document)


def _redacted(endpoint: Endpoint, text: str) -> str:
    proxy = f"://{endpoint.proxy.rpartition('://')[2]}"  # it may be given without a scheme
    passwords = url_passwords(f"{endpoint.base_url} {proxy}")
    tokens = [value for name, value in endpoint.headers if is_secret_name(name)]
    secrets = map(without_auth_scheme, (endpoint.key, *passwords, *map(unquote, passwords), *tokens))
    return redact(text, [secret for secret in secrets if len(secret) >= SHORTEST_SECRET])
