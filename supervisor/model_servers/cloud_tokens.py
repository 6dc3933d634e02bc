"""Access tokens for Bedrock and Vertex AI, renewed in the background so that no turn waits for one.

Runners read a token from a private file. Its renewal then makes no standby stale, and reaches a long turn.
"""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from cache.durable import make_folders, replacing
from hotbed.errors import HotbedError
from hotbed.processes.search_path import safe_path
from hotbed.settings.clouds import Cloud
from hotbed.settings.network import CA_VARIABLES, PROXY_VARIABLES
from supervisor.processes.children import Children
from supervisor.processes.question import ask_program

_PROGRAM = "supervisor.model_servers.cloud_credentials"
_PREFIXES: dict[Cloud, tuple[str, ...]] = {
    "bedrock": ("AWS_", "BOTO_"),
    "vertex": ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "GCE_", "NO_GCE_", "ANTHROPIC_VERTEX_", "AWS_"),
}
# The last ones are for a credential process that asks a keyring or a password manager.
_VARIABLES = {"HOME", "PATH", "USER", "LANG", *CA_VARIABLES, *PROXY_VARIABLES}
_VARIABLES |= {"XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"}
_TIMEOUT_S = 60
_CHECK_S = 30  # a timer set for the expiry would be late after a suspend
_KEPT_S = 8 * 3600  # after the last turn began
_MOST = 16


class TokenRequest(Struct, frozen=True):
    cloud: Cloud
    env: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, cloud: Cloud, env: Mapping[str, str], workspace: str) -> "TokenRequest":
        # The libraries run `gcloud` and credential processes.
        env = {**env, "PATH": safe_path(env, callers_folder=workspace)}
        read = (item for item in env.items() if item[0] in _VARIABLES or item[0].startswith(_PREFIXES[cloud]))
        return cls(cloud, tuple(sorted(read)))

    @property
    def identity(self) -> list[tuple[str, str]]:
        """The variables that say whose credentials are meant."""
        return [item for item in self.env if item[0] not in _VARIABLES]

    def __repr__(self) -> str:
        return f"TokenRequest({self.cloud})"  # never a credential


class Token(Struct, frozen=True):
    value: str = ""
    expires_at: float = 0
    variables: dict[str, str] = {}  # the region or project, which the library may have found in its files
    problem: str = ""


@dataclass
class _Held:
    path: Path
    token: Token = field(default_factory=Token)
    problem: str = ""
    renew_at: float = 0
    used_at: float = 0
    fetching: asyncio.Task[None] | None = None
    renewing: asyncio.Task[None] | None = None


class CloudTokens:
    def __init__(self, folder: str, children: Children) -> None:
        self._folder, self._children = Path(folder), children
        self._held: dict[TokenRequest, _Held] = {}

    async def require(self, request: TokenRequest) -> tuple[str, dict[str, str]]:
        """The token's file, and the variables that go with it. Waits only if there is no valid token."""
        held = self._held.get(request) or self._add(request)
        held.used_at = time.time()
        if held.token.expires_at <= held.used_at:
            await asyncio.shield(self._fetch(request, held))
            if held.problem:
                raise HotbedError("no_key", f"{request.cloud} has no credentials. {held.problem}")
        return str(held.path), held.token.variables

    def expire(self, requests: Iterable[TokenRequest]) -> None:
        """After a failed turn, since the user may have signed in again or as someone else."""
        for request in requests:
            if held := self._held.get(request):
                held.token = msgspec.structs.replace(held.token, expires_at=0)

    def _add(self, request: TokenRequest) -> _Held:
        if len(self._held) >= _MOST:
            self._drop(min(self._held, key=lambda each: self._held[each].used_at))
        digest = hashlib.sha256(msgspec.json.encode(request)).hexdigest()
        self._held[request] = held = _Held(self._folder / digest[:32])
        held.renewing = asyncio.create_task(self._keep_renewing(request, held))
        return held

    def _drop(self, request: TokenRequest) -> None:
        held = self._held.pop(request)
        if held.renewing:
            held.renewing.cancel()
        with contextlib.suppress(OSError):
            held.path.unlink()

    async def _keep_renewing(self, request: TokenRequest, held: _Held) -> None:
        while time.time() - held.used_at < _KEPT_S:
            if held.renew_at and time.time() >= held.renew_at:
                await self._fetch(request, held)
            elif held.fetching and not held.fetching.done():
                await asyncio.shield(held.fetching)
            else:
                await asyncio.sleep(min(_CHECK_S, held.renew_at - time.time()) if held.renew_at else _CHECK_S)
        self._drop(request)

    def _fetch(self, request: TokenRequest, held: _Held) -> asyncio.Task[None]:
        if held.fetching is None or held.fetching.done():
            held.fetching = asyncio.create_task(self._renew(request, held))
        return held.fetching

    async def _renew(self, request: TokenRequest, held: _Held) -> None:
        """A failure leaves the old token in place, and is tried again only while that lasts."""
        try:
            token = await ask_program(self._children, _PROGRAM, request, Token, _TIMEOUT_S)
            if token.value:
                await asyncio.to_thread(self._save, held.path, token.value)
                held.token = token
            held.problem = token.problem
        except (OSError, msgspec.DecodeError) as error:
            held.problem = f"Getting a token failed ({error!r}). See `hotbed logs`."
        left_s = held.token.expires_at - time.time()
        held.renew_at = time.time() + max(1, left_s / 2) if left_s > 0 else 0

    def _save(self, path: Path, value: str) -> None:
        make_folders(self._folder)
        with replacing(path) as file:
            file.write(value.encode())
        for other in self._folder.iterdir():  # what an earlier daemon left
            with contextlib.suppress(OSError):
                if time.time() - other.stat().st_mtime > _KEPT_S:
                    other.unlink()
