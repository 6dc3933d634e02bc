"""A runner's events on their way to the turn's clients, and what they tell of the turn."""

from time import monotonic_ns
from typing import Literal

import structlog

from hotbed.protocol import events
from hotbed.protocol.frames import EventFrame, Resume
from supervisor.checkpoints.recording import Recording
from supervisor.runners.pool import Pool
from supervisor.sessions.feed import TurnFeed
from supervisor.store.index import steered_into
from supervisor.turns.context import TurnContext

log = structlog.get_logger()


class RunEvents:
    heard = harness_started = False
    running_tasks = 0  # sub-agents, whose calls wait for a model

    def __init__(
        self, turn: TurnContext, pool: Pool, recording: Recording, resume: Resume | None, sidecar_reused: bool
    ) -> None:
        self.running_calls = len(resume.announced) if resume else 0
        self.offered: dict[str, TurnContext] = {}  # steers, by input_id
        self.steers_taken: list[TurnFeed] = []
        self._turn, self._writer, self._timing = turn, turn.writer, turn.timing
        self._pool, self._recording = pool, recording
        self._resume, self._sidecar_reused = resume, sidecar_reused

    @property
    def awaits_model(self) -> bool:
        return self.harness_started and (self.running_calls <= 0 or self.running_tasks > 0)

    def publish(self, frame: EventFrame) -> Literal["first_output", "logged"] | None:
        """The model's output passes through undecoded, and waits for a later write to the log."""
        timing, self.heard = self._timing, True
        if frame.event_type in events.MODEL_OUTPUT:
            self._writer.relay(frame)
            if not (timing.delivered_ns or self._resume):
                timing.delivered_ns, timing.first_output = monotonic_ns(), self._writer.feed.sequence
                return "first_output"
        elif frame.event_type in events.LIVE_TEXT:
            self._writer.relay(frame)
        elif isinstance(event := frame.decoded(), events.RunStarted):
            self._publish_start(event, frame.timestamp)
        else:
            self._writer.relay(frame)
            self._observe(event)
            self._writer.write()
            return "logged"
        return None

    def _publish_start(self, started: events.RunStarted, timestamp: str) -> None:
        self.harness_started = True
        if self._resume and self._resume.at != "prompt":
            self._writer.publish(events.RunResumed(started.runner_pid), timestamp)
            return
        timing, started.sidecar_reused = self._timing, self._sidecar_reused
        self._writer.publish(started, timestamp)
        timing.in_process = started.harness_in_process
        timing.stages |= {stage: us * 1000 for stage, us in started.stages_us.items()}
        if timing.start == "primed":
            if not started.primed:
                timing.start, timing.miss = "blank", "files_changed"
            self._pool.count_start(timing.start, timing.miss)

    def _observe(self, event: events.EventPayload) -> None:
        turn = self._turn
        match event:
            case events.TurnWarning():
                log.warning(
                    "turn_warning", session_id=turn.session.id, input_id=turn.input_id, message=event.message
                )
            case events.ToolCall():
                self._observe_call(event)
            case events.CompactionEnded():
                self._timing.compaction_failed = event.error or ""
            case events.Steered() if steer := self.offered.pop(event.input_id, None):
                steer.state.end(steered_into(turn.input_id))
                self.steers_taken.append(steer.writer.feed)

    def _observe_call(self, call: events.ToolCall) -> None:
        change = 1 if call.phase == "started" else -1
        self.running_calls += change
        if call.tool_name == "task":
            self.running_tasks += change
        if call.phase == "started":
            self._recording.note_activity()
        else:
            self._recording.call_ended(call.call_id)
        if self._timing.steps:
            self._timing.steps.note_call(call)
