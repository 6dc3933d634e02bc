"""What a request under a token's ceiling may set. A field or a setting that is not listed here is refused."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from hotbed.errors import HotbedError
from hotbed.policy.ceiling import includes, require_workspace
from hotbed.policy.project import project_of
from hotbed.protocol import api
from hotbed.protocol.checkpoints import RewindSession
from hotbed.protocol.effective_settings import ShowSettings
from hotbed.protocol.models import ListModels
from hotbed.protocol.schedules import ChangeSchedule, NewSchedule
from hotbed.settings import parsing
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import PermissionMode, narrowed

_CONFIGURATION = (
    "agent",
    "caller_tools",
    "metadata",
)  # an agent's mode is held to the ceiling like any other
# Not `env`, `mcp_servers` or `harness`: each of them can start a program or name a server.
_FIELDS: Mapping[type[Struct], set[str]] = {
    api.Caller: {"settings"},
    api.NewSession: {
        "settings",
        "workspace",
        "session_id",
        "model",
        "permission_mode",
        "worktree",
        *_CONFIGURATION,
    },
    api.ChangeSession: {
        "model",
        "max_permission_mode",
        "workspace",
        "seen",
        "plan",
        "title",
        *_CONFIGURATION,
    },
    api.ToolAnswer: {"result", "error"},
    api.NewTurn: {
        *("settings", "text", "images", "model", "permission_mode", "approvals"),
        *("idempotency_key", "can_answer", "aside", "output_schema", "plan"),
    },
    api.Compact: {"settings", "instructions", "idempotency_key"},
    api.CancelTurn: {"input_id"},
    api.Decision: {"allow", "remember", "message"},
    api.ForkSession: {"session_id", "before"},
    NewSchedule: {
        *("name", "cron", "time_zone", "text", "workspace", "worktree"),
        *("settings", "agent", "metadata", "output_schema"),
    },
    ChangeSchedule: {"paused"},
    ListModels: {"settings", "workspace"},
    ShowSettings: {"settings", "workspace", "session_id", "agent"},
    RewindSession: {"before", "files", "conversation", "force", "redo"},
}
# The policy denies whatever `network_allow` names beyond the ceiling's hosts.
_SETTINGS = {
    *(
        "model",
        "fast_model",
        "fallback_model",
        "thinking",
        "cache_ttl",
        "context_window",
        "max_output_tokens",
    ),
    *("max_retries", "max_steps", "max_turn_tokens", "max_turn_ms", "max_cost_usd"),
    *("permission_mode", "plan", "ask_user", "approvals", "network_allow"),
}


_fields_of = functools.cache(msgspec.structs.fields)


def hold_request(ceiling: Ceiling, body: Struct) -> None:
    """Refuses what asks for more than the ceiling, and puts a turn under it. Raises HotbedError."""
    given = _given(body)
    if refused := given.keys() - _FIELDS.get(type(body), set()):
        raise _forbidden(f"set `{min(refused)}`")
    settings = parsing.from_keys(given.get("settings", {}), "the request")
    if refused := settings.keys() - _SETTINGS:
        raise _forbidden(f"change the setting `{min(refused)}`")
    modes = given.get("permission_mode"), settings.get("permission_mode")
    for mode in filter(None, (*modes, getattr(given.get("agent"), "permission_mode", None))):
        require_mode(ceiling, mode)
    if "workspace" in given:
        _require_folder(ceiling, given["workspace"], with_worktree="worktree" in given)
    if given.get("remember", "session") != "session":
        raise _forbidden("have an answer remembered beyond its session")
    if isinstance(body, RewindSession) and body.files:
        require_changes(ceiling)
    if isinstance(body, api.Caller):
        body.ceiling = ceiling


def require_mode(ceiling: Ceiling, mode: PermissionMode) -> None:
    if narrowed(mode, ceiling.mode) != mode:
        raise _forbidden(f"use `{mode}` mode, since its ceiling is `{ceiling.mode}`")


def require_changes(ceiling: Ceiling) -> None:
    if ceiling.mode == "read-only":
        raise _forbidden("change files, since its ceiling is `read-only`")


def require_repository(ceiling: Ceiling, workspace: str) -> None:
    """Making, merging or removing a worktree changes the whole repository."""
    require_changes(ceiling)
    if not includes(ceiling, project_of(workspace).root):
        raise _forbidden("use a worktree of a repository that is not wholly within its folders")


def _require_folder(ceiling: Ceiling, path: str, *, with_worktree: bool) -> None:
    """Before anything says whether it exists."""
    if not os.path.isabs(path) or "\0" in path:
        return  # which the route explains
    if not includes(ceiling, workspace := os.path.realpath(path)):
        raise _forbidden(f"work outside {', '.join(ceiling.folders)}")
    require_workspace(ceiling, workspace)
    if with_worktree:
        require_repository(ceiling, workspace)


def _given(body: Struct) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    given = {}
    for field in _fields_of(type(body)):
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if (value := getattr(body, field.name)) != default:
            given[field.name] = value
    return given


def _forbidden(what: str) -> HotbedError:
    return HotbedError("forbidden", f"This token may not {what}.")
