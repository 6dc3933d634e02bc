"""The API's requests and replies about tokens."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hotbed.protocol.api import Body
from hotbed.settings.ceiling import Ceiling

TOKEN_NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}"
Scope = Literal["metrics", "read", "run", "admin"]


class NewToken(Body):
    """`run` includes `read`, and needs a ceiling. `admin` includes all, and takes none."""

    name: Annotated[str, Meta(pattern=rf"^{TOKEN_NAME}$(?!\n)")]
    scopes: Annotated[tuple[Scope, ...], Meta(min_length=1, max_length=4)]
    ceiling: Ceiling | None = None


class TokenInfo(Struct, frozen=True):
    name: str
    scopes: tuple[Scope, ...]
    ceiling: Ceiling | None
    created_at: str


class IssuedToken(TokenInfo, frozen=True):
    """Only a hash of `token` is stored, so it cannot be shown again."""

    token: str


class TokenList(Struct):
    """Oldest first."""

    tokens: list[TokenInfo]
