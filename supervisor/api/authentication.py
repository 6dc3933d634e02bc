"""Who sent a request: the daemon's owner, or the holder of an issued token."""

import socket
from collections.abc import Callable

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.protocol.access import TokenInfo
from supervisor.access.tokens import PREFIX, Tokens
from supervisor.api.peers import PeerCheck
from supervisor.api.tcp import TcpCheck

Authenticate = Callable[[web.BaseRequest], TokenInfo | None]  # None for the owner. Raises HotbedError


class Authenticator:
    def __init__(self, peers: PeerCheck, tcp: TcpCheck | None, tokens: Tokens) -> None:
        self._peers, self._tcp, self._tokens = peers, tcp, tokens

    def __call__(self, request: web.BaseRequest) -> TokenInfo | None:
        """A request that is not known to have come over the Unix socket needs a token."""
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        offered = offered.strip() if scheme.lower() == "bearer" else ""
        if self._tcp and getattr(request.get_extra_info("socket"), "family", None) != socket.AF_UNIX:
            self._tcp(request)
            if self._tcp.is_own_token(offered):
                return None
        else:
            self._peers(request)
            if not offered.startswith(PREFIX):
                return None
        if token := self._tokens.find(offered):
            return token
        problem = "The token is not known, or has been revoked. " if offered else ""
        raise HotbedError("unauthorized", f"{problem}Send a token as `Authorization: Bearer TOKEN`.")
