"""`hotbed models --update`: fetches the database of models.dev, or a copy of it."""

import os
from collections.abc import Iterator

import httpx2

import hotbed
from hotbed.errors import HotbedError
from hotbed.settings.network import client_context, network_for

_LIMIT = 64 << 20
_TIMEOUT_S = 30


def fetch(source: str) -> bytes:
    """From a URL or a file. Raises HotbedError or OSError."""
    content = bytearray()
    for piece in _download(source) if "://" in source else _read(source):
        content += piece
        if len(content) > _LIMIT:
            raise HotbedError("too_large", f"The database is over the limit of {_LIMIT >> 20} MiB.")
    return bytes(content).removeprefix(b"\xef\xbb\xbf")


def _read(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield file.read(_LIMIT + 1)


def _download(url: str) -> Iterator[bytes]:
    try:
        network = network_for(url, os.environ)
        with httpx2.stream(
            "GET",
            url,
            headers={"user-agent": f"hotbed/{hotbed.__version__}"},
            proxy=network.proxy or None,
            verify=client_context(network.ca_file, network.ca_dir),
            trust_env=False,
            follow_redirects=True,
            timeout=_TIMEOUT_S,
        ) as response:
            if not response.is_success:
                raise HotbedError(
                    "bad_request", f"The database was not fetched: HTTP {response.status_code}."
                )
            yield from response.iter_bytes()
    except (httpx2.HTTPError, httpx2.InvalidURL, ImportError, ValueError) as error:  # SOCKS needs a package
        raise HotbedError("bad_request", f"The database was not fetched: {error}") from None
