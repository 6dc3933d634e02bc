"""Which sessions a list or a search takes in."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

_WRITTEN = "CASE WHEN type IN ('true', 'false', 'null') THEN type ELSE CAST(value AS TEXT) END"


class SessionFilter(Struct, frozen=True):
    workspace: str | None = None
    folders: Sequence[str] | None = None  # it lies in or below one of these
    agent: str | None = None  # by name
    metadata: dict[str, str] = {}  # a number or a truth value matches as it is written

    def condition(self) -> tuple[str, list[object]]:
        """As SQL on the table of sessions, with its parameters."""
        parts, values = ["1"], list[object]()
        if self.workspace:
            parts.append("workspace = ?")
            values.append(self.workspace)
        if self.folders is not None:
            parts.append("EXISTS (SELECT 1 FROM json_each(?) WHERE instr(workspace || '/', value) = 1)")
            values.append(msgspec.json.encode([folder.rstrip("/") + "/" for folder in self.folders]).decode())
        if self.agent:
            parts.append("json_type(agent_json) = 'text' AND json_extract(agent_json, '$') = ?")
            values.append(self.agent)
        for member in self.metadata.items():
            parts.append(f"EXISTS (SELECT 1 FROM json_each(metadata_json) WHERE key = ? AND {_WRITTEN} = ?)")
            values += member
        return " AND ".join(parts), values
