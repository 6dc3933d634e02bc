"""Who may use the API over TCP, where a peer cannot be identified and any web page can send a request."""

import hmac
import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Mapping

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.settings.declared import TOKEN_VARIABLE, DaemonSettings
from hotbed.settings.home import Home
from hotbed.settings.user_files import read_private, write_private

_VALID_TOKEN = re.compile(r"[!-~]{16,1024}")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]*)?")


def load_token(home: Home, given: Mapping[str, str]) -> str:
    """The one given, or else the token file's, which is made the first time."""
    path = os.path.join(home.state, "token")
    token, source = given.get(TOKEN_VARIABLE, "").strip(), TOKEN_VARIABLE
    if not token:
        token, source = read_private(path).strip(), path
    if not token:
        write_private(path, (token := secrets.token_urlsafe(32)) + "\n")
    if not _VALID_TOKEN.fullmatch(token):
        raise HotbedError("bad_setting", f"{source} must be 16 to 1024 ASCII characters, with no spaces.")
    return token


class TcpCheck:
    def __init__(self, settings: DaemonSettings, listeners: list[socket.socket]) -> None:
        self.token = ""  # which admits nobody
        self._settings = settings
        self._local = all(ipaddress.ip_address(sock.getsockname()[0]).is_loopback for sock in listeners)

    def use_settings(self, settings: DaemonSettings) -> None:
        self._settings = settings

    def is_own_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.encode(errors="replace"), self.token.encode()) and bool(offered)

    def __call__(self, request: web.BaseRequest) -> None:
        if "Origin" in request.headers:
            raise HotbedError(
                "forbidden", "A web page may not use this API: the request has an Origin header."
            )
        if not self._knows_host(request.headers.get("Host", "").lower()):
            problem = "The Host header does not name this server. HB_ALLOWED_HOSTS lists further names."
            raise HotbedError("forbidden", problem)

    def _knows_host(self, header: str) -> bool:
        """A page can point its own name at this address, but cannot make that name an IP address."""
        host = _name_in(header)
        named = ("localhost", self._settings.listen, *self._settings.allowed_hosts)
        if host and host in map(_name_in, named):
            return True
        try:
            return ipaddress.ip_address(host).is_loopback or not self._local
        except ValueError:
            return False


def _name_in(authority: str) -> str:
    match = _HOST.fullmatch(authority.lower())
    return (match[1] or match[2]).removesuffix(".") if match else ""
