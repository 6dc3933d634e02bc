"""Where the sidecar's tools come from: an MCP server, or Composio."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hotbed.settings.start_folder import StartFolder

Transport = Literal["stdio", "http", "sse", "composio"]


class SourceRules(Struct, frozen=True, omit_defaults=True):
    """All that a turn knows of a source. Tools are named by glob patterns."""

    name: str
    key: str  # of its catalogue and its connection
    required: bool = False
    timeout_s: float = 0
    pinned: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()


class McpAccess(Struct, frozen=True):
    token: str  # opens the sidecar's socket; it is never in a file, an argument or a variable
    sources: tuple[SourceRules, ...]

    def __repr__(self) -> str:
        return f"McpAccess({self.sources})"


class ServerSandbox(Struct, frozen=True):
    """A server serves many sessions, so it gets what commands have in `workspace` mode whatever theirs is."""

    workspace: str
    writable_roots: tuple[str, ...]
    readable_roots: tuple[str, ...]
    hosts: tuple[str, ...]


class IdentityProvider(Struct, frozen=True, rename="camel"):
    token_url: str
    id_token: str
    client_id: str = ""
    client_secret: str = ""


class OAuthSettings(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """An entry's `oauth`. With none of it, Hotbed registers itself and a person logs in."""

    client_id: str = ""
    client_secret: str = ""
    private_key: str = ""
    signing_algorithm: str = "RS256"
    client_metadata_url: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    issuer: str = ""
    scopes: tuple[str, ...] = ()
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    identity_provider: IdentityProvider | None = None


class SourceAddress(Struct, frozen=True, omit_defaults=True):
    """What makes a server the one that it is. Its fingerprint is a digest of this."""

    transport: Transport
    command: tuple[str, ...] = ()
    folder: StartFolder = StartFolder()
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    proxy: str = ""
    ca_file: str = ""
    ca_dir: str = ""
    user: str = ""  # Composio's
    sandbox: ServerSandbox | None = None
    roots: tuple[str, ...] = ()  # absolute, or relative to the workspace
    oauth: OAuthSettings = OAuthSettings()

    def __repr__(self) -> str:
        return f"SourceAddress({self.transport})"  # never a credential


class Source(Struct, frozen=True):
    """For the sidecar alone."""

    rules: SourceRules
    address: SourceAddress
    fingerprint: str
    workspace: str
    origin: str  # the file that declares it, or words for what else does
    declaration: str  # a digest of its entry there, before variables are filled in
    secrets: tuple[str, ...]
    ttl_s: float  # 0 with the cache off
    idle_s: float

    def __repr__(self) -> str:
        return f"Source({self.rules.name})"
