"""The daemon's long-lived parts, put together. The API and the doctor work through these."""

from hotbed.settings.declared import DaemonSettings
from supervisor.access.tokens import Tokens
from supervisor.keep_alive import KeepAlives
from supervisor.session_control import SessionControl
from supervisor.sessions.repository import Sessions
from supervisor.turns.context import TurnDependencies
from supervisor.turns.intake import Intake
from supervisor.turns.live import LiveTurns
from supervisor.turns.recovery import TurnRecovery
from supervisor.worktree_control import WorktreeControl
from supervisor.worktrees.repository import Worktrees


class DaemonState:
    def __init__(
        self, settings: DaemonSettings, sessions: Sessions, parts: TurnDependencies, worktrees: Worktrees
    ) -> None:
        self.settings, self.sessions = settings, sessions
        self.database, self.reader, self.profiles = parts.database, parts.reader, parts.profiles
        self.pool, self.queue, self.rules = parts.pool, parts.queue, parts.rules
        self.sidecar, self.recorder = parts.sidecar, parts.recorder
        self.checkpoints, self.jobs = parts.checkpoints, parts.jobs
        self.keep_alives = KeepAlives(settings.keep_alive_ms)
        self.feed, self.tokens = parts.feed, Tokens(parts.database)
        self.turns = LiveTurns(parts.database, parts.queue, sessions.search, parts.feed)
        self.control = SessionControl(parts, sessions, self.turns)
        self.worktrees = WorktreeControl(worktrees, sessions, self.control)
        self.intake = Intake(parts, sessions, self.turns)
        self.recovery = TurnRecovery(parts, sessions, self.turns)
