"""Finds the agents that Markdown files define: front matter for the fields, and the body for the prompt."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.instructions.front_matter import as_flag, as_list, one_line, split_front_matter
from hotbed.instructions.reader import Reader, real
from hotbed.settings.agents import BUILT_IN_TOOLS, FAST_MODEL, AgentDefinition
from hotbed.settings.tool_names import PARTS_OF_TOOLS, own_names

NAME_LIMIT = 64
DESCRIPTION_LIMIT = 1024
_SHARED_FOLDERS = (".agents/agents", ".claude/agents")
_FOLDER_DEPTH = 2  # collections sort their agents into subfolders
_CLAUDE_MODES = {
    "plan": "read-only",
    "acceptEdits": "workspace",
    "bypassPermissions": "full",
    "default": None,
    "dontAsk": None,
    "auto": None,
}
_UNAPPLIED = {"hooks": "hooks", "mcpservers": "mcpServers", "maxturns": "maxTurns", "isolation": "isolation"}
_WITH_ARGUMENTS = re.compile(r"(\w+)\((.*)\)")


class AgentFile(NamedTuple):
    name: str
    definition: AgentDefinition
    path: Path
    from_user: bool
    digest: str  # of its text, which is what `hotbed trust` accepts
    warnings: list[str]  # for whoever uses this agent

    @property
    def needs_trust(self) -> bool:
        """It is a repository's, and could widen the mode or send the conversation to another provider."""
        widens = self.definition.permission_mode not in (None, "read-only")
        return not self.from_user and (widens or self.definition.model not in (None, FAST_MODEL))


def find_agents(reader: Reader) -> dict[str, AgentFile]:
    """By name. A file that cannot be used is left out with a warning."""
    agents: dict[str, AgentFile] = {}
    for agent in _agent_files(reader):
        agents.setdefault(agent.name, agent)
    return agents


def find_agent(reader: Reader, name: str) -> AgentFile:
    """Reads no more files than it must. Raises HotbedError."""
    others = []
    for agent in _agent_files(reader):
        if agent.name == name:
            return agent
        others.append(agent.name)
    known = f"The agents here are: {', '.join(sorted(set(others))[:50])}." if others else ""
    advice = known or f"Write {os.path.join(reader.home.config, 'agents', name)}.md to define it."
    problems = "".join(f" {warning}" for warning in reader.warnings[:5])
    raise HotbedError("unknown_agent", well_formed(f"There is no agent {name!r}. {advice}{problems}"))


def _agent_files(reader: Reader) -> Iterator[AgentFile]:
    for folder, from_user in _folders(reader).items():
        for path in _markdown_in(reader, folder, _FOLDER_DEPTH):
            try:
                if text := reader.text(path, from_user=from_user):
                    yield _parse(path, text, from_user)
            except (HotbedError, ValueError) as error:
                reader.leave_out("agent", path, error)


def _folders(reader: Reader) -> dict[Path, bool]:
    """With whether each is the user's. Without trust, a repository cannot replace one of the user's agents."""
    user_home = real(os.path.expanduser("~"))
    users = [Path(reader.home.config, "agents"), *(user_home / name for name in _SHARED_FOLDERS)]
    nearest = [folder / name for folder in reversed(reader.folders) for name in _SHARED_FOLDERS]
    return {folder: folder in users for folder in (nearest + users if reader.trusted else users + nearest)}


def _markdown_in(reader: Reader, folder: Path, depth: int) -> Iterator[Path]:
    for name in reader.names_in(folder, "agent"):
        if name.startswith(".") or name.lower() == "readme.md":
            continue
        if name.lower().endswith(".md"):
            yield folder / name
        elif depth > 1 and os.path.isdir(folder / name):
            yield from _markdown_in(reader, folder / name, depth - 1)


def _parse(path: Path, text: str, from_user: bool) -> AgentFile:
    """Raises ValueError."""
    written, body = split_front_matter(text)
    fields = {key.replace("-", ""): value for key, value in written.items() if value}
    name = one_line(fields.get("name", ""), NAME_LIMIT) or one_line(path.stem, NAME_LIMIT)
    unapplied = [f"`{spelling}`" for key, spelling in _UNAPPLIED.items() if key in fields]
    mode = fields.get("permissionmode")
    values: dict[str, object] = {
        "description": one_line(fields.get("description") or body, DESCRIPTION_LIMIT),
        "append_prompt" if as_flag(fields.get("append", "")) else "system_prompt": body or None,
        "model": _model(fields.get("model", "")),
        "permission_mode": _CLAUDE_MODES.get(mode, mode) if mode else None,
        "instructions": as_flag(fields.get("instructions", "true")),
        "memory": as_flag(fields.get("memory", "true")),
        "disallowed_tools": _disallowed(as_list(fields.get("disallowedtools", ""))),
        "agents": as_list(fields["agents"]) if "agents" in fields else None,
    }
    # The second is a skill's spelling, and a common slip.
    listed = written.get("tools", fields.get("allowedtools", "*"))
    if listed.lower() not in ("*", "all", "inherit"):
        values["tools"], agents, unknown = _allowed(as_list(listed))
        values["agents"] = values["agents"] if agents is None else agents
        unapplied += [f"the tool {tool}" for tool in unknown]
    warnings = [well_formed(f"The agent {path} goes without {', '.join(unapplied)}.")] if unapplied else []
    digest = hashlib.sha256(text.encode()).hexdigest()
    return AgentFile(name, msgspec.convert(values, AgentDefinition), path, from_user, digest, warnings)


def _model(written: str) -> str | None:
    """Claude Code's `sonnet`, `opus` and `inherit` name no provider, so they leave the model as it is."""
    if "/" in written:
        return written
    return FAST_MODEL if written == FAST_MODEL or "haiku" in written.lower() else None


def _allowed(entries: list[str]) -> tuple[list[str], list[str] | None, list[str]]:
    """The tools, the agents that `Task(…)` names, and the entries that cannot be honoured.

    `Bash(git diff:*)` is one of those, since the whole tool would be more than its author gave.
    """
    tools: list[str] = []
    agents: list[str] | None = None
    unmet: dict[str, str] = {}  # by entry, the tool that would cover it
    for entry in entries:
        limited = _WITH_ARGUMENTS.fullmatch(entry)
        name = limited[1] if limited else entry
        names, is_part = own_names(name), bool(limited and limited[2] != "*")
        if limited and is_part and names == ("task",):
            agents = [*(agents or ()), *as_list(limited[2])]
        elif is_part or name in PARTS_OF_TOOLS:
            unmet[entry] = names[0]
            continue
        tools += names  # also one that is not built in, which may be a caller's
        if entry[:1].isupper() and names[0] not in BUILT_IN_TOOLS:
            unmet[entry] = ""
    return list(dict.fromkeys(tools)), agents, [entry for entry, tool in unmet.items() if tool not in tools]


def _disallowed(entries: list[str]) -> list[str]:
    """An entry for a part of a tool takes all of it away."""
    return [name for entry in entries for name in own_names(entry.partition("(")[0])]
