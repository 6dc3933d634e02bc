"""Imports two libraries without the parts that the daemon never uses, which are a tenth of its memory."""

import os
import sys


def import_lightly() -> None:
    # structlog takes up rich if it is installed, for tracebacks that would also print local variables.
    sys.modules["rich"] = None  # type: ignore[assignment]
    import structlog  # noqa: F401

    del sys.modules["rich"]

    # aiohttp's client loads every CA certificate on import. Pass a context of your own to use it over TLS.
    chosen = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    import aiohttp  # noqa: F401

    if chosen is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = chosen
