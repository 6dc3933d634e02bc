"""Finishes a request: frames its body, compressed where the endpoint asks for that and it pays."""

import zlib

THRESHOLD_BYTES = 4 * 1024  # so that a continuation with one file in it is compressed too


def framed(head: bytes, body: list[bytes], size: int, encoding: str) -> list[bytes]:
    if encoding and size >= THRESHOLD_BYTES:
        packed = _compress(b"".join(body), encoding)
        if len(packed) < size:
            return framed(
                b"%bcontent-encoding: %b\r\n" % (head, encoding.encode()), [packed], len(packed), ""
            )
    return [b"%bcontent-length: %d\r\n\r\n" % (head, size), *body]


def _compress(body: bytes, encoding: str) -> bytes:
    if encoding == "gzip":
        return zlib.compress(body, level=1, wbits=31)
    import zstandard

    return zstandard.compress(body)
