"""A prompt from the command line: its words, stdin and attached files."""

import sys
from collections.abc import Sequence
from typing import BinaryIO

import click

INPUT_LIMIT = 4 << 20


def read_limited(file: BinaryIO, name: str, limit: int = INPUT_LIMIT) -> bytes:
    if len(content := file.read(limit + 1)) > limit:
        raise click.UsageError(f"{name} is over the limit of {limit} bytes.")
    return content


def as_text(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise click.UsageError(f"{name} is not UTF-8 text (byte {error.start}).") from None


def compose(words: Sequence[str], paths: Sequence[str]) -> tuple[str, list[bytes]]:
    """The text and the images."""
    if words.count("-") > 1:
        raise click.UsageError("`-` stands for stdin, and can be given once. Quote a prompt that has dashes.")
    text = " ".join(f"\n\n{_stdin()}\n\n" if word == "-" else word for word in words).strip()
    if not text:
        raise click.UsageError("The prompt is empty.")
    parts, images = [text], []
    for path in paths:
        from hotbed.content.images import IMAGE_BYTES, image_type
        from hotbed.content.text import quoted_file

        with open(path, "rb") as file:
            is_image = image_type(file.peek())
            content = read_limited(file, path, IMAGE_BYTES if is_image else INPUT_LIMIT)
        if image_type(content):
            images.append(content)
        else:
            parts.append(
                quoted_file(path, as_text(content, f"{path} is no PNG, JPEG, GIF or WebP image, and"))
            )
    return "\n\n".join(parts), images


def _stdin() -> str:
    if sys.stdin is None:
        raise click.UsageError("`-` stands for stdin, which is closed.")
    return as_text(read_limited(sys.stdin.buffer, "stdin"), "stdin").strip("\n")
