"""Issuing, finding and revoking tokens. Each is 256 random bits, so a plain hash is enough to store it by."""

import contextlib
import hashlib
import secrets
from collections.abc import Callable, Iterator

import msgspec

from hotbed.errors import HotbedError
from hotbed.policy.ceiling import checked
from hotbed.protocol.access import IssuedToken, NewToken, TokenInfo
from hotbed.protocol.events import now
from supervisor.store.database import Database, delete_token, save_token

PREFIX = "hbt_"
_decode = msgspec.json.Decoder(TokenInfo).decode


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._requests: dict[
            Callable[[], None], str
        ] = {}  # how to end each that is open, and its token's name

    def all(self) -> list[TokenInfo]:
        return list(map(_decode, self._database.tokens()))

    def find(self, offered: str) -> TokenInfo | None:
        stored = self._database.token(_digest(offered))
        return _decode(stored) if stored else None

    async def issue(self, wanted: NewToken) -> IssuedToken:
        """Raises HotbedError."""
        if "admin" in wanted.scopes and wanted.ceiling:
            raise HotbedError(
                "bad_request", "An `admin` token can issue others, so no ceiling could hold it."
            )
        if "run" in wanted.scopes and "admin" not in wanted.scopes and not wanted.ceiling:
            raise HotbedError("bad_request", "A `run` token needs a ceiling that names its folders.")
        token, ceiling = PREFIX + secrets.token_urlsafe(32), wanted.ceiling and checked(wanted.ceiling)
        info = TokenInfo(wanted.name, tuple(dict.fromkeys(wanted.scopes)), ceiling, now())
        await self._database.write(save_token(info.name, _digest(token), msgspec.json.encode(info)))
        if self.find(token) is None:
            raise HotbedError("token_exists", f"There is already a token {info.name!r}.")
        return IssuedToken(info.name, info.scopes, info.ceiling, info.created_at, token)

    async def revoke(self, name: str) -> TokenInfo:
        """Its open requests end, and its schedules go. Raises HotbedError."""
        if (info := next((info for info in self.all() if info.name == name), None)) is None:
            raise HotbedError("token_not_found", f"There is no token {name!r}. See `hotbed token list`.")
        await self._database.write(*delete_token(name))
        for end in [end for end, user in self._requests.items() if user == name]:
            end()
        return info

    @contextlib.contextmanager
    def in_use(self, token: TokenInfo, end: Callable[[], None]) -> Iterator[None]:
        self._requests[end] = token.name
        try:
            yield
        finally:
            del self._requests[end]


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
