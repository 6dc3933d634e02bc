"""The output of `!` commands that no prompt has taken yet, kept from one chat to the session's next."""

import json
import os

from hotbed.settings.home import Home


def save(home: Home, session_id: str, outputs: list[str]) -> None:
    """After any that another chat has left. Raises OSError."""
    path = _path(home, session_id)
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "w", encoding="ascii") as file:
        file.write("".join(f"\n{json.dumps(output)}" for output in outputs))


def take(home: Home, session_id: str) -> list[str]:
    """It removes them, so that two chats do not both send them."""
    path = _path(home, session_id)
    try:
        with open(path, "rb") as file:
            os.unlink(path)
            lines = file.readlines()
    except FileNotFoundError:
        return []
    return [output for line in lines if (output := _output_in(line))]


def _output_in(line: bytes) -> str | None:
    try:
        return str(json.loads(line))
    except ValueError:  # it is empty, or a full disk cut it short
        return None


def _path(home: Home, session_id: str) -> str:
    """Beside the log, so that removing the session removes it too."""
    return os.path.join(home.sessions, session_id, "unsent_outputs")
