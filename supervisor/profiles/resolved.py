"""A profile with all that goes with it, kept for as long as what it was made from holds."""

import hashlib

from msgspec import Struct, structs

from hotbed.protocol.api import Caller
from hotbed.protocol.records import SessionSettings
from hotbed.settings.declared import TurnSettings
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.profile import Profile
from hotbed.settings.sources import Source
from supervisor.mcp.config import REQUEST
from supervisor.model_servers.windows import Served
from supervisor.profiles.models import Models
from supervisor.store.rows import SessionRow


class Resolved(Struct):
    profile: Profile
    tool_env: dict[str, str]
    warnings: list[str]
    # What it was made from.
    settings: dict[str, object]
    env: dict[str, str] | None
    mcp_servers: dict[str, dict[str, object]]
    inputs: FileFingerprints
    revision: int  # that of `Profiles` at the time
    after_restart: bool  # so `env` is only what was stored
    storable_env: dict[str, str] | None  # the part of `env` that is sure to hold no secret
    address_digests: dict[str, str]  # of every provider's address, the caller's or the daemon's
    models: Models
    sources: tuple[Source, ...] = ()
    served: dict[str, Served] = {}  # the models as their servers have them, and as `profile` holds them
    kept: SessionSettings | None = None  # the session's own, at the time
    configured: tuple[str | None, str | None] = (None, None)  # likewise its agent and tools, as JSON
    arm: str = ""
    arms: "tuple[Resolved, ...]" = ()  # under HB_AB, itself as each arm would have it
    # The variables that differ from those that its turn was sent with.
    changed_addresses: tuple[str, ...] = ()

    @property
    def provisional(self) -> bool:
        """The main model's window is not known for sure until Ollama has loaded it."""
        return "model" in self.served and self.served["model"].provisional

    def holds_for(self, caller: Caller, revision: int, row: SessionRow) -> bool:
        asked = caller.settings, caller.env, caller.mcp_servers, revision, row.settings
        made_from = self.settings, self.env, self.mcp_servers, self.revision, self.kept
        is_same_agent = self.configured == (row.agent_json, row.caller_tools_json)
        is_same = asked == made_from and is_same_agent and caller.ceiling == self.profile.ceiling
        return is_same and not self.inputs.changed()

    def fill_in(self, caller: Caller) -> None:
        """A steer or a prewarm that brings no environment or settings goes on with these."""
        if caller.env is None and not caller.settings and caller.ceiling == self.profile.ceiling:
            caller.env, caller.settings = self.env, self.settings
            caller.mcp_servers = caller.mcp_servers or self.mcp_servers

    def with_arms(self, arms: dict[str, TurnSettings]) -> "Resolved":
        profiles = {arm: structs.replace(self.profile, settings=settings) for arm, settings in arms.items()}
        self.arms = tuple(structs.replace(self, arm=arm, profile=each) for arm, each in profiles.items())
        return self

    def as_served(self, served: dict[str, Served]) -> "Resolved":
        if served == self.served:
            return self
        profile = structs.replace(self.profile, **{role: each.endpoint for role, each in served.items()})
        arms = tuple(arm.as_served(served) for arm in self.arms)
        return structs.replace(self, profile=profile, served=served, arms=arms)

    def credentials(self) -> str:
        """A digest of what is never stored, to tell after a restart whether the daemon still has it."""
        profile = self.profile
        endpoints = (wanted.endpoint for wanted in self.models.wanted.values())
        model = (
            profile.harness.env if profile.harness else [(e.base_url, e.key, e.headers) for e in endpoints]
        )
        brought = [source.rules.name for source in self.sources if source.origin == REQUEST]
        held = (model, brought, [source.secrets for source in self.sources if source.secrets])
        clouds = sorted(token.identity for token in self.models.tokens)
        return hashlib.sha256(repr((*held, *clouds)).encode()).hexdigest()
