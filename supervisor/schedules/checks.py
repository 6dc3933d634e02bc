"""From a request to a schedule's definition, with what would keep its runs from working."""

import operator

import msgspec

from hotbed.errors import HotbedError
from hotbed.protocol import api
from hotbed.protocol.events import now
from hotbed.protocol.schedules import NewSchedule
from hotbed.settings import parsing
from hotbed.settings.harnesses import BUILT_IN
from hotbed.settings.profile import Endpoint
from hotbed.settings.providers import shown_address
from hotbed.settings.secrets import secret_address_digests
from supervisor.profiles.agents import check_configuration, require_built_in
from supervisor.profiles.ceilings import require_usable
from supervisor.schedules.cron import Cron
from supervisor.schedules.runs import KEY_ADVICE, SessionRuns, explained, metadata_of
from supervisor.sessions.configuration import configuration_records
from supervisor.sessions.repository import new_id
from supervisor.state import DaemonState
from supervisor.store.schedule_table import Definition
from supervisor.turns.intake import check_schema

_identity = operator.attrgetter("label", "base_url", "key")
_DEFINITION_LIMIT = 256 << 10
_KEY_WILL_GO = (
    "Only the daemon that runs now has the model's key or address, from the shell that started it. "
    f"Once it stops, runs may fail. {KEY_ADVICE}"
)


def definition_of(daemon: DaemonState, body: NewSchedule, workspace: str, token: str | None) -> Definition:
    """Raises HotbedError."""
    Cron(body.cron, body.time_zone)
    if not body.text.strip():
        raise HotbedError("bad_request", "`text` is empty.")
    if body.mcp_servers:
        problem = "A schedule stores no `mcp_servers`, which may hold keys. Add them with `hotbed mcp add`."
        raise HotbedError("bad_request", problem)
    if body.output_schema is not None:
        check_schema(body.output_schema)
    workspaces = daemon.profiles.workspaces
    definition = Definition(
        body.name or new_id()[:8],
        " ".join(body.cron.split()),
        body.time_zone,
        body.text,
        workspace,
        now(),
        worktree=body.worktree,
        agent=body.agent,
        metadata=body.metadata,
        settings={"approvals": "wait"} | parsing.from_keys(body.settings, "the request"),
        output_schema=body.output_schema,
        env=workspaces.lasting_variables(workspace, body.env) if body.env else None,
        ceiling=body.ceiling,
        token=token,
        address_digests=secret_address_digests(body.env or {}, workspaces.files(workspace).config),
    )
    if len(msgspec.json.encode(definition)) > _DEFINITION_LIMIT:
        raise HotbedError(
            "too_large", f"A schedule is limited to {_DEFINITION_LIMIT} bytes, with its prompt."
        )
    configuration_records(api.ChangeSession(metadata=metadata_of(definition)))  # which checks its size
    return definition


async def check_run(daemon: DaemonState, definition: Definition, env: dict[str, str] | None) -> list[str]:
    """Raises HotbedError if a run could not start now. Returns warnings. `env` is the caller's whole one."""
    profiles, workspace, agent = daemon.profiles, definition.workspace, definition.agent
    if definition.ceiling:
        require_usable(definition.ceiling, workspace)
    if agent:
        check_configuration(agent, ())
        profiles.workspaces.agents_in(workspace, definition.ceiling).check(agent)
    if definition.worktree:
        await daemon.worktrees.worktrees.origin_of(workspace)
    caller = SessionRuns(daemon).caller_of(definition)
    try:
        profile = await profiles.workspaces.without_session(workspace, caller, agent)
    except HotbedError as error:
        raise explained(error) from None
    if agent and profile.settings.harness != BUILT_IN:
        require_built_in(profile.settings.harness)
    if profile.model is None:
        return []

    async def model_with(variables: dict[str, str] | None) -> Endpoint | None:
        try:
            other = msgspec.structs.replace(caller, env=variables)
            return (await profiles.workspaces.without_session(workspace, other, agent)).model
        except HotbedError:
            return None

    warnings = []
    # With a PATH, a daemon that a client started adds nothing but the keys file.
    if not _is_same(profile.model, await model_with({"PATH": ""} | (definition.env or {}))):
        warnings.append(_KEY_WILL_GO)
    if env and (own := await model_with(env)) and not _is_same(profile.model, own):
        warnings.append(
            f"Runs will use {profile.model.label} at {shown_address(profile.model)} with the daemon's key, "
            f"and not {own.label} at {shown_address(own)} with yours. {KEY_ADVICE}"
        )
    return warnings


def _is_same(model: Endpoint, other: Endpoint | None) -> bool:
    return other is not None and _identity(model) == _identity(other)
