"""An `mcp.json` or `.mcp.json`, as Claude, Cursor, VS Code and Windsurf write them."""

import os
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hotbed.content.text import load_foreign_json
from hotbed.errors import HotbedError
from hotbed.settings.config import CONFIG_LIMIT
from hotbed.settings.sources import OAuthSettings, Transport

SERVERS_LIMIT = 100
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])")
_PRIVATE_URL = re.compile(r"https://|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/")
_TRANSPORTS: dict[str, Transport] = {
    "stdio": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "sse": "sse",
    "composio": "composio",
}
Scalar = str | int | float | bool | None


class ServerEntry(
    Struct, rename={"server_url": "serverUrl", "disabled_tools": "disabledTools", "env_file": "envFile"}
):
    """Other hosts' own keys are ignored."""

    type: str = ""
    command: str = ""
    args: tuple[Scalar, ...] = ()
    env: dict[str, Scalar] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    server_url: str = ""
    headers: dict[str, Scalar] = {}
    disabled: bool = False
    enabled: bool = True
    disabled_tools: tuple[str, ...] = ()
    required: bool = False
    pinned: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 600
    sandbox: bool | dict[str, Any] = False  # an object is another host's
    roots: tuple[str, ...] | None = None
    oauth: bool | dict[str, Any] = {}  # a boolean is another host's

    @property
    def transport(self) -> Transport:
        """Raises ValueError."""
        url = self.url or self.server_url
        implied = (
            "stdio" if not url else "sse" if url.partition("?")[0].rstrip("/").endswith("/sse") else "http"
        )
        transport = _TRANSPORTS.get(re.sub(r"[-_\s]", "", self.type.lower()) or implied)
        if transport is None:
            raise ValueError(f"its type is {self.type!r}, but must be stdio, http, sse or composio")
        if transport == "stdio" and not self.command:
            raise ValueError("it needs a `command` or a `url`")
        if transport in ("http", "sse") and not url:
            raise ValueError("it needs a `url`")
        return transport


def parse_entry(name: str, raw: object) -> ServerEntry:
    """Raises ValueError."""
    if not name.strip() or len(name) > 100 or not name.isprintable():
        raise ValueError("its name must be 1 to 100 printable characters")
    if isinstance(raw, dict):
        raw = {key: value for key, value in raw.items() if value is not None}
    try:
        entry = msgspec.convert(raw, ServerEntry, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    if entry.env_file:
        raise ValueError("`envFile` is not supported; name the variables in `env`")
    return entry


def parse_oauth(raw: dict[str, Any]) -> OAuthSettings:
    """Raises ValueError."""
    if isinstance(scopes := raw.get("scopes", raw.get("scope")), str):
        raw = raw | {"scopes": scopes.split()}
    try:
        oauth = msgspec.convert(raw, OAuthSettings, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"in `oauth`: {error}") from None
    has_credentials = oauth.client_secret or oauth.private_key
    if not oauth.client_id and (has_credentials or oauth.identity_provider):
        raise ValueError("its `oauth` needs a `clientId`")
    if oauth.grant == "client_credentials" and not has_credentials:
        raise ValueError("the grant client_credentials needs a `clientSecret` or a `privateKey`")
    if oauth.identity_provider and not _PRIVATE_URL.match(oauth.identity_provider.token_url):
        raise ValueError("its `tokenUrl` must start with https://")
    return oauth


def workspace_mcp_file(workspace: str) -> str:
    return os.path.join(workspace, ".mcp.json")


class McpFile:
    def __init__(self, content: bytes | None, path: str) -> None:
        self.path = path
        if content is not None and len(content) > CONFIG_LIMIT:
            raise self._refusal(f"is larger than {CONFIG_LIMIT} bytes")
        try:
            text = (content or b"").decode("utf-8-sig")
            plain = _blanked(_COMMENT, text)
            self.document: dict[str, Any] = load_foreign_json(_blanked(_LAST_COMMA, plain).rstrip() or "{}")
        except UnicodeDecodeError as error:
            raise self._refusal(f"is not UTF-8 (byte {error.start}). Save it as UTF-8") from None
        except ValueError as error:
            raise self._refusal(f"is not valid JSON: {error}") from None
        self.has_comments = plain != text
        self.tables = self._find_tables()
        self.entries: dict[str, object] = {name: raw for table in self.tables for name, raw in table.items()}
        if len(self.entries) > SERVERS_LIMIT:
            raise self._refusal(f"names more than {SERVERS_LIMIT} servers")

    def _find_tables(self) -> list[dict[str, Any]]:
        document = self.document
        if not isinstance(document, dict):
            raise self._refusal("must hold an object")
        tables = [document[name] for name in ("servers", "mcpServers") if name in document]
        if not tables and document.keys() - {"$schema", "inputs"}:
            raise self._refusal('has no "mcpServers" or "servers"')
        if not all(isinstance(table, dict) for table in tables):
            raise self._refusal("must list its servers in an object, by name")
        return tables or [document.setdefault("mcpServers", {})]

    def _refusal(self, problem: str) -> HotbedError:
        return HotbedError("bad_setting", f"{self.path} {problem}.")


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Spaces in place of what VS Code allows and JSON does not, so that an error's position stays true."""
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
