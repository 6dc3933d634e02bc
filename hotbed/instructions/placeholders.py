"""Puts a person's arguments into a saved prompt, and finds the commands whose output it asks for."""

import re
import shlex
from typing import NamedTuple

from hotbed.instructions.reader import FILE_LIMIT

_COMMAND = re.compile(r"(?<![^\s(\"'])!`([^`\n]+)`|^```![ \t]*\n((?:(?!```).*\n)*+)```", re.MULTILINE)
_INDEXED = r"\$ARGUMENTS\[(\d{1,4})\]"
# Such as $100 or $1.50 is a price.
_PLACEHOLDER = re.compile(rf"(\\?)(?:{_INDEXED}|\$(\d)(?![.,]?\d)|\$([A-Za-z_]\w*|@))", re.ASCII)
_WORD = re.compile(r"""\"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")


class EmbeddedCommand(NamedTuple):
    written: str  # as the file has it
    script: str  # for bash, which gets the arguments as variables, so that they stay text


def filled_in(body: str, typed: str, names: list[str]) -> list[str | EmbeddedCommand]:
    """The body's parts in order. Raises ValueError if they would be too long."""
    arguments = _Arguments(body, typed, names)
    if len(_PLACEHOLDER.findall(body)) * len(typed) > 16 * FILE_LIMIT:
        raise ValueError("its arguments are too long to be repeated so often")
    parts: list[str | EmbeddedCommand] = []
    position = 0
    for command in _COMMAND.finditer(body):
        parts.append(_PLACEHOLDER.sub(arguments.value, body[position : command.start()]))
        parts.append(EmbeddedCommand(command[0], arguments.script(command[1] or command[2])))
        position = command.end()
    return [*parts, _PLACEHOLDER.sub(arguments.value, body[position:])]


class _Arguments:
    def __init__(self, body: str, typed: str, names: list[str]) -> None:
        self._words = ["".join(quoted) for quoted in _WORD.findall(typed)]
        self._named = {name: self._word(index) for index, name in enumerate(names)} | {"ARGUMENTS": typed}
        # Claude Code counts from $0. Its earlier versions count from $1, as pi and opencode do.
        used = _PLACEHOLDER.findall(_COMMAND.sub("", body))
        self._first = 0 if any(digit == "0" and not escape for escape, _, digit, _ in used) else 1

    def value(self, placeholder: re.Match[str]) -> str:
        escape, index, digit, name = placeholder.groups()
        name = "ARGUMENTS" if name == "@" else name
        if name and name not in self._named:
            return placeholder[0]
        if escape:
            return placeholder[0][1:]
        return self._named[name] if name else self._word(int(index) if index else int(digit) - self._first)

    def script(self, command: str) -> str:
        variables = [
            f"{name}={shlex.quote(value)}" for name, value in self._named.items() if name.isidentifier()
        ]
        variables.append(f"__words=({shlex.join(self._words)})")
        if self._first == 0:
            command = re.sub(r"\$0\b", "${__words[0]}", command)
        positional = shlex.join(self._words[1 - self._first :])
        return "\n".join([*variables, f"set -- {positional}", re.sub(_INDEXED, r"${__words[\1]}", command)])

    def _word(self, index: int) -> str:
        return self._words[index] if index < len(self._words) else ""
