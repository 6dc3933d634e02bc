"""One conversation, and what its turns bring along."""

import json
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack

from hotbed.client.connection import Document, encoded, request
from hotbed.client.pool import ConnectionPool
from hotbed.client.requests import caller, caller_without_env, query, session_path
from hotbed.client.turn import (
    STREAM,
    AsyncTurn,
    Decision,
    OnPermission,
    Remember,
    bring_credentials,
    send_answer,
)
from hotbed.errors import HotbedError

if TYPE_CHECKING:
    from hotbed.client.tools import Tool, ToolRunner

T = TypeVar("T")
OutputSchema = Mapping[str, object] | type[Any]  # a JSON Schema, or a type that pydantic can make one from
_PAGE = 500


class Options(TypedDict, total=False):
    """They apply to the turns sent through this object. Only a new session's mode is stored, as its limit."""

    model: str | None
    permission_mode: Literal["read-only", "ask", "workspace", "full"] | None
    approvals: Literal["connected", "wait"] | None  # `wait`: requests wait for a person, connected or not
    settings: Mapping[str, object]  # any per-turn setting, by its key in config.toml
    mcp_servers: Mapping[str, Mapping[str, object]]  # shaped like `mcpServers` in mcp.json
    ceiling: Mapping[str, object] | None  # the most that its turns may do, as for a token
    on_permission: OnPermission | None
    can_answer: bool  # for a caller that answers `permission_request` events itself


class StoredOptions(TypedDict, total=False):
    """These are stored with the session, for every client. Each replaces what it had."""

    agent: str | Mapping[str, object] | None  # a name or a definition; None is the built-in one
    tools: Sequence["Tool[..., Any]"]  # this object runs them while one of its turns is read
    metadata: Mapping[str, object]


class SessionOptions(Options, StoredOptions, total=False):
    pass


