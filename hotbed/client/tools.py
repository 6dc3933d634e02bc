"""Python functions as a session's tools. A request is claimed before it is served, so it runs once."""

import inspect
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Annotated, Any, Generic, NamedTuple, ParamSpec, TypeVar, get_args, get_type_hints, overload

import pydantic
import pydantic_core

from hotbed.client.connection import Document, encoded
from hotbed.client.output_types import faults_in, without_titles
from hotbed.client.pool import ABSENT, ConnectionPool
from hotbed.client.requests import session_path
from hotbed.client.turn import RESUME_LIMIT_S
from hotbed.errors import HotbedError

P = ParamSpec("P")
R = TypeVar("R")
log = logging.getLogger("hotbed")
# Another client has it, or its turn is over. Either way the turn's events tell what came of it.
_NOT_OURS = ("request_not_found", "request_claimed", "session_not_found")
_RETRY_S = 0.05


class ToolRequest(NamedTuple):
    session_id: str
    input_id: str
    request_id: str  # never used twice, so it can be another service's idempotency key
    call_id: str
    tool_name: str
    tool_args: dict[str, Any]


class ToolError(Exception):
    """Raise it in a tool to tell the model that the call failed, and why."""


class Tool(Generic[P, R]):
    """What `@tool` makes of a function, which can still be called as before."""

    def __init__(
        self, function: Callable[P, R], name: str | None, description: str | None, options: Document
    ) -> None:
        update_wrapper(self, function)
        self.function, self.name = function, name or function.__name__
        if inspect.isasyncgenfunction(inspect.unwrap(function)):
            raise TypeError(f"The tool {self.name} must return its result, not yield it.")
        self._wants_request: list[str] = []
        self._arguments = self._arguments_model()
        self.definition: Document = {
            "name": self.name,
            "description": inspect.getdoc(function) or "" if description is None else description,
            "parameters": without_titles(self._arguments.model_json_schema()),
            **options,
        }

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def bound_to(self, request: ToolRequest) -> Callable[[], Any]:
        """The call that the request asks for. Raises ToolError."""
        try:
            parsed = self._arguments.model_validate(request.tool_args)
        except pydantic.ValidationError as error:
            raise ToolError(f"Invalid arguments: {faults_in(error)}. Call the tool again.") from None
        fields = self._arguments.model_fields
        arguments = {str(field.alias): getattr(parsed, key) for key, field in fields.items()}
        arguments |= dict.fromkeys(self._wants_request, request)
        return partial(self.function, **arguments)

    def answer_for(self, returned: object) -> Document:
        """The body of `tool_results`. The call has happened, so a value that JSON cannot hold is no failure."""
        try:
            result = pydantic_core.to_jsonable_python(returned, inf_nan_mode="strings", fallback=str)
        except ValueError:  # bytes that are not text, or a value that holds itself
            if inspect.isgenerator(returned):  # then it is the tool's own error
                raise
            result = str(returned)
        return {"result": result}

    def answer_for_failure(self, error: Exception) -> Document:
        """The model is not told an unforeseen error's text, which may hold the program's secrets."""
        if isinstance(error, ToolError):
            return {"result": str(error), "error": True}
        log.error("The tool %s raised an exception.", self.name, exc_info=error)
        return {
            "result": f"The tool failed with {type(error).__name__}, perhaps part of the way.",
            "error": True,
        }

    def _arguments_model(self) -> type[pydantic.BaseModel]:
        """Its fields go by aliases, since a parameter may have the name of one of a model's own attributes."""
        hints, fields = get_type_hints(self.function, include_extras=True), dict[str, Any]()
        for number, (name, parameter) in enumerate(inspect.signature(self.function).parameters.items()):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(
                    f"The tool {self.name} cannot take `{parameter}`: its arguments come by name."
                )
            if name not in hints:
                raise TypeError(f"The parameter {name!r} of the tool {self.name} needs a type hint.")
            if _is_request(hints[name]):
                self._wants_request.append(name)
            else:
                fields[f"field_{number}"] = _field(parameter, hints[name])
        return pydantic.create_model(self.name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)


def _is_request(hint: Any) -> bool:
    """Also if it is optional or annotated, or the model could say whose session a call serves."""
    return hint is ToolRequest or any(map(_is_request, get_args(hint)))


def _field(parameter: inspect.Parameter, hint: Any) -> tuple[Any, Any]:
    """Text in `Annotated[int, "The order's number"]` describes the parameter."""
    texts = [each for each in getattr(hint, "__metadata__", ()) if isinstance(each, str)]
    options: dict[str, Any] = {"description": texts[0]} if texts else {}
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, pydantic.Field(alias=parameter.name, **options)], default


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    confirm: bool = False,
    timeout_ms: int | None = None,
) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    confirm: bool = False,
    timeout_ms: int | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    confirm: bool = False,
    timeout_ms: int | None = None,
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Make a tool of a function, sync or async. Its docstring and its type hints tell the model how to call it.

    A parameter of the type `ToolRequest` is hidden from the model, and says which session and call it serves.
    """
    options: Document = {"read_only": read_only, "confirm": confirm}
    if timeout_ms is not None:
        options["timeout_ms"] = timeout_ms

    def decorate(function: Callable[P, R]) -> Tool[P, R]:
        return Tool(function, name, description, options)

    return decorate if function is None else decorate(function)


class ToolRunner:
    def __init__(self, pool: ConnectionPool, tools: Sequence[Tool[..., Any]]) -> None:
        if plain := [each for each in tools if not isinstance(each, Tool)]:
            raise TypeError(f"{plain[0]!r} is not a tool. Decorate the function with @hotbed.tool.")
        self._pool, self._tools = pool, {tool.name: tool for tool in tools}
        self.definitions = [tool.definition for tool in tools]

    async def start(self, session_id: str, input_id: str, payload: Document) -> None:
        """On an event loop it returns at once. A request for a tool that is not here is left to other clients."""
        if tool := self._tools.get(payload["tool_name"]):
            request = ToolRequest(session_id, input_id, *(payload[name] for name in ToolRequest._fields[2:]))
            await self._pool.waiting.start(self._serve(tool, request))

    async def _serve(self, tool: Tool[..., Any], request: ToolRequest) -> None:
        path = session_path(request.session_id)
        if not await self._post(f"{path}/tool_requests/{request.request_id}/claim"):
            return
        try:
            returned = await self._pool.waiting.call(tool.bound_to(request))
            answer = tool.answer_for(returned)
        except Exception as error:
            answer = tool.answer_for_failure(error)
        target = f"{path}/tool_results/{request.request_id}"
        try:
            await self._post(target, answer)
        except HotbedError as error:  # such as for its size
            await self._post(target, {"error": f"The tool ran, but its result was refused: {error.message}"})

    async def _post(self, target: str, body: Document | None = None) -> bool:
        """Whether the daemon took it. It takes a claim or a result only once, so sending one again is safe."""
        deadline = time.monotonic() + RESUME_LIMIT_S
        while time.monotonic() < deadline:
            try:
                await self._pool.call("POST", target, encoded(body), start=False)
                return True
            except (HotbedError, ConnectionError) as error:
                if isinstance(error, HotbedError) and error.type in _NOT_OURS:
                    return False
                if isinstance(error, HotbedError) and error.type not in ABSENT:
                    raise
            await self._pool.waiting.sleep(_RETRY_S)
        return False
