"""A prompt as the queue stores it. Secrets stay in memory, so it holds only a digest of them."""

import msgspec
from msgspec import Struct

from hotbed.errors import HotbedError
from hotbed.protocol.api import Caller
from hotbed.protocol.frames import TurnKind
from hotbed.protocol.records import Content
from hotbed.settings.ceiling import Ceiling
from supervisor.profiles.resolved import Resolved
from supervisor.profiles.resolver import Profiles
from supervisor.store.rows import TurnRow
from supervisor.store.session import StoredSession


class StoredRequest(Struct, omit_defaults=True):
    content: Content = ()
    settings: dict[str, object] = {}
    env: dict[str, str] | None = None
    credentials: str = ""
    kind: TurnKind = TurnKind.PROMPT
    ceiling: Ceiling | None = None
    output_schema: dict[str, object] | None = None
    # For sub-agents, whose servers `credentials` does not cover.
    address_digests: dict[str, str] | None = None

    @classmethod
    def of(cls, kind: TurnKind, content: Content, resolved: Resolved) -> "StoredRequest":
        settings = msgspec.structs.asdict(resolved.profile.settings)
        return cls(
            content,
            settings,
            resolved.storable_env,
            resolved.credentials(),
            kind,
            resolved.profile.ceiling,
            address_digests=resolved.address_digests,
        )

    @classmethod
    def from_row(cls, row: TurnRow) -> "StoredRequest":
        """A row that was rebuilt from the log has no request, and one from version 1 has no kind."""
        request = msgspec.json.decode(row.request or b"{}", type=cls)
        if row.aside:
            request.kind = TurnKind.SIDE_QUESTION
        elif row.request and not request.content:
            request.kind = TurnKind.COMPACTION
        return request

    async def resolve(
        self,
        session: StoredSession,
        profiles: Profiles,
        brought: Caller | None = None,
        *,
        is_the_caller: bool = False,
    ) -> Resolved:
        """The same server and key as the caller had, or a clear failure. Someone may have `brought` them again.

        With `is_the_caller`, that is known to be what the turn came with, so the daemon's own keys may have changed.
        """
        caller = Caller(settings=self.settings, env=self.env, ceiling=self.ceiling)
        if brought is not None:
            caller.env = (brought.env or {}) | (self.env or {}) or None
            caller.mcp_servers = brought.mcp_servers
        try:
            resolved = await profiles.resolve(session, caller, after_restart=not (brought and brought.env))
            if is_the_caller or resolved.credentials() == self.credentials:
                return msgspec.structs.replace(
                    resolved, changed_addresses=self._changed_in(resolved.address_digests)
                )
        except HotbedError as error:
            if error.type != "no_key":
                raise
        raise HotbedError(
            "credentials_lost",
            "The daemon restarted before this turn was done, and no longer has the key or the MCP servers "
            "that it was sent with. Send it again.",
        )

    def _changed_in(self, digests: dict[str, str]) -> tuple[str, ...]:
        sent = digests if self.address_digests is None else self.address_digests
        return tuple(name for name in sent | digests if sent.get(name) != digests.get(name))
