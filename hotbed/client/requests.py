"""The parts of a request to the daemon's API: its path, its query, and what the caller brings."""

import functools
import json
import os
from collections.abc import Mapping

from hotbed.client.connection import Document

_PLAIN = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-")


def _quoted(text: object) -> str:
    return "".join(chr(b) if b in _PLAIN else f"%{b:02X}" for b in str(text).encode(errors="surrogateescape"))


@functools.lru_cache(64)
def session_path(session_id: str, *rest: str) -> str:
    return "/".join(["/v1/sessions", *map(_quoted, (session_id, *rest))])


def token_path(name: str) -> str:
    return f"/v1/tokens/{_quoted(name)}"


def schedule_path(name: str, *rest: str) -> str:
    return "/".join(["/v1/schedules", _quoted(name), *rest])


def webhook_path(name: str, *rest: str) -> str:
    return "/".join(["/v1/webhooks", _quoted(name), *rest])


def query(**values: object) -> str:
    return "?" + "&".join(
        f"{_quoted(name)}={_quoted(value)}" for name, value in values.items() if value is not None
    )


def caller_without_env(settings: Mapping[str, object], env: Mapping[str, str]) -> Document:
    """For a daemon that has keys of its own. Of all the variables, only those that are a turn's settings go."""
    from hotbed.settings.parsing import TURN, variable

    chosen = {name: env[variable(name)] for name in TURN if env.get(variable(name), "").strip()}
    return {"settings": chosen | caller(settings, {})["settings"]}


def session_filters(agent: str | None, metadata: Mapping[str, object]) -> dict[str, object]:
    """For `query`. A value that is not text goes as JSON writes it."""
    written = {key: value if isinstance(value, str) else json.dumps(value) for key, value in metadata.items()}
    return {"agent": agent, **{f"metadata.{key}": value for key, value in written.items()}}


def caller(settings: Mapping[str, object], env: Mapping[str, str] = os.environ) -> Document:
    """What makes the daemon run a turn as this process would."""
    return {"env": dict(env), "settings": {k: v for k, v in settings.items() if v is not None}}
