"""OAuth for remote servers. A turn never opens a browser; `hotbed mcp login` does."""

import hashlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthContext,
    Discovery,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    UserAuth,
    authorize_in_browser,
)

from cache.durable import make_folders, replacing
from hotbed.settings.sources import OAuthSettings, SourceAddress
from sidecar_mcp.connection import SourceError, http_options
from sidecar_mcp.context import SidecarContext
from sidecar_mcp.oauth_grants import grant_for, signer_for


def user_auth(address: SourceAddress, context: SidecarContext) -> UserAuth | None:
    """None where the config brings credentials of its own."""
    if any(name.lower() == "authorization" for name in address.headers) or httpx2.URL(address.url).userinfo:
        return None
    folder = os.path.join(context.home.mcp, "oauth")
    app = OAuthApp(
        "Hotbed",
        store=FileOAuthStore(folder, encryption_key=None),
        client_metadata_url=address.oauth.client_metadata_url or None,
        server_settings=_Settings(address, Path(context.home.mcp, "issuers")).look_up,
        steps=_Steps(),
        http_client_factory=lambda: _http_client(address),
    )
    return app.auth(address.url, user_id="local")


async def log_in(
    address: SourceAddress, context: SidecarContext, show: Callable[[str], Awaitable[None]]
) -> None:
    if address.transport not in ("http", "sse"):
        raise SourceError("only a server with a `url` has a login")
    if (auth := user_auth(address, context)) is None:
        raise SourceError("its config already holds credentials; remove them to log in instead")
    if (await auth.get_settings()).grant:
        await auth.refresh()
        return
    try:
        await authorize_in_browser(auth, context.challenges.get(address.url), open_url=show)
    except PreRegistrationRequiredError as error:
        raise SourceError(
            f"{error.issuer} does not let clients register themselves. Register one there with the redirect URI "
            "http://localhost:PORT/callback, and add the server again with `--client-id` and `--callback-port`"
        ) from None
    context.challenges.pop(address.url, None)


def _http_client(address: SourceAddress) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(timeout=30, **http_options(address))


class _Steps(OAuthSteps):
    async def discover(self, ctx: StepContext, /) -> Discovery:
        """On the revision of 2025-03-26, a server publishes metadata at its root for an issuer below that."""
        try:
            return await super().discover(ctx)
        except OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(ctx, settings=replace(ctx.settings, skip_issuer_metadata_validation=True))
            found = await super().discover(lenient)
            server = found.authorization_server
            urls = ctx.server_url, server.issuer, server.token_endpoint, server.authorization_endpoint or ""
            if len({(url.scheme, url.netloc) for url in map(httpx2.URL, urls)}) > 1:
                raise
            return found


class _Settings:
    """An entry's `oauth`, as the SDK takes it."""

    def __init__(self, address: SourceAddress, issuers: Path) -> None:
        self._address, self._issuers = address, issuers
        self._settings: ServerSettings | None = None

    async def look_up(self, _: AuthContext) -> ServerSettings:
        if self._settings is None:
            wanted = self._address.oauth
            self._settings = self._with(wanted, wanted.issuer or await self._first_issuer())
        return self._settings

    def _with(self, wanted: OAuthSettings, issuer: str | None) -> ServerSettings:
        client = None
        if wanted.client_id and issuer:
            client = RegisteredClient(
                issuer=issuer,
                client_id=wanted.client_id,
                client_secret=wanted.client_secret or None,
                assertion_provider=signer_for(wanted),
            )
        grant = grant_for(wanted, lambda: _http_client(self._address))
        return ServerSettings(
            client=client,
            issuer=wanted.issuer or None,
            grant=grant,
            scopes=wanted.scopes if wanted.scopes or grant else None,
            # Whoever registers a client, or publishes its metadata, has fixed its redirect URI there.
            redirect_uri=f"http://localhost:{wanted.callback_port}/callback"
            if wanted.callback_port
            else None,
            allow_fixed_redirect_uri=bool(wanted.callback_port or wanted.client_metadata_url),
        )

    async def _first_issuer(self) -> str | None:
        """The one that the server named at first, so that it cannot later send a client's secret elsewhere."""
        url, client_id = self._address.url, self._address.oauth.client_id
        if not client_id:
            return None
        path = self._issuers / hashlib.sha256(f"{url} {client_id}".encode()).hexdigest()
        if not path.exists():
            asking = StepContext(server_url=url, http_client_factory=lambda: _http_client(self._address))
            issuer = (await _Steps().discover(asking)).authorization_server.issuer
            make_folders(self._issuers)
            with replacing(path) as file:
                file.write(issuer.encode())
        return path.read_text()
