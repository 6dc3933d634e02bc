"""What a tool is. A call is prepared, which has no effects, then scheduled and run by the agent loop."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from harness_host.model.types import ToolDefinition
from hotbed.errors import HotbedError
from hotbed.policy.effects import Effect
from hotbed.policy.policy import Ask, Deny, Policy
from hotbed.policy.rules import offered_rules, subjects_of
from hotbed.processes.child import ChildProcess
from hotbed.protocol.events import CallDiff, Rule, Todo
from hotbed.protocol.frames import Subject
from hotbed.protocol.records import Content, Seen
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import TurnSettings
from hotbed.settings.home import Home


class ToolError(Exception):
    """A failure that the model should read. It becomes the call's result."""


class UnknownOutcome(ToolError):
    """The call was made, and nobody knows what came of it."""


def check_workspace(workspace: Path) -> None:
    if not os.path.isdir(workspace):
        raise HotbedError("workspace_not_found", f"The workspace {workspace} was moved or deleted.")


class Processes(Protocol):
    """Every process that a tool starts goes through here, so that none outlives its turn."""

    def start(self, argv: Sequence[str], **options: Any) -> ChildProcess:
        """Start a program in its own session, with Popen's options (descriptors, never PIPE)."""

    async def announced(self, pid: int) -> None:
        """Returns once the supervisor knows that group. A command must not start before this."""


@dataclass
class ToolContext:
    workspace: Path
    home: Home
    session_id: str
    settings: TurnSettings
    env: Mapping[str, str]  # the caller's, without keys
    readable: tuple[Path, ...]  # outside the workspace, yet free to read: skills
    processes: Processes
    approve: Callable[[str, list[Rule]], Awaitable[None]]  # asks a person; raises ToolError if denied
    summarise: Callable[[str, str], Awaitable[str]] | None = None  # (instruction, text), on the fast model
    redact: Callable[[str], str] = str  # what hides secrets in results
    under_ask: bool = False  # see `Policy`
    ceiling: Ceiling | None = None
    check_rules: Callable[[tuple[Subject, ...]], Awaitable[bool | None]] | None = None
    allowed_by_rule: set[Effect] = field(default_factory=set)  # when last authorized, so no person saw them
    spill_folder: str = field(init=False)  # where output goes that is too long for a result

    def __post_init__(self) -> None:
        self.spill_folder = os.path.join(self.home.spill, self.session_id)

    @cached_property
    def policy(self) -> Policy:
        return Policy(
            self.settings,
            str(self.workspace),
            self.home,
            spill=self.spill_folder,
            session_id=self.session_id,
            readable=map(str, self.readable),
            under_ask=self.under_ask,
            env=lambda: self.env,
            ceiling=self.ceiling,
        )

    async def authorize(self, *effects: Effect) -> None:
        """Returns once the policy, a rule or a person allows them. Raises ToolError."""
        match self.policy.decide(*effects):
            case Ask(reason):
                await self.get_approval(reason, effects)
            case Deny(reason):
                raise ToolError(reason)

    async def get_approval(self, reason: str, effects: Sequence[Effect]) -> None:
        subjects = subjects_of(self.policy, *effects)
        match await self.check_rules(subjects) if self.check_rules else None:
            case True:
                self.allowed_by_rule.update(effects)
            case False:
                raise ToolError(
                    f"Permission denied: a rule of the user's says no. It was needed because: {reason}"
                )
            case None:
                await self.approve(reason, offered_rules(subjects))
                self.allowed_by_rule.difference_update(effects)


@dataclass
class Observed:
    """What a call has learnt so far, filled in as it runs."""

    seen: tuple[Seen, ...] = ()  # what the model will have seen of files, if it gets the result whole
    output: Callable[[], str] | None = None  # takes what a command has printed, should the call be cancelled
    recent_output: Callable[[], tuple[int, str]] | None = None  # see `OutputCapture.recent`
    diff: CallDiff | None = None
    todos: tuple[Todo, ...] | None = None


@dataclass(frozen=True)
class Action:
    """A prepared call."""

    run: Callable[[], Awaitable[Content | str]]  # raises ToolError; may be cancelled
    effects: tuple[Effect, ...] = ()  # authorized before it runs; `run` authorizes any that it finds later
    side_effects: bool = True  # then its intent is synced before it runs
    records_intent: bool = True  # without one, a new runner may run it again
    observed: Observed = field(default_factory=Observed)
    folders: tuple[str, ...] = ()  # where it works, if its effects do not say
    prints_log: bool = False  # of a long result that tells of a failure, only what matters is shown
    preview: Callable[[], CallDiff | None] | None = None  # for an approval; raises ToolError if `run` would


class Tool(Protocol):
    @property
    def definition(self) -> ToolDefinition: ...

    def prepare(self, arguments: dict[str, Any]) -> Action:
        """Called just before `run`, after every earlier barrier. Raises ToolError."""

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        """Whether the call may overlap others that say the same. Never raises; in doubt, False."""
