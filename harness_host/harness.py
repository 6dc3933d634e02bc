"""What a harness is, and how any of them reports a turn's start and end."""

from collections.abc import Iterable
from typing import Protocol

from harness_host.reporter import Reporter
from harness_host.supervisor_client import SupervisorClient
from hotbed.errors import HotbedError
from hotbed.protocol.events import RunFailed, RunStarted, TerminalPayload
from hotbed.protocol.frames import RunHarness, Steer
from hotbed.settings.profile import Profile


class HarnessTurn(Protocol):
    async def run(self) -> None:
        """Emit exactly one terminal event, then clean up. A failure is that event, never an exception."""

    def cancel(self) -> None:
        """May come before `run`, and more than once."""

    def steer(self, steer: Steer) -> None:
        """An input that is never reported as `steered` runs as the next turn."""


class Harness(Protocol):
    """Made from a `LoadHarness` frame, for one turn."""

    def prime(self) -> None:
        """Begin whatever needs no prompt, and send `Ready` after it. Called again while the user types."""

    def expect_prompt(self) -> None:
        """A client has hinted that a prompt is coming. Comes after `prime`, and perhaps often."""

    def start(self, start: RunHarness, received_ns: int) -> HarnessTurn:
        """Priming may be finished, under way or never begun."""

    def close(self) -> None:
        """For one that is replaced before its turn."""


def announce_start(reporter: Reporter, started: RunStarted, warnings: Iterable[str]) -> None:
    reporter.emit(started)
    for warning in filter(None, warnings):
        reporter.warn(warning)


def stages_us(start: RunHarness) -> dict[str, int]:
    return {stage: ns // 1000 for stage, ns in start.stages.items()}


def explain_failure(error: Exception, profile: Profile, supervisor: SupervisorClient) -> RunFailed:
    """An error that was not foreseen is logged with its traceback."""
    if isinstance(error, HotbedError):
        return RunFailed(error.type, profile.redact(error.message))
    supervisor.log_error("harness_crashed", error)
    message = f"The harness failed with {type(error).__name__}. `hotbed logs` has the details."
    return RunFailed("harness_error", message)


def announce_end(reporter: Reporter, terminal: TerminalPayload, steps: int) -> None:
    """The supervisor adds the usage."""
    terminal.steps = steps
    reporter.emit(terminal)
