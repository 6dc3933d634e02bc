"""The certificate with which the daemon serves TCP, if it has one."""

import os
import socket
import ssl

from hotbed.errors import HotbedError
from hotbed.settings.declared import DaemonSettings


class Certificate:
    def __init__(self, settings: DaemonSettings) -> None:
        self._files = tuple(
            map(os.path.expanduser, (settings.tls_cert, settings.tls_key or settings.tls_cert))
        )
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if any(self._files) else None

    def context_for(self, listener: socket.socket) -> ssl.SSLContext | None:
        return None if listener.family == socket.AF_UNIX else self._context

    def load(self) -> None:
        """For the connections that follow. Raises HotbedError, and then has changed nothing."""
        if self._context is None:
            return
        if not all(map(os.path.isabs, self._files)):
            raise HotbedError(
                "bad_setting", "HB_TLS_CERT, and HB_TLS_KEY if it is set, must be absolute paths."
            )
        try:  # on a spare one first, which a key that does not match would leave unusable
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._context):
                context.load_cert_chain(self._files[0], self._files[1], password="")
        except OSError as error:
            named = " and ".join(dict.fromkeys(self._files))
            raise HotbedError(
                "bad_setting", f"Cannot load a certificate and its key from {named}: {error}."
            ) from None
