"""How a prompt's text names a server's resource, `@SERVER:URI`, or one of its prompts, `/SERVER:PROMPT`."""

import re
from collections.abc import Iterable

_PUNCTUATION = ".,;:!?)]'`"


def mention(server: str, uri: str) -> str:
    is_plain = not re.search(r"\s", uri) and uri == uri.rstrip(_PUNCTUATION)
    return f"@{server}:{uri}" if is_plain else f'@{server}:"{uri}"'


def mentions_in(text: str, servers: Iterable[str]) -> list[tuple[str, str]]:
    """Each server and URI once, in order. What an attached file says is not the person's own."""
    text = re.sub(r"(?s)<file path=.*?(\n</file>|\Z)", "", text)
    names = "|".join(map(re.escape, sorted(servers, key=len, reverse=True))) or "(?!)"
    found = re.findall(rf'(?<![^\s(\[])@({names}):(?:"([^"\n]+)"|([^\s"]+))', text)
    pairs = ((server, quoted or plain.rstrip(_PUNCTUATION)) for server, quoted, plain in found)
    return [pair for pair in dict.fromkeys(pairs) if pair[1]]


def command_name(server: str, prompt: str) -> str:
    """Without its slash."""
    return re.sub(r"\s+", "_", f"{server}:{prompt}")
