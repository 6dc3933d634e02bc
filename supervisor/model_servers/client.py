"""Small JSON requests to a model server, with the key, proxy and certificates that a turn would use."""

import asyncio
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
import orjson

from hotbed.settings.network import client_context
from hotbed.settings.profile import Endpoint

T = TypeVar("T")

TIMEOUT_S = 2.0
_BODY_LIMIT = 8 << 20


class NoAnswer(Exception):
    """The server may answer differently later."""


class Unreachable(NoAnswer):
    """It is down or still starting, which was quick to find out."""


async def fetch(
    endpoint: Endpoint,
    base_url: str,
    path: str,
    shape: type[T],
    body: object = None,
    timeout_s: float = TIMEOUT_S,
) -> T | None:
    """None if the server has no such route, or answers in another shape. A `body` makes it a POST."""
    status, content = await request(endpoint, base_url, path, body, timeout_s)
    return decoded(content, shape) if status == 200 else None


def decoded(content: bytes, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(content, type=shape)
    except (ValueError, RecursionError):
        return None


async def request(
    endpoint: Endpoint, base_url: str, path: str, body: object = None, timeout_s: float = TIMEOUT_S
) -> tuple[int, bytes]:
    """The status, which is 0 if the answer is not HTTP or is too long, and the content."""
    if endpoint.proxy and not endpoint.proxy.startswith("http://"):
        raise Unreachable  # aiohttp has no SOCKS, and nothing may go around the proxy
    url = urlsplit(base_url)
    headers = _headers(endpoint)
    netloc = url.netloc.rpartition("@")[2] if "authorization" in headers else url.netloc
    try:
        secure = url.scheme == "https"
        tls = await asyncio.to_thread(client_context, endpoint.ca_file, endpoint.ca_dir) if secure else True
        async with aiohttp.request(
            "GET" if body is None else "POST",
            url._replace(netloc=netloc, path=url.path + path).geturl(),
            data=None
            if body is None
            else aiohttp.BytesPayload(orjson.dumps(body), content_type="application/json"),
            headers=headers,
            ssl=tls,
            proxy=endpoint.proxy or None,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=timeout_s),
        ) as response:
            if response.status in (502, 503, 504):
                raise Unreachable
            return response.status, bytes(await _read(response))
    except aiohttp.ClientConnectorError as error:
        raise Unreachable from error
    except TimeoutError as error:
        raise NoAnswer from error
    except (aiohttp.ClientError, OSError, ValueError):
        return 0, b""


def _headers(endpoint: Endpoint) -> dict[str, str]:
    version = {"anthropic-version": "2023-06-01"} if endpoint.api == "anthropic" else {}
    return version | endpoint.key_headers() | {name.lower(): value for name, value in endpoint.headers}


async def _read(response: aiohttp.ClientResponse) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _BODY_LIMIT:
            raise ValueError("the answer is too long")
    return body
