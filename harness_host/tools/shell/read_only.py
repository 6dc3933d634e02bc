"""Recognises the few commands that provably change nothing."""

import re

# None of these has an option that writes a file or starts a program.
_PROGRAMS = frozenset({"cat", "echo", "grep", "head", "ls", "pwd", "stat", "tail", "true", "wc"})
_PLAIN_WORDS = re.compile(r"[\w ./,:=+@-]+", re.ASCII)


def is_read_only(command: str) -> bool:
    return bool(_PLAIN_WORDS.fullmatch(command)) and command.strip().partition(" ")[0] in _PROGRAMS
