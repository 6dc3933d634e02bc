"""Works out a workspace's MCP servers from its files and from what the caller brings."""

import hashlib
import os
import re
import shlex
import shutil
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from cache.catalogue import key_for
from hotbed.content.redaction import is_secret_name, url_passwords, without_auth_scheme
from hotbed.errors import HotbedError
from hotbed.protocol.sidecar import Health
from hotbed.settings import providers
from hotbed.settings.declared import TurnSettings
from hotbed.settings.mcp_file import SERVERS_LIMIT, McpFile, Scalar, ServerEntry, parse_entry, parse_oauth
from hotbed.settings.network import CA_VARIABLES, PROXY_VARIABLES, network_for
from hotbed.settings.sources import ServerSandbox, Source, SourceAddress, SourceRules
from hotbed.settings.start_folder import start_folder

COMPOSIO_KEY = providers.COMPOSIO.api_key_env
ENVIRONMENT, REQUEST = "the environment", "the request"  # origins that are not files
# All that a server gets unless its entry names more. Nothing here changes from one command to the next.
_INHERITED = {
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
    *(*PROXY_VARIABLES, *CA_VARIABLES, "NODE_EXTRA_CA_CERTS"),
}
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}")
_RELATIVE = re.compile(r"(--?[\w-]+=)?(\.\.?(?:/.*)?)", re.DOTALL)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Place(msgspec.Struct, frozen=True):
    workspace: str
    trusted: bool
    private_folders: str  # where servers start while it is not trusted


class Configured(msgspec.Struct):
    workspace: str
    sources: list[Source] = []
    unusable: list[Health] = []
    declarations: set[str] = set()  # of every entry, including those that this caller cannot fill in

    def warnings(self) -> list[str]:
        return [entry.error for entry in self.unusable if entry.error]

    def secrets(self) -> set[str]:
        return {secret for source in self.sources for secret in source.secrets}


def configure(
    files: Mapping[str, bytes | None],
    brought: Mapping[str, object],
    place: Place,
    env: Mapping[str, str],
    settings: TurnSettings,
) -> Configured:
    """A later file wins, and what the caller `brought` wins over all. A bad file or entry is named."""
    if len(brought) > SERVERS_LIMIT:
        raise HotbedError("bad_request", f"`mcp_servers` names more than {SERVERS_LIMIT} servers.")
    found = Configured(place.workspace)
    standing = _standing_entries(files, env, found)
    for name, (origin, raw) in [
        *standing.items(),
        *((name, (REQUEST, raw)) for name, raw in brought.items()),
    ]:
        overridden = origin != REQUEST and name in brought
        try:
            entry = parse_entry(name, raw)
            if entry.disabled or not entry.enabled:
                found.unusable += [] if overridden else [Health(name, "disabled", origin=origin)]
                continue
            found.declarations.add(_declaration(name, entry))  # other callers may be using an overridden one
            if not overridden:
                found.sources.append(_SourceBuilder(name, origin, entry, place, env).source(settings))
        except ValueError as error:
            problem = f"The MCP server {name!r} in {origin} is left out: {error}."
            found.unusable += [] if overridden else [Health(name, "invalid", origin=origin, error=problem)]
    return found


def _standing_entries(
    files: Mapping[str, bytes | None], env: Mapping[str, str], found: Configured
) -> dict[str, tuple[str, object]]:
    """Each with its origin."""
    entries = dict[str, tuple[str, object]]()
    for path, content in files.items():
        try:
            if content:
                entries |= {name: (path, raw) for name, raw in McpFile(content, path).entries.items()}
        except HotbedError as error:
            found.unusable.append(Health(os.path.basename(path), "invalid", origin=path, error=error.message))
    declared = any(isinstance(raw, dict) and raw.get("type") == "composio" for _, raw in entries.values())
    if env.get(COMPOSIO_KEY, "").strip() and not declared:
        entries.setdefault("composio", (ENVIRONMENT, {"type": "composio"}))
    return entries


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def _declaration(name: str, entry: ServerEntry) -> str:
    """Without the rules for its tools, whose change is no reason to stop a server."""
    where = entry.command, entry.args, entry.cwd, entry.url, entry.server_url
    return _digest(
        name,
        entry.transport,
        where,
        entry.env,
        entry.headers,
        entry.sandbox is True,
        entry.roots,
        entry.oauth,
    )


