"""Agents' Markdown files, as people and Claude Code write them."""

import pytest

from hotbed.instructions.agents import find_agents
from hotbed.instructions.reader import Reader
from hotbed.settings.agents import BUILT_IN_TOOLS
from hotbed.settings.home import Home


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))

    def find(files, *, trusted=False):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode())
        reader = Reader(tmp_path / "work", Home(*[str(tmp_path / "home")] * 2), trusted=trusted)
        return {name: agent.definition for name, agent in find_agents(reader).items()}, reader.warnings

    return find


@pytest.mark.parametrize(
    "fields",
    [
        "tools: Read, Grep, mcp__docs",
        "tools: Read Grep mcp__docs,  # the safe ones",
        'tools: ["Read", "Grep", "mcp__docs__*"]',
        "tools:\n  - read\n  # - Bash\n  - grep\n  - mcp__docs",
        "tools:\n- Read\n- Grep\n- mcp__docs",
        'tools: "Read", "Grep", "mcp__docs"  # not Bash',
        "allowed-tools: Read, Grep, mcp__docs",
        "description: Use it when: asked\n<example>\nuser: hi\n</example>\n\ntools: Read, Grep, mcp__docs",
    ],
)
def test_a_list_of_tools_is_read_however_it_is_written(found, fields):
    text = f"\ufeff---\n{fields}\n---\nLook.\n".replace("\n", "\r\n")
    agents, warnings = found({"work/.claude/agents/scout.md": text})
    assert (agents["scout"].tools, agents["scout"].system_prompt) == (
        ("read", "grep", "mcp__docs__*"),
        "Look.",
    )
    assert not warnings


def test_claude_code_s_other_fields_have_their_counterparts(found):
    fields = "tools: Task(a, b), Bash\ndisallowedTools: Bash(rm:*)\nmodel: haiku\npermissionMode: plan\nmemory: user"
    agent = found({"user/.claude/agents/x.md": f"---\nname: lead\n{fields}\n---\nLead."})[0]["lead"]
    assert (agent.agents, agent.model, agent.permission_mode) == (("a", "b"), "fast", "read-only")
    assert [agent.offers(tool) for tool in ("task", "bash", "read")] == [True, False, False]


@pytest.mark.parametrize(
    "fields",
    [
        "tools: Bash(git diff:*)",
        "tools: Bash (git diff:*)",
        "tools: Bash(test $(cat x) * -o bash y)",
        "tools: [Bash(git add:*, bash x)]",
        "tools:\n  - 'Bash(echo (a) write b)'",
        "tools: NotebookEdit, BashOutput, KillShell",
        "tools:",
        'disallowedTools: "*", "Bash"',
    ],
)
def test_a_file_never_gets_more_tools_than_it_names(found, fields):
    agent = found({"work/.claude/agents/a.md": f"---\n{fields}\n---\nHm."})[0]["a"]
    assert not any(map(agent.offers, BUILT_IN_TOOLS))


@pytest.mark.parametrize(
    "fields", ["tools:\n  write: false", "tools: [Read", "tools: Bash(ls * ", "permission_mode: readonly"]
)
def test_a_file_whose_limits_are_unclear_is_left_out_with_a_warning(found, fields):
    agents, (warning,) = found({"work/.agents/agents/odd.md": f"---\n{fields}\n---\nHm."})
    assert not agents and "odd.md" in warning


def test_only_a_trusted_repository_replaces_an_agent_of_the_user_s(found):
    files = {"home/agents/a.md": "Mine.", "work/.agents/agents/a.md": "Theirs."}
    prompts = [found(files, trusted=trusted)[0]["a"].system_prompt for trusted in (False, True)]
    assert prompts == ["Mine.", "Theirs."]
