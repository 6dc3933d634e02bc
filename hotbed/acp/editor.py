"""The editor at the other end: what it says that it can do, and the way to it."""

from collections.abc import Iterable

from hotbed.acp.connection import EditorConnection, Json

Update = Json  # a `SessionUpdate`, or a part of one


class Editor:
    def __init__(self, connection: EditorConnection) -> None:
        self.request, self._notify = connection.request, connection.notify
        self.take_capabilities(None)

    def take_capabilities(self, offered: object) -> None:
        self.reads_files = _has(offered, "fs", "readTextFile")
        self.writes_files = _has(offered, "fs", "writeTextFile")
        self.shows_forms = _has(offered, "elicitation", "form")
        self.shows_notices = _has(offered, "session", "notices")
        self.shows_compactions = _has(offered, "session", "compaction")
        self.runs_logins = _has(offered, "auth", "terminal")

    async def send(self, session_id: str, updates: Iterable[Update]) -> None:
        """Raises ConnectionError."""
        await self._notify("session/update", ({"sessionId": session_id, "update": each} for each in updates))


def _has(offered: object, group: str, name: str) -> bool:
    """A capability is `true` or an object. One of another shape counts as missing, as the protocol asks."""
    members = offered.get(group) if isinstance(offered, dict) else None
    value = members.get(name) if isinstance(members, dict) else None
    return value is True or isinstance(value, dict)
