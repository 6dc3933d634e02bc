"""The webhooks' URLs and secrets, which are kept in a private file and never in the database."""

import base64
import os
import re
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from hotbed.errors import HotbedError
from hotbed.protocol.events import now
from hotbed.protocol.webhooks import MessageType, NewWebhook
from hotbed.settings.addresses import is_private
from hotbed.settings.user_files import read_private, write_private

SECRET_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)  # as Standard Webhooks has it


class Webhook(Struct, frozen=True):
    name: str
    url: str
    secret: str
    types: tuple[MessageType, ...]
    created_at: str

    @classmethod
    def of(cls, wanted: NewWebhook) -> "Webhook":
        """Raises HotbedError."""
        secret = wanted.secret
        if secret is None:
            secret = SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()
        new = cls(wanted.name, wanted.url.strip(), secret.strip(), tuple(dict.fromkeys(wanted.types)), now())
        new.check()
        return new

    @property
    def key(self) -> bytes:
        encoded = self.secret.removeprefix(SECRET_PREFIX)
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)

    @property
    def origin(self) -> str:
        url = urlsplit(self.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"

    def check(self) -> None:
        """Raises HotbedError, which quotes neither the URL nor the secret."""
        try:
            url = urlsplit(self.url)
            is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_usable = False
        if not is_usable or re.search(r"[\0- \x7f]", self.url):
            raise HotbedError("bad_request", "A webhook needs a whole URL, such as https://example.com/hook.")
        if url.scheme == "http" and not is_private(url.hostname or ""):
            problem = "Messages would cross the internet unencrypted. Give an https:// URL."
            raise HotbedError("bad_request", problem)
        try:
            is_usable = len(self.key) in _KEY_BYTES
        except ValueError:
            is_usable = False
        if not is_usable:
            raise HotbedError("bad_request", f"A secret is {SECRET_PREFIX} and 24 to 64 bytes in base64.")

    def __repr__(self) -> str:
        return f"Webhook({self.name})"


def read_webhooks(path: str) -> list[Webhook]:
    """Raises HotbedError."""
    try:
        webhooks = msgspec.json.decode(read_private(path).strip() or "[]", type=list[Webhook])
        for webhook in webhooks:
            webhook.check()
    except msgspec.DecodeError as error:
        raise HotbedError("bad_setting", f"{path} is not valid: {error}. Mend or remove it.") from None
    except HotbedError as error:
        raise HotbedError("bad_setting", f"Cannot use {path}. {error.message}") from None
    return webhooks


def save_webhooks(path: str, webhooks: list[Webhook]) -> None:
    """Blocking. Raises OSError."""
    write_private(path, msgspec.json.format(msgspec.json.encode(webhooks)).decode() + "\n")
