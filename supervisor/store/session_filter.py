"""Which sessions a list or a search takes in."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct


class SessionFilter(Struct, frozen=True):
    workspace: str | None = None
    folders: Sequence[str] | None = None  # it lies in or below one of these

    def condition(self) -> tuple[str, list[object]]:
        """As SQL on the table of sessions, with its parameters."""
        parts, values = ["1"], list[object]()
        if self.workspace:
            parts.append("workspace = ?")
            values.append(self.workspace)
        if self.folders is not None:
            parts.append("EXISTS (SELECT 1 FROM json_each(?) WHERE instr(workspace || '/', value) = 1)")
            values.append(msgspec.json.encode([folder.rstrip("/") + "/" for folder in self.folders]).decode())
        return " AND ".join(parts), values