class AsyncSession:
    def __init__(
        self, pool: ConnectionPool, session_id: str, env: Mapping[str, str], options: Options
    ) -> None:
        self.id = session_id
        self.created = False  # by this object, and not earlier
        self._pool, self._env = pool, dict(env)
        self._options: Options = {}
        self._tools: ToolRunner | None = None
        given: dict[str, Any] = dict(options)
        stored = {name: given.pop(name) for name in StoredOptions.__optional_keys__ if name in given}
        self._unstored, self._tools = self._fields_of(stored)
        self.configure(**given)

    def configure(self, **options: Unpack[Options]) -> None:
        """Change those options for the turns that follow."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"A session has no option {min(unknown)!r}. Settings go in `settings`.")
        self._options = options = self._options | options
        named = {
            name: options.get(name) for name in ("model", "permission_mode", "approvals") if options.get(name)
        }
        bringing = caller if self._pool.brings_env else caller_without_env
        fields = bringing({**options.get("settings", {}), **named}, self._env)
        if servers := options.get("mcp_servers"):
            fields["mcp_servers"] = servers
        if ceiling := options.get("ceiling"):
            fields["ceiling"] = ceiling
        self._keys: Document = {name: fields[name] for name in ("env", "mcp_servers") if name in fields}
        self._caller = encoded(fields)[1:]  # once, since an environment is most of a request
        self._can_answer = options.get("can_answer", options.get("on_permission") is not None)

    async def send(
        self,
        text: str,
        *,
        images: Sequence[bytes] = (),
        aside: bool = False,
        plan: bool | None = None,
        idempotency_key: str | None = None,
        output_schema: OutputSchema | None = None,
    ) -> AsyncTurn:
        """Start a turn, or queue it. An `aside` is read-only, starts at once and stays out of the history.

        `plan` enters plan mode or leaves it.
        """
        fields = _prompt(text, images, plan) | {
            "can_answer": self._can_answer,
            "idempotency_key": idempotency_key,
        }
        if aside:
            fields["aside"] = True
        typed, as_output = _output_fields(output_schema)
        turn = await self._submit("turns", fields | typed)
        turn._as_output = as_output
        return turn

    async def submit(
        self,
        text: str,
        *,
        images: Sequence[bytes] = (),
        plan: bool | None = None,
        idempotency_key: str | None = None,
        output_schema: OutputSchema | None = None,
    ) -> str:
        """Start a turn, or queue it, without following it. Returns its input_id once the prompt is on disk."""
        fields = _prompt(text, images, plan) | _output_fields(output_schema)[0]
        body = self._body(fields | {"can_answer": False, "idempotency_key": idempotency_key or _new_key()})
        connection = await self._pool.open(
            request("POST", session_path(self.id, "turns"), body), repeatable=True
        )
        input_id = str(json.loads(await connection.read_rest())["input_id"])
        is_left_over = connection.is_stopping
        self._pool.keep(connection)
        if is_left_over and await self._pool.start_daemon():
            await bring_credentials(self._pool, self.id, input_id, self._keys, start=True)
        return input_id

    async def answer(
        self, request_id: str, *, allow: bool, remember: Remember | None = None, message: str | None = None
    ) -> None:
        """Settle a request of any of its turns. Raises HotbedError if no such request waits."""
        decision = Decision(allow, remember, message)
        await send_answer(self._pool, self.id, request_id, decision, self._keys, start=True)

    async def ask(self, text: str, answer_type: type[T], *, images: Sequence[bytes] = ()) -> T:
        """Run a turn, and return its answer as an instance of that type. Raises HotbedError without one."""
        answer: T = await (await self.send(text, images=images, output_schema=answer_type)).output()
        return answer

    async def tool_requests(self) -> list[Document]:
        """The calls to its caller's tools that wait for a result. `attach` runs those that are unclaimed."""
        return list((await self._pool.call("GET", session_path(self.id, "tool_requests")))["tool_requests"])

    async def steer(
        self, text: str, *, images: Sequence[bytes] = (), idempotency_key: str | None = None
    ) -> AsyncTurn:
        """Offer the text to the running turn. If that takes it, the turn returned here ends with
        `steered_into` and no output. Otherwise it runs next, unless the running turn is cancelled."""
        fields = _prompt(text, images) | {"can_answer": self._can_answer, "idempotency_key": idempotency_key}
        try:
            return await self._submit("steer", fields)
        except HotbedError as error:
            if error.type != "no_running_turn":
                raise
        return await self._submit("turns", fields)  # with the same key, should an earlier try have arrived

    async def accept_plan(self, remarks: str = "") -> AsyncTurn:
        """Leave plan mode, and start the turn that carries out the plan."""
        return await self.send(acceptance(remarks), plan=False)

    async def compact(self, instructions: str = "") -> AsyncTurn:
        """Shorten the context now, as a turn with no prompt. `instructions` guide the summary."""
        return await self._submit("compact", {"instructions": instructions} if instructions else {})

    async def commands(self) -> list[Document]:
        """What a prompt can start with `/NAME`: skills and saved prompts."""
        target = session_path(self.id, "commands")
        return list((await self._pool.call("POST", target, b"{" + self._caller, repeatable=True))["commands"])

    async def todos(self) -> list[Document]:
        """The agent's to-do list."""
        return list((await self._pool.call("GET", session_path(self.id, "todos")))["todos"])

    async def attach(self, input_id: str) -> AsyncTurn:
        """Follow a turn from its first event, whether it is waiting, running or over."""
        return await self._turn()._begin(input_id=input_id)

    async def prewarm(self, *, autostart: bool = True) -> str | None:
        """Hint that a turn is coming. Returns its model, unless another harness picks that.

        Repeat it every few seconds while the prompt is being written, to keep an early upload open.
        """
        primed = await self._pool.call(
            "POST", session_path(self.id, "prewarm"), b"{" + self._caller, start=autostart
        )
        return primed.get("model")

    async def effective_settings(self) -> Document:
        """The mode, the model and the rest that its next turn would get."""
        return await self._effective_settings(session_id=self.id)

    async def keep(
        self,
        *,
        model: str | None = None,
        max_permission_mode: str | None = None,
        plan: bool | None = None,
        **configuration: Unpack[StoredOptions],
    ) -> Document:
        """Store these for every client's later turns. The limit never widens. Returns what `info` would."""
        stored, tools = self._fields_of(configuration)
        change = {"model": model, "max_permission_mode": max_permission_mode, "plan": plan, **stored}
        info = await self._pool.call("PATCH", session_path(self.id), encoded(change), repeatable=True)
        self._tools = tools
        return info

    async def resources(self) -> list[Document]:
        """Those of its MCP servers. A prompt that holds one's `mention` has it attached."""
        listed = await self._pool.call(
            "POST", session_path(self.id, "resources"), b"{" + self._caller, repeatable=True
        )
        return list(listed["resources"])

    async def rename(self, title: str) -> Document:
        """Returns what `info` would."""
        return await self._pool.call(
            "PATCH", session_path(self.id), encoded({"title": title}), repeatable=True
        )

    async def fork(self, *, before: str | None = None) -> "AsyncSession":
        """A copy with the same options. `before` is the id of the first turn to leave out."""
        copy = await self._pool.call("POST", session_path(self.id, "fork"), encoded({"before": before}))
        fork = AsyncSession(self._pool, copy["session_id"], self._env, self._options)
        fork._tools = self._tools
        return fork

    async def diff(self, input_id: str | None = None) -> Document:
        """What that turn, or else the latest, did to files."""
        return await self._pool.call("GET", session_path(self.id, "diff") + query(input_id=input_id))

    async def prompts(self) -> list[Document]:
        """Those that `rewind` can go back to, oldest first."""
        return list((await self._pool.call("GET", session_path(self.id, "prompts")))["prompts"])

    async def rewind(
        self, before: str | None = None, *, files: bool = True, conversation: bool = True, force: bool = False
    ) -> Document:
        """Take back that turn and the later ones, or else the latest. The reply names any `conflicts`."""
        body = encoded({"before": before, "files": files, "conversation": conversation, "force": force})
        return await self._pool.call("POST", session_path(self.id, "rewind"), body)

    async def undo(self) -> Document:
        return await self.rewind()

    async def redo(self, *, force: bool = False) -> Document:
        """Put back what the last rewind took."""
        return await self._pool.call(
            "POST", session_path(self.id, "rewind"), encoded({"redo": True, "force": force})
        )

    async def jobs(self, *, autostart: bool = True) -> list[Document]:
        """Its background jobs: those that run, and those that have ended lately."""
        return list((await self._pool.call("GET", session_path(self.id, "jobs"), start=autostart))["jobs"])

    async def job_output(self, job_id: int) -> Document:
        return await self._pool.call("GET", f"{session_path(self.id, 'jobs')}/{job_id:d}/output")

    async def stop_job(self, job_id: int) -> Document:
        """Returns once all of its processes have ended."""
        return await self._pool.call(
            "POST", f"{session_path(self.id, 'jobs')}/{job_id:d}/stop", repeatable=True
        )

    async def move(self, workspace: str | os.PathLike[str]) -> Document:
        """Follow the workspace to where it is now. Returns what `info` would."""
        change = encoded({"workspace": self._pool.folder(workspace)})
        return await self._pool.call("PATCH", session_path(self.id), change, repeatable=True)

    async def merge_worktree(self) -> Document:
        """Commit its work, merge that into the checkout that it came from, and go on there."""
        return await self._pool.call("POST", session_path(self.id, "worktree") + "/merge")

    async def discard_worktree(self) -> Document:
        return await self._pool.call("DELETE", session_path(self.id, "worktree"))

    async def info(self) -> Document:
        return await self._pool.call("GET", session_path(self.id))

    async def history(self, *, last: int | None = None) -> AsyncIterator[Document]:
        """The conversation's records, oldest first: all of them, or the `last` few (up to 1,000)."""
        paging = query(limit=_PAGE) if last is None else query(limit=last, before=2**53)
        while True:
            page = await self._pool.call("GET", session_path(self.id, "history") + paging)
            for record in page["records"]:
                yield record
            if last is not None or page["next"] is None:
                return
            paging = query(limit=_PAGE, after=page["next"])

    async def remove(self) -> None:
        await self._pool.call("DELETE", session_path(self.id))

    async def remove_if_unused(self) -> None:
        """Take back a session that this object created and that has no turn or title. It starts no daemon."""
        if self.created:
            target = session_path(self.id)
            info = await self._pool.call("GET", target, start=False)
            if not (info["turns"] or info["active_turns"] or info["title"]):
                await self._pool.call("DELETE", target, start=False)

    async def _create(self, workspace: str, *, worktree: bool) -> None:
        fields: Document = {"workspace": workspace, "session_id": self.id or None, **self._unstored}
        if worktree:  # with an id, so that a repeat makes no second one
            self.id = self.id or os.urandom(8).hex()
            fields |= {"session_id": self.id, "worktree": True}
        body = self._body(fields)
        try:  # at worst, a repeat leaves an empty session behind
            self.id = (await self._pool.call("POST", "/v1/sessions", body, repeatable=True))["session_id"]
            self.created = True
        except HotbedError as error:
            if error.type != "session_exists":
                raise
            await self._store_configuration()

    async def _store_configuration(self) -> None:
        """For a session that was there already."""
        if self._unstored:
            await self._pool.call("PATCH", session_path(self.id), encoded(self._unstored), repeatable=True)

    def _fields_of(self, configuration: Mapping[str, Any]) -> "tuple[Document, ToolRunner | None]":
        """As the API takes it, with what runs its tools."""
        fields = dict(configuration)
        if "tools" not in fields:
            return fields, self._tools
        from hotbed.client.tools import ToolRunner

        runner = ToolRunner(self._pool, fields.pop("tools"))
        return fields | {"caller_tools": runner.definitions}, runner

    async def _effective_settings(self, **place: str) -> Document:
        return await self._pool.call("POST", "/v1/settings", self._body(dict(place)), repeatable=True)

    async def _submit(self, route: str, fields: Document) -> AsyncTurn:
        fields["idempotency_key"] = fields.get("idempotency_key") or _new_key()
        return await self._turn()._begin(
            request("POST", session_path(self.id, route), self._body(fields), STREAM)
        )

    def _turn(self) -> AsyncTurn:
        return AsyncTurn(
            self._pool,
            self.id,
            self._options.get("on_permission"),
            can_answer=self._can_answer,
            keys=self._keys,
            tools=self._tools,
        )

    def _body(self, fields: Document) -> bytes:
        return b"%b,%b" % (json.dumps(fields)[:-1].encode(), self._caller)


