"""The images that every provider accepts."""

import re

IMAGE_BYTES = 3_750_000  # 5 MB as base64, which is the most that Anthropic takes

_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


def image_type(head: bytes) -> str:
    """The media type of a file that starts so, or "". Providers refuse a type that the bytes belie."""
    found = _SIGNATURES.match(head)
    return f"image/{found.lastgroup}" if found else ""
