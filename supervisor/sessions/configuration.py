"""From a request's `agent`, `caller_tools` and `metadata` to the records that store them."""

from typing import Any

import msgspec
from msgspec import UNSET, Raw

from hotbed.content.schemas import require_shallow
from hotbed.errors import HotbedError
from hotbed.protocol.api import METADATA_LIMIT, ChangeSession, NewSession
from hotbed.protocol.records import Configuration, ConfigurationRecord, Metadata


def configuration_records(body: NewSession | ChangeSession) -> list[ConfigurationRecord]:
    """A new session gets none for what it leaves empty. Raises HotbedError."""
    fields: dict[str, Any] = {
        "agent": body.agent,
        "caller_tools": body.caller_tools,
        "metadata": body.metadata,
    }
    is_new = isinstance(body, NewSession)
    given = {name: value for name, value in fields.items() if value is not UNSET and (value or not is_new)}
    metadata = [Metadata(_encoded_metadata(given.pop("metadata")))] if "metadata" in given else []
    encoded = {name: Raw(msgspec.json.encode(value)) for name, value in given.items()}
    return [Configuration(**encoded), *metadata] if encoded else [*metadata]


def _encoded_metadata(metadata: dict[str, Any]) -> Raw:
    try:
        require_shallow(metadata)
    except ValueError as error:
        raise HotbedError("bad_request", f"`metadata` cannot be stored: {error}.") from None
    if len(encoded := msgspec.json.encode(metadata)) > METADATA_LIMIT:
        raise HotbedError("too_large", f"`metadata` is over the limit of {METADATA_LIMIT} bytes.")
    return Raw(encoded)