def _prompt(text: str, images: Sequence[bytes], plan: bool | None = None) -> Document:
    fields: Document = {"text": text} if plan is None else {"text": text, "plan": plan}
    if not images:
        return fields
    from hotbed.client.attachments import attached

    return fields | {"images": attached(list(images))}


def acceptance(remarks: str = "") -> str:
    """The prompt of the turn that leaves plan mode."""
    return f"I accept the plan. Carry it out. {remarks}".strip()


def _output_fields(schema: OutputSchema | None) -> tuple[Document, Callable[[object], Any] | None]:
    """With what makes an instance of the answer."""
    if schema is None:
        return {}, None
    if isinstance(schema, Mapping):
        return {"output_schema": schema}, None
    from hotbed.client.output_types import OutputType

    output_type = OutputType(schema)
    return {"output_schema": output_type.schema}, output_type.instance_of


def _new_key() -> str:
    """It sorts after earlier ones, which the daemon can tell without a query."""
    return (time.time_ns().to_bytes(8) + os.urandom(12)).hex()


async def settings_within(session: AsyncSession, settings: Mapping[str, object]) -> dict[str, object]:
    """Those settings for an earlier session. Their mode may narrow the session, and never widens it."""
    if not (mode := settings.get("permission_mode")):
        return dict(settings)
    info = await session.keep(max_permission_mode=str(mode))
    return {**settings, "permission_mode": info["max_permission_mode"]}
