"""What the code that works on a turn is given: the parts of the daemon, and those of the turn itself."""

from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from cache.resident import ResidentReader
from hotbed.protocol.frames import TurnKind
from supervisor.checkpoints.repository import Checkpoints
from supervisor.jobs.repository import Jobs
from supervisor.mcp.sidecar import Sidecar
from supervisor.profiles.resolver import Profiles
from supervisor.rules import Rules
from supervisor.runners.pool import Pool
from supervisor.sessions.global_feed import GlobalFeed
from supervisor.sessions.session import LiveSession
from supervisor.store.database import Database
from supervisor.telemetry.recorder import Recorder
from supervisor.telemetry.ttft import Timing
from supervisor.turns.approvals import Approvals
from supervisor.turns.ledger import Ledger
from supervisor.turns.prefill import Prefiller
from supervisor.turns.queue import Queue
from supervisor.turns.state import StateMachine
from supervisor.turns.writer import TurnWriter


@dataclass(frozen=True)
class TurnDependencies:
    """The parts of the daemon that every turn uses."""

    database: Database
    reader: ResidentReader
    profiles: Profiles
    pool: Pool
    queue: Queue
    sidecar: Sidecar
    recorder: Recorder
    prefiller: Prefiller
    checkpoints: Checkpoints
    rules: Rules
    jobs: Jobs
    feed: GlobalFeed
    ledger: Ledger


class TurnContext(Struct, frozen=True, eq=False):
    session: LiveSession
    input_id: str
    kind: TurnKind
    is_first: bool  # of its session's conversation
    state: StateMachine
    writer: TurnWriter
    approvals: Approvals
    timing: Timing
    output_schema: dict[str, Any] | None

    @property
    def in_conversation(self) -> bool:
        return self.kind is not TurnKind.SIDE_QUESTION
