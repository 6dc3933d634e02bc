"""Connects to Temporal."""

import os
import socket

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from hotbed.errors import HotbedError


def identity() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


async def connect(address: str) -> Client:
    """With the namespace, key and certificates of Temporal's own variables and config file."""
    try:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = address
        return await Client.connect(**config, identity=identity())
    except (RuntimeError, ValueError) as error:
        raise HotbedError("temporal_failed", f"Cannot connect to Temporal at {address}: {error}") from None
