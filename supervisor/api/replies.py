"""Reading JSON bodies, and writing JSON replies and errors."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
import structlog
from aiohttp import web

from hotbed.content.text import load_foreign_json
from hotbed.errors import HotbedError
from hotbed.processes.descriptors import out_of_descriptors
from hotbed.processes.programs import build_id
from hotbed.protocol.api import BODY_LIMIT, SESSION_ID_RULE
from hotbed.protocol.replies import ErrorDetail, ErrorReply
from supervisor.access.allowed import hold_request
from supervisor.api.grant import grant_of
from supervisor.store.errors import is_out_of_space, storage_failure

log = structlog.get_logger()
Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
B = TypeVar("B", bound=msgspec.Struct)
_MEMBER = re.compile(r"(?P<object>\w+)(?:\[(?P<bracketed>.+)\]|\.(?P<dotted>.+))", re.DOTALL)  # in a query

_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "session_not_found": 404,
    "turn_not_found": 404,
    "request_not_found": 404,
    "rule_not_found": 404,
    "job_not_found": 404,
    "token_not_found": 404,
    "token_exists": 409,
    "schedule_not_found": 404,
    "schedule_exists": 409,
    "schedule_busy": 409,
    "webhook_not_found": 404,
    "webhook_exists": 409,
    "session_exists": 409,
    "session_busy": 409,
    "request_claimed": 409,
    "session_damaged": 409,
    "newer_format": 409,
    "no_running_turn": 409,
    "nothing_to_undo": 409,
    "nothing_to_redo": 409,
    "credentials_lost": 409,
    "worktree_not_found": 404,
    "unmerged_work": 409,
    "merge_conflict": 409,
    "git_failed": 409,
    "restart_refused": 409,
    "position_expired": 410,
    "too_large": 413,
    "queue_full": 429,
    "internal_error": 500,
    "not_ready": 503,
    "shutting_down": 503,
    "out_of_descriptors": 503,
    "storage_failed": 507,
}


def reply(document: object, status: int = 200) -> web.Response:
    headers = {"Content-Type": "application/json", "Hotbed-Build": build_id()}
    return web.Response(body=msgspec.json.encode(document), status=status, headers=headers)


def error_reply(error: HotbedError, status: int = 0) -> web.Response:
    response = reply(
        ErrorReply(ErrorDetail(error.type, error.message)), status or _STATUS.get(error.type, 400)
    )
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if response.status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def explain(request: web.BaseRequest, error: Exception) -> web.Response:
    error = out_of_descriptors(error) or error
    if isinstance(error, HotbedError):
        return error_reply(error)
    if isinstance(error, sqlite3.OperationalError) or is_out_of_space(error):
        return error_reply(storage_failure(error, ""))
    if isinstance(error, web.HTTPException):
        kind = error.reason.lower().replace(" ", "_")
        response = error_reply(
            HotbedError(kind, f"{error.reason}: {request.method} {request.raw_path}"), error.status
        )
        if allowed := error.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response
    log.exception("request_crashed", path=request.raw_path)
    return error_reply(HotbedError("internal_error", f"The daemon failed with {error!r}. See `hotbed logs`."))


async def read_body(request: web.Request, declared: type[B]) -> B:
    body = _decoded(await _read_content(request), declared)
    if ceiling := grant_of(request).ceiling:
        hold_request(ceiling, body)
    return body


async def _read_content(request: web.Request) -> bytes:
    too_large = (request.content_length or 0) > BODY_LIMIT
    try:
        body = b"" if too_large else await request.read()
    except web.HTTPRequestEntityTooLarge:
        too_large = True
    except web.RequestPayloadError:
        raise HotbedError("bad_request", "The body is not encoded as its headers say.") from None
    if too_large or len(body) > BODY_LIMIT:
        raise HotbedError("too_large", f"The request is over the limit of {BODY_LIMIT} bytes.")
    return body


def _decoded(body: bytes, declared: type[B]) -> B:
    try:
        return msgspec.json.decode(body, type=declared)
    except (ValueError, RecursionError):
        return _decoded_leniently(body, declared)


def _decoded_leniently(body: bytes, declared: type[B]) -> B:
    """The slower way, which mends text or says what is wrong."""
    try:
        return msgspec.convert(load_foreign_json(body or b"{}"), declared)
    except msgspec.ValidationError as error:
        problem = SESSION_ID_RULE if str(error).endswith("`$.session_id`") else error
        raise HotbedError("bad_request", f"The request is not valid: {problem}.") from None
    except ValueError as error:
        raise HotbedError("bad_request", f"The request is not JSON: {error}.") from None


def read_query(request: web.Request, declared: type[B]) -> B:
    fields: dict[str, object] = {}
    objects: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, value in request.query.items():
        if member := _MEMBER.fullmatch(name):
            objects[member["object"]][member["bracketed"] or member["dotted"]] = value
        else:
            fields.setdefault(name, value)
    try:
        return msgspec.convert({**objects, **fields}, declared, strict=False)
    except msgspec.ValidationError as error:
        raise HotbedError("bad_request", f"The query is not valid: {error}.") from None