class _SourceBuilder:
    """Fills in one entry's variables, and notes the secrets that it meets. Raises ValueError."""

    def __init__(
        self, name: str, origin: str, entry: ServerEntry, place: Place, env: Mapping[str, str]
    ) -> None:
        self._name, self._origin, self._entry = name, origin, entry
        self._place, self._workspace, self._env = place, place.workspace, env
        self._home = env.get("HOME") or os.path.expanduser("~")
        self._secrets: set[str] = set()

    def source(self, settings: TurnSettings) -> Source:
        name, entry = self._name, self._entry
        address = {"stdio": self._local, "composio": self._composio}.get(entry.transport, self._remote)()
        if entry.sandbox is True and entry.transport == "stdio":
            roots = settings.further_folders, settings.readable_roots
            sandbox = ServerSandbox(self._workspace, *roots, settings.network_allow)
            address = msgspec.structs.replace(address, sandbox=sandbox)
        address = msgspec.structs.replace(address, roots=self._roots(address, settings))
        for label, value in _labelled(address):
            self._note(label, value)
        fingerprint = _digest(name, address)
        key = key_for(fingerprint, self._workspace)
        return Source(
            SourceRules(
                name, key, entry.required, entry.timeout_s, entry.pinned, entry.ask, entry.disabled_tools
            ),
            address,
            fingerprint,
            self._workspace,
            self._origin,
            _declaration(name, entry),
            tuple(sorted(self._secrets)),
            ttl_s=settings.composio_cache_ttl_ms / 1000 if settings.composio_cache else 0,
            idle_s=settings.mcp_idle_ms / 1000,
        )

    def _local(self) -> SourceAddress:
        entry = self._entry
        env = {name: value for name, value in self._env.items() if name in _INHERITED}
        env |= {name: self._fill(value) for name, value in entry.env.items() if value is not None}
        if any(not name or "=" in name or "\0" in name for name in env):
            raise ValueError("a name in `env` cannot be an environment variable")
        cwd = os.path.normpath(os.path.join(self._workspace, self._path(entry.cwd)))
        command = [self._path(entry.command), *map(self._path, entry.args)]
        if " " in command[0] and not entry.args and not shutil.which(os.path.join(cwd, command[0])):
            command = [self._path(word) for word in shlex.split(entry.command)]  # as Cursor allows
        if not command or not command[0]:
            raise ValueError("its `command` is empty")
        private = os.path.join(self._place.private_folders, _digest(self._name, self._workspace))
        folder = start_folder(cwd, private, trusted=self._place.trusted or bool(entry.cwd))
        if folder.private:
            command = self._for_private_folder(command)
        return SourceAddress("stdio", tuple(command), folder, env=env)

    def _for_private_folder(self, command: list[str]) -> list[str]:
        """Its relative arguments still mean the workspace."""
        program, *arguments = command
        if "/" in program and not os.path.isabs(program):
            raise ValueError(f"{program} would be this workspace's own file. Run `hotbed trust` there first")
        return [program, *map(self._anchored, arguments)]

    def _anchored(self, argument: str) -> str:
        if not (found := _RELATIVE.fullmatch(argument)):
            return argument
        return (found[1] or "") + os.path.join(self._workspace, found[2].removeprefix("./")).removesuffix(
            "/."
        )

    def _remote(self) -> SourceAddress:
        entry = self._entry
        headers = {name: self._fill(value) for name, value in entry.headers.items() if value is not None}
        address = self._at(self._fill(entry.url or entry.server_url), headers)
        oauth = parse_oauth(self._filled_table(entry.oauth if isinstance(entry.oauth, dict) else {}))
        return msgspec.structs.replace(address, oauth=oauth)

    def _filled_table(self, table: dict[str, Any], *, nested: bool = False) -> dict[str, Any]:
        filled = {name: value for name, value in table.items() if value is not None}
        for name, value in filled.items():
            if isinstance(value, str):
                filled[name] = self._fill(value).strip()
                self._note(name, filled[name])
            elif isinstance(value, dict) and not nested:
                filled[name] = self._filled_table(value, nested=True)
        return filled

    def _roots(self, address: SourceAddress, settings: TurnSettings) -> tuple[str, ...]:
        """A server may drop the folders of its command line for the roots. One elsewhere has no use for any."""
        if self._entry.roots is not None:
            return tuple(map(self._path, self._entry.roots))
        if address.transport == "stdio":
            needs_roots = not self._names_a_folder(address)
        else:
            needs_roots = urllib.parse.urlsplit(address.url).hostname in _LOOPBACK
        return (".", *map(os.path.expanduser, settings.additional_directories)) if needs_roots else ()

    def _names_a_folder(self, address: SourceAddress) -> bool:
        """As its last argument, or as the last word of a shell's script. An option's value does not count."""
        before, last = ("", *address.command)[-2:]
        is_script = before.startswith("-") and before.endswith("c") and not before.startswith("--")
        if is_script:
            before, last = ("", "", *last.split())[-2:]
            last = last.strip("\"'")
        if before.startswith("-") or not last:
            return False
        return last.startswith(("~", "$")) or os.path.isdir(os.path.join(self._workspace, last))

    def _composio(self) -> SourceAddress:
        url = self._fill(self._entry.url) or providers.base_url_of(providers.COMPOSIO, self._env)
        if not (key := self._env.get(COMPOSIO_KEY)):
            raise ValueError(f"the variable {COMPOSIO_KEY} is not set")
        if self._origin == REQUEST and self._entry.url:  # or the daemon's key could follow it there
            raise ValueError(f"give its address as {providers.COMPOSIO.base_url_env} in `env`, not as `url`")
        user = self._env.get("COMPOSIO_USER_ID", "").strip() or "default"
        return msgspec.structs.replace(self._at(url, {"x-api-key": key}), user=user)

    def _at(self, url: str, headers: Mapping[str, str]) -> SourceAddress:
        url = url.strip()
        headers = {name: value.strip() for name, value in headers.items()}
        parts = urllib.parse.urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable():
            raise ValueError("its URL must start with http:// or https://")
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name!r} holds characters that a header cannot")
        network = network_for(url, self._env)
        return SourceAddress(
            self._entry.transport,
            url=url,
            headers=headers,
            proxy=network.proxy,
            ca_file=network.ca_file,
            ca_dir=network.ca_dir,
        )

    def _path(self, value: Scalar) -> str:
        text = self._fill(value)
        from_home = self._origin != REQUEST and (text == "~" or text.startswith("~/"))
        return self._home + text[1:] if from_home else text

    def _fill(self, value: Scalar) -> str:
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        if "\0" in text:
            raise ValueError("a value holds a NUL character")
        # A client has filled in its own values, and may not read the daemon's variables through them.
        return text if self._origin == REQUEST else _VARIABLE.sub(self._variable, text)

    def _variable(self, found: re.Match[str]) -> str:
        name, default = found.groups()
        editors = {"workspaceFolder": self._workspace, "userHome": self._home, "pathSeparator": "/", "/": "/"}
        editors["workspaceFolderBasename"] = os.path.basename(self._workspace)
        if name.startswith("input:"):
            raise ValueError(f"{found[0]} is a prompt of VS Code's; put an environment variable in its place")
        value = editors.get(name) or self._env.get(name)
        if value is None and default is None:
            raise ValueError(f"the variable {name} is not set")
        self._note(name, value or "")
        return value or default or ""

    def _note(self, label: str, value: str) -> None:
        self._secrets.update(url_passwords(value))
        if is_secret_name(label) and value.strip() and not value.startswith(("/", "http://", "https://")):
            self._secrets.add(without_auth_scheme(value))


def _labelled(address: SourceAddress) -> Iterator[tuple[str, str]]:
    """Each value that may be a secret, with the name that says so."""
    yield from (*address.env.items(), *address.headers.items(), ("", address.url), ("", address.proxy))
    yield from urllib.parse.parse_qsl(address.url.partition("?")[2])
    for before, word in zip(("", *address.command), address.command, strict=False):
        yield before if before.startswith("-") and "=" not in before else "", word
        if labelled := re.fullmatch(r"([\w-]+)(?:=|: ?)(.*)", word):
            yield labelled[1], labelled[2]
