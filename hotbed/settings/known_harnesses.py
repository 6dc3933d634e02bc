"""The agents that need no `[harnesses.NAME]` table, and what each needs inside the sandbox.

A path may start with `${VARIABLE:-DEFAULT}`, for a folder that the agent lets its user move.
"""

import os
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from hotbed.settings.declared import PermissionMode

_MOVABLE = re.compile(r"\$\{(\w+):-([^}]*)\}")


class KnownHarness(Struct, frozen=True):
    command: tuple[str, ...] = ()
    packages: str = ""  # on npm
    state: tuple[str, ...] = ()  # writable in every mode
    state_files: tuple[str, ...] = ()  # the same, in folders that are not
    # Read-only, even within `state`, since it says what the agent runs when it is later used without Hotbed.
    config: tuple[str, ...] = ()
    model_config: tuple[str, ...] = ()  # the same, and may give the address of its model
    hosts: tuple[str, ...] = ()
    keys: tuple[str, ...] | None = None
    variables: tuple[str, ...] = ()  # its own, which it gets although they may be secret
    env: dict[str, str] = {}
    ask_env: dict[str, str] = {}  # makes it ask before changes
    modes: dict[PermissionMode, str] = {}
    sandboxed_mode: str = ""  # in place of `modes`, since its own sandbox cannot start inside Hotbed's
    asks: bool = True  # before each change, when it is in the sandbox


def _under(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


_CLAUDE, _CODEX = "${CLAUDE_CONFIG_DIR:-~/.claude}", "${CODEX_HOME:-~/.codex}"
_PI = "${PI_CODING_AGENT_DIR:-~/.pi/agent}"
_OPENCODE_CONFIG = "${XDG_CONFIG_HOME:-~/.config}/opencode"
_CHATGPT = ("api.openai.com", "auth.openai.com", "chatgpt.com")
_CLAUDE_HOSTS = ("api.anthropic.com", "console.anthropic.com", "platform.claude.com", "claude.ai")

KNOWN_HARNESSES = {
    "claude": KnownHarness(
        ("claude-agent-acp",),
        "@agentclientprotocol/claude-agent-acp",
        state=(_CLAUDE,),
        config=(
            "${CLAUDE_CONFIG_DIR:-~}/.claude.json",
            *_under(
                _CLAUDE, "settings.local.json CLAUDE.md agents commands hooks local plugins rules skills"
            ),
        ),
        model_config=_under(_CLAUDE, "settings.json"),
        hosts=_CLAUDE_HOSTS,
        keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"),
        variables=("CLAUDE_*", "ANTHROPIC_*"),
        env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        # It asks, and Hotbed's policy answers.
        modes={"read-only": "default", "ask": "default", "workspace": "default", "full": "default"},
    ),
    "codex": KnownHarness(
        ("codex-acp",),
        "@agentclientprotocol/codex-acp",
        state=(_CODEX,),
        config=_under(
            _CODEX, ".env AGENTS.md AGENTS.override.md bin hooks.json packages plugins prompts rules skills"
        ),
        model_config=_under(_CODEX, "config.toml"),
        hosts=(*_CHATGPT, "*.chatgpt.com"),
        variables=("CODEX_*",),
        modes={
            "read-only": "read-only",
            "ask": "read-only",
            "workspace": "workspace-write",
            "full": "agent-full-access",
        },
        sandboxed_mode="agent-full-access",
        asks=False,
    ),
    "opencode": KnownHarness(
        ("opencode", "acp"),
        "opencode-ai",
        state=("${XDG_DATA_HOME:-~/.local/share}/opencode", "${XDG_STATE_HOME:-~/.local/state}/opencode"),
        state_files=_under(_OPENCODE_CONFIG, ".gitignore"),
        config=("${XDG_DATA_HOME:-~/.local/share}/opencode/bin",),
        model_config=_under(_OPENCODE_CONFIG, "opencode.json opencode.jsonc"),
        hosts=("opencode.ai", "*.opencode.ai", "models.dev", *_CHATGPT, *_CLAUDE_HOSTS),
        variables=("OPENCODE_*",),
        env={"OPENCODE_DISABLE_AUTOUPDATE": "1"},
        ask_env={"OPENCODE_PERMISSION": '{"edit": "ask", "bash": "ask"}'},
    ),
    "pi": KnownHarness(
        ("pi-acp",),
        "pi-acp @earendil-works/pi-coding-agent",
        state=(_PI, "~/.pi/pi-acp"),
        config=_under(
            _PI, "settings.json AGENTS.md SYSTEM.md APPEND_SYSTEM.md bin extensions git npm prompts skills"
        ),
        model_config=_under(_PI, "models.json"),
        hosts=(*_CHATGPT, *_CLAUDE_HOSTS),
        variables=("PI_*",),
        env={"PI_OFFLINE": "1"},  # no checks for updates
        asks=False,
    ),
}


def kind_of(command: Sequence[str]) -> str:
    """The known harness that a command starts, perhaps by its path or through a launcher. Empty if none."""
    programs = {os.path.basename(word).partition("@")[0] for word in command}
    programs |= {part for word in command if "/node_modules/" in word for part in word.split("/")}
    return next((name for name, known in KNOWN_HARNESSES.items() if known.command[0] in programs), "")


def expanded_path(path: str, env: Mapping[str, str]) -> str:
    path = _MOVABLE.sub(lambda found: env.get(found[1]) or found[2], path)
    home = env.get("HOME") or os.path.expanduser("~")
    return os.path.normpath(home + path[1:] if path.partition("/")[0] == "~" else path)
