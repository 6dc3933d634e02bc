"""Puts a session's connections to the policy, and to whoever follows its running turn."""

from collections.abc import Mapping

from hotbed.policy.effects import ConnectFromCommand
from hotbed.policy.policy import Allow, Ask, Deny, Policy, Verdict, for_sandboxed_commands
from hotbed.policy.rules import offered_rules, subjects_of
from hotbed.protocol.events import NETWORK_TOOL, PermissionRequested
from hotbed.settings.home import Home
from supervisor.profiles.resolved import Resolved
from supervisor.rules import Rules
from supervisor.sessions.session import LiveSession
from supervisor.turns.live import LiveTurns
from supervisor.turns.state import TurnState
from supervisor.turns.turn import LiveTurn

_NO_TURN = "no turn is running, so nobody can be asked."


class SessionConnections:
    """The `Owner` of a session's network."""

    def __init__(self, session: LiveSession, turns: LiveTurns, rules: Rules, home: Home) -> None:
        self._session, self._turns, self._rules, self._home = session, turns, rules, home
        self._last = session.resolved

    @property
    def turn_id(self) -> str | None:
        turn = self._askable()
        return turn.input_id if turn else None

    @property
    def env(self) -> Mapping[str, str]:
        resolved = self._resolved()
        return resolved.tool_env if resolved else {}

    def decide(self, effect: ConnectFromCommand) -> Verdict:
        if (policy := self._policy()) is None:
            return Deny("The session has had no turn, so its commands cannot use the network.")
        if isinstance(verdict := policy.decide(effect), Ask):
            row = self._session.stored.row
            ruled = self._rules.verdict(row.session_id, row.workspace, subjects_of(policy, effect))
            if ruled is not None:
                return Allow() if ruled else Deny(f"A rule of the user's denies this: {verdict.reason}")
        return verdict

    async def ask(self, effect: ConnectFromCommand, reason: str) -> str | None:
        if (turn := self._askable()) is None or turn.run is None or (policy := self._policy()) is None:
            return _NO_TURN
        target, rules = {"host": effect.host, "port": effect.port}, offered_rules(subjects_of(policy, effect))
        request = PermissionRequested("", "", NETWORK_TOOL, target, reason, rules=rules)
        with turn.run.pause_timeouts():
            return (await turn.approvals.ask(request)).refusal

    def _policy(self) -> Policy | None:
        if (resolved := self._resolved()) is None:
            return None
        workspace = self._session.stored.row.workspace
        settings = for_sandboxed_commands(resolved.profile.settings)
        return Policy(
            settings, workspace, self._home, spill=self._home.spill, ceiling=resolved.profile.ceiling
        )

    def _running(self) -> LiveTurn | None:
        running = [turn for turn in self._turns.of(self._session) if turn.state.current is TurnState.RUNNING]
        return max(running, key=lambda turn: turn.in_conversation, default=None)

    def _askable(self) -> LiveTurn | None:
        """Not while another harness starts and looks for updates, just as when it is started ahead of the turn."""
        turn = self._running()
        return turn if turn and turn.run and turn.run.events.harness_started else None

    def _resolved(self) -> Resolved | None:
        """Between turns, the last one's settings hold."""
        if turn := self._running():
            self._last = turn.resolved
        return self._last
