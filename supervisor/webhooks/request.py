"""One attempt at a delivery: a POST that is signed as Standard Webhooks specifies."""

import asyncio
import base64
import hmac
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp

import hotbed
from hotbed.content.rate_limits import delay_in_headers
from hotbed.settings.network import client_context, network_for
from supervisor.webhooks.endpoints import Webhook

_TIMEOUT_S = 15


class RequestFailure(NamedTuple):
    error: str  # never has the URL, which may be a secret
    retry_after_s: float = 0
    is_final: bool = False


async def post(
    webhook: Webhook, message_id: str, body: bytes, env: Mapping[str, str]
) -> RequestFailure | None:
    """`env` names any proxy and certificates. The answer's body is never read."""
    network = network_for(webhook.url, env)
    if network.proxy and not network.proxy.startswith("http://"):
        return RequestFailure("A webhook can go through an http:// proxy only. List its host in NO_PROXY.")
    try:
        secure = webhook.origin.startswith("https:")
        tls = await asyncio.to_thread(client_context, network.ca_file, network.ca_dir) if secure else True
        async with aiohttp.request(
            "POST",
            webhook.url,
            data=body,
            headers=_headers(webhook, message_id, body),
            ssl=tls,
            proxy=network.proxy or None,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_S),
        ) as response:
            return _failure_of(response)
    except TimeoutError:
        return RequestFailure(f"No answer came within {_TIMEOUT_S} s.")
    except aiohttp.ClientConnectorCertificateError as error:
        return RequestFailure(f"Its certificate is not trusted: {error.certificate_error}")
    except aiohttp.ClientConnectorDNSError:
        return RequestFailure("Its host name could not be resolved.")
    except aiohttp.ClientSSLError:
        return RequestFailure("The TLS handshake failed.")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        number = error.errno if isinstance(error, OSError) else None
        return RequestFailure(
            f"The request failed: {os.strerror(number) if number else type(error).__name__}."
        )


def _headers(webhook: Webhook, message_id: str, body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signature = hmac.digest(webhook.key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "user-agent": f"hotbed/{hotbed.__version__}",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _failure_of(response: aiohttp.ClientResponse) -> RequestFailure | None:
    if 200 <= response.status < 300:
        return None
    if 300 <= response.status < 400:
        return RequestFailure(
            f"It answered {response.status}, and no redirect is followed. Give the final URL."
        )
    wait_s = delay_in_headers({name.lower(): value for name, value in response.raw_headers}) or 0
    return RequestFailure(f"It answered {response.status}.", wait_s, is_final=response.status == 410)
