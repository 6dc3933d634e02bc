"""What a person can start with a slash, as the API lists it."""

from typing import Literal

from msgspec import Struct


class SlashCommand(Struct):
    """A prompt that begins with `/` and this name starts it. `source` is its file, or the server that has it."""

    name: str
    kind: Literal["skill", "prompt", "mcp"]
    description: str
    argument_hint: str
    source: str


class CommandList(Struct):
    """Sorted by name. `warnings` tells of those that are left out."""

    commands: list[SlashCommand]
    warnings: list[str]
