"""The editor at the other end: what it says that it can do, and the way to it."""

from collections.abc import Iterable
from typing import Any

from acp import CLIENT_METHODS, RequestError, schema
from acp.core import AgentSideConnection, Connection
from pydantic import ValidationError

Json = dict[str, Any]
Update = Json  # a `SessionUpdate`, or a part of one

# The editor refused a request, gave a reply of another shape, or has gone.
REQUEST_FAILURES = (RequestError, ValidationError, ConnectionError)


class Editor:
    client: AgentSideConnection  # for requests

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.take_capabilities(None)

    def take_capabilities(self, offered: schema.ClientCapabilities | None) -> None:
        offered = offered or schema.ClientCapabilities()
        self.reads_files = bool(offered.fs and offered.fs.read_text_file)
        self.writes_files = bool(offered.fs and offered.fs.write_text_file)
        self.shows_forms = bool(offered.elicitation and offered.elicitation.form)
        self.shows_notices = bool(offered.session and offered.session.notices)
        self.shows_compactions = bool(offered.session and offered.session.compaction)
        self.runs_logins = bool(offered.auth and offered.auth.terminal)

    async def send(self, session_id: str, updates: Iterable[Update]) -> None:
        """As plain JSON, since a load sends thousands and a model for each is slow. Raises ConnectionError."""
        for update in updates:
            params = {"sessionId": session_id, "update": update}
            await self._connection.send_notification(CLIENT_METHODS["session_update"], params)
