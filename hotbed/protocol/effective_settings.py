"""The request and the reply of `POST /v1/settings`."""

from msgspec import Struct

from hotbed.protocol.api import Caller, SessionId
from hotbed.protocol.replies import ErrorDetail
from hotbed.settings.declared import PermissionMode, ThinkingLevel


class ShowSettings(Caller, kw_only=True):
    """For that session, or else for a new one in that workspace."""

    session_id: SessionId | None = None
    workspace: str | None = None
    agent: str | None = None  # for the new session, by name


class EffectiveSettings(Struct):
    """What this caller's next turn would get. `problem` says why it would have no model or no key.

    `model` and `context_window` are null with another harness, and where they are not known.
    """

    permission_mode: PermissionMode
    thinking: ThinkingLevel
    harness: str
    model: str | None
    context_window: int | None = None
    plan: bool = False
    problem: ErrorDetail | None = None
