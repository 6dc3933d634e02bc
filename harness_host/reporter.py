"""Where an agent's events and records go."""

import asyncio
import os
from collections.abc import Callable
from time import monotonic_ns

import msgspec
from msgspec.structs import replace

from harness_host.supervisor_client import SupervisorClient
from hotbed.protocol.events import (
    MODEL_OUTPUT,
    EventPayload,
    OutputDelta,
    PermissionRequested,
    Rule,
    ThinkingDelta,
    ToolCall,
    ToolCallStreaming,
    TurnWarning,
    now,
)
from hotbed.protocol.frames import (
    Append,
    CheckRules,
    Progress,
    RequestApproval,
    Stages,
    Subject,
    Timed,
    frame_for,
)
from hotbed.protocol.records import StepRecord

_encode = msgspec.json.Encoder().encode


class Reporter:
    """For the turn's own agent: to the client, the log and the `[ttft]` line."""

    def __init__(self, supervisor: SupervisorClient, session_id: str, input_id: str) -> None:
        self.supervisor = supervisor
        self.session_id = session_id
        self.input_id = input_id
        self.parent_call_id: str | None = None
        self.timed = Timed({})
        self._timestamp = ""
        self._setup_from_ns = self._sent_ns = 0
        self._output_unseen = False
        self._announce: Callable[[], None] | None = None

    def start_clock(self, stages: Stages, setup_from_ns: int) -> None:
        self.timed.stages, self._setup_from_ns = dict(stages), setup_from_ns

    def announce_soon(self, announce: Callable[[], None]) -> None:
        """Call it ahead of any other event, but let the model's request go out first."""
        self._announce = announce
        asyncio.get_running_loop().call_soon(self._announce_now)

    def _announce_now(self) -> None:
        announce, self._announce = self._announce, None
        if announce:
            announce()
            self.supervisor.channel.flush()  # so that the supervisor is done with it before the model answers

    def emit(self, payload: EventPayload) -> None:
        if self._announce:
            self._announce_now()
        event_type = payload.event_type
        if self.supervisor.channel.flushed or not self._timestamp or event_type not in MODEL_OUTPUT:
            self._timestamp = now()  # deltas that arrived in one read share it
        self.supervisor.send(frame_for(payload, self._timestamp))

    async def check_rules(self, subjects: tuple[Subject, ...]) -> bool | None:
        """Whether the user's rules allow them, or None if a person must be asked."""
        return (await self.supervisor.ask(CheckRules(subjects))).ruled if subjects else None

    async def request_approval(self, call: ToolCall, reason: str, rules: list[Rule]) -> str | None:
        """Ask a person. Returns why the call is denied, if it is."""
        return (
            await self.supervisor.ask(RequestApproval(self.permission_request(call, reason, rules)))
        ).refusal

    def permission_request(self, call: ToolCall, reason: str, rules: list[Rule]) -> PermissionRequested:
        return PermissionRequested(
            "",
            call.call_id,
            call.tool_name,
            call.tool_args,
            reason,
            call.title,
            rules or None,
            parent_call_id=self.parent_call_id,
        )

    def warn(self, message: str) -> None:
        self.emit(TurnWarning(message))

    def delta(self, delta: OutputDelta | ThinkingDelta) -> None:
        self.emit(delta)
        if self._output_unseen:
            self._output_unseen = False
            self.supervisor.channel.flush()  # the first token does not wait for the rest of its packet

    def record(self, record: StepRecord) -> None:
        self.supervisor.send(Append(msgspec.Raw(_encode(record))))

    def on_sent(self) -> None:
        if not self._sent_ns:
            self._sent_ns = monotonic_ns()
            self.timed.stages["session_setup"] = self._sent_ns - self._setup_from_ns
            self._announce_now()

    def on_bytes_sent(self, count: int) -> None:
        if not self.timed.output_ns:
            self.timed.sent_bytes += count

    def on_outcome(self, name: str, value: str) -> None:
        if not self.timed.output_ns:
            self.timed.outcomes[name] = value

    def on_output(self) -> None:
        if not self.timed.output_ns:
            self.timed.output_ns = monotonic_ns()
            self._output_unseen = True
            asyncio.get_running_loop().call_soon(self.report_timing)

    def on_progress(self) -> None:
        self.supervisor.send(Progress())

    def report_timing(self) -> None:
        if self._output_unseen:  # it was the start of a call, which has no event until it is complete
            self._output_unseen = False
            self.emit(ToolCallStreaming())
        if self.timed.output_ns:
            self.timed.stages["model_ttft"] = self.timed.output_ns - self._sent_ns
        self.supervisor.send(self.timed)


class NestedReporter(Reporter):
    """For a sub-agent. Clients see its calls; its words and its history stay with it."""

    def __init__(self, parent: Reporter, call_id: str) -> None:
        super().__init__(parent.supervisor, parent.session_id, os.urandom(8).hex())
        self.timed = parent.timed
        self._parent = parent
        self.parent_call_id = call_id

    def emit(self, payload: EventPayload) -> None:
        self._parent.emit(replace(payload, parent_call_id=payload.parent_call_id or self.parent_call_id))

    def delta(self, delta: OutputDelta | ThinkingDelta) -> None:
        pass

    def record(self, record: StepRecord) -> None:
        pass

    def on_sent(self) -> None:
        pass

    def on_output(self) -> None:
        pass
