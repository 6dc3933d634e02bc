"""The one pass over a log's records. It gives the live context, where that starts, and how each turn went."""

import itertools
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from cache.log import LogFrame, Position, Record
from hotbed.protocol import events
from hotbed.protocol.context import Context, Draft, with_note
from hotbed.protocol.records import (
    AgentSession,
    Answer,
    AssistantMessage,
    Charge,
    Compaction,
    ConfigurationRecord,
    Events,
    Handover,
    Intent,
    Note,
    ResumePoint,
    Rewind,
    SessionSettings,
    Step,
    StepKey,
    StoredEvent,
    Text,
    ToolResult,
    Usage,
    UserMessage,
    WaitingCall,
    WaitingRecord,
    Withdrawal,
    text_of,
)

_STEP_TYPES = frozenset({"user", "note", "assistant", "intent", "result", "agent_session", "withdrawal"})
# These change more of the context than its last steps.
REVISING_TYPES = frozenset({"compaction", "rewind", "withdrawal", "agent_session"})
_WAITING_TYPES = frozenset({"resume_point", "waiting_call", "answer", "handover"})
_DELTAS = frozenset({events.OutputDelta.event_type, events.ThinkingDelta.event_type}) | events.LIVE_TEXT
_StepRecord = UserMessage | Note | AssistantMessage | Intent | ToolResult | AgentSession | Withdrawal
_decode_record = msgspec.json.Decoder(_StepRecord).decode
_decode_waiting = msgspec.json.Decoder(WaitingRecord).decode
_decode_configuration = msgspec.json.Decoder(ConfigurationRecord).decode
_decode_charge = msgspec.json.Decoder(Charge).decode
_decode_key = msgspec.json.Decoder(StepKey).decode
_decode_events = msgspec.json.Decoder(Events).decode


class LoggedTurn(Struct):
    """What a log holds of one turn."""

    start: Position | None = None  # none of its records lies before this
    created_at: str = ""
    model: str = ""  # that it began with
    has_prompt: bool = False
    counts: bool = False  # as one of the session's turns, which a request for a compaction does not
    acknowledged: bool = False
    idempotency_key: str | None = None
    last_sequence: int = 0
    unresolved: list[str] = []  # the ids of permission requests
    encoded_terminal: bytes | None = None  # far smaller than the object, and a log may have many turns
    steered_into: str | None = None
    suspended: bool = False  # and nothing has happened since
    # These only if the fold keeps the context.
    replies: list[Draft] = []
    resume_point: ResumePoint | None = None
    asked: dict[str, WaitingCall] = {}  # in that step, by call_id
    answers: dict[str, Answer] = {}  # by request_id
    handover: Handover | None = None  # that no daemon has taken up

    def waiting_calls(self) -> list[events.PermissionRequested]:
        """The requests, answered or not, whose calls have yet to start. With any, the turn can go on from here."""
        point, last = self.resume_point, self.replies[-1] if self.replies else None
        if self.encoded_terminal or not (point and last and last.message and last.key.step == point.step):
            return []
        return [self.asked[call_id].request for call_id in last.not_started() if call_id in self.asked]

    def add_waiting(self, record: WaitingRecord) -> None:
        self.suspended &= isinstance(record, Handover) and record.point is not None  # it follows its event
        match record:
            case Handover():
                self.handover = record if record.point else None
            case ResumePoint():
                if self.resume_point and self.resume_point.step != record.step:
                    self.asked = {}
                self.resume_point = record
            case WaitingCall():
                self.asked[record.request.call_id] = record
            case Answer():
                self.answers[record.request_id] = record

    def settle(self, resolved: events.PermissionResolved) -> None:
        if resolved.request_id in self.unresolved:
            self.unresolved.remove(resolved.request_id)
        answer = self.answers.get(resolved.request_id)
        is_stored = any(call.request.request_id == resolved.request_id for call in self.asked.values())
        if is_stored and (answer is None or answer.refusal != resolved.reason):  # the turn was ending
            self.resume_point = None

    @property
    def terminal(self) -> StoredEvent | None:
        return msgspec.json.decode(self.encoded_terminal, type=StoredEvent) if self.encoded_terminal else None

    @property
    def usage(self) -> Usage:
        messages = filter(None, (reply.message for reply in self.replies))
        return sum((message.usage for message in messages if message.usage), Usage())


class Fold:
    """Takes frames in log order, from no later than the first step that the last compaction keeps.

    It decodes and holds only what is asked for: the messages with `context`, and the events with `turns`.
    With `input_id`, it passes over the records of all other turns.
    """

    def __init__(self, *, context: bool = False, turns: bool = False, input_id: str | None = None) -> None:
        self.live: Position | None = None  # where the live context starts, once a compaction has moved that
        self.end: Position | None = None
        self.turns: dict[str, LoggedTurn] = {}
        self.settings: list[SessionSettings] = []
        self.configuration: list[ConfigurationRecord] = []
        self.charges: list[Charge] = []
        self.first_prompt = self.title = ""
        self.first_mode: str | None = None  # the permission mode of the first turn that ran
        self._wants_context, self._wants_turns, self._input_id = context, turns, input_id
        self._context = Context()
        self._starts: dict[StepKey, Position] = {}  # of the live steps
        self._steps: dict[StepKey, Step | Draft] = {}
        self._note: Note | None = None
        self._withdrawn: set[str] = set()

    def over(self, frames: Iterable[LogFrame]) -> "Fold":
        for frame in frames:
            self.add(frame)
        return self

    def add(self, frame: LogFrame) -> None:
        """Raises msgspec.DecodeError. A type of record that is not known here is skipped."""
        for record in frame.records:
            if record.type in _STEP_TYPES:
                self._add_step(record, frame.start)
            elif record.type == "compaction":
                self._add_compaction(msgspec.json.decode(record.line, type=Compaction))
            elif record.type == "rewind" and not self._input_id:
                self._add_rewind(msgspec.json.decode(record.line, type=Rewind), frame.start)
            elif record.type == "events" and self._wants_turns:
                self._add_events(_decode_events(record.line), frame.start)
            elif record.type in _WAITING_TYPES and self._wants_turns and self._wants_context:
                waiting = _decode_waiting(record.line)
                if self._input_id in (None, waiting.input_id):
                    self._turn(waiting.input_id, frame.start).add_waiting(waiting)
            elif record.type in ("configuration", "metadata") and self._wants_turns:
                self.configuration.append(_decode_configuration(record.line))
            elif record.type == "charge" and self._wants_turns and not self._wants_context:
                self.charges.append(_decode_charge(record.line))
            elif record.type == "settings":
                self.settings.append(msgspec.json.decode(record.line, type=SessionSettings))
        self.end = frame.end

    def context(self) -> Context:
        """What the model is shown."""
        # Damage can leave results whose calls are gone, which no provider would accept.
        whole = (s for s in self._steps.values() if not isinstance(s, Draft) or s.message or s.started)
        self._context.kept = [s.exchange() if isinstance(s, Draft) else s for s in whole]
        self._context.note = self._note.text if self._note and self._note.key in self._steps else ""
        return self._context.without(self._withdrawn)

    def _add_step(self, record: Record, at: Position) -> None:
        message = _decode_record(record.line) if self._wants_context else None
        key = StepKey(message.input_id, message.step) if message else _decode_key(record.line)
        if self._input_id and self._input_id != key.input_id:
            return
        self._starts.setdefault(key, at)
        if self._wants_turns:
            self._add_to_turn(self._turn(key.input_id, at), record)
        if message:
            self._add_message(key, message)

    def _add_to_turn(self, turn: LoggedTurn, record: Record) -> None:
        turn.counts = True
        if record.type == "user":
            turn.has_prompt = True
            if not self.first_prompt:
                self.first_prompt = text_of(
                    msgspec.json.decode(record.line, type=UserMessage).content
                ).strip()

    def _add_message(self, key: StepKey, record: _StepRecord) -> None:
        step = self._steps.get(key)
        match record:
            case AssistantMessage() | Intent() | ToolResult():
                if not isinstance(step, Draft):
                    step = self._steps[key] = Draft(key)
                    if self._wants_turns:
                        self.turns[key.input_id].replies.append(step)
                step.add(record)
            case UserMessage():
                self._steps.setdefault(key, record)  # recovery writes it again if it cannot read the log
            case Note() if isinstance(step, UserMessage):
                self._steps[key], self._note = with_note(step, record.text), record
            case AgentSession():
                self._context.agent_session = record
            case Withdrawal():
                self._withdrawn.add(record.input_id)
                if self._note and self._note.input_id == record.input_id:
                    self._note = None

    def _add_compaction(self, compaction: Compaction) -> None:
        if self._wants_context:
            self._context.apply(compaction)
        # If `first_kept` was lost to damage, keeping too much is the safe mistake.
        if compaction.first_kept in self._starts:
            self.live = self._starts[compaction.first_kept]
            for key in list(itertools.takewhile(lambda key: key != compaction.first_kept, self._starts)):
                del self._starts[key]
                self._steps.pop(key, None)

    def _add_rewind(self, rewind: Rewind, at: Position) -> None:
        """The record holds the whole context, so nothing before it is live."""
        if not (earlier := rewind.context):
            return
        self.live, self._starts = at, {step.key: at for step in earlier.kept}
        if self._wants_context:
            self._steps, self._withdrawn = {step.key: step for step in earlier.kept}, set()
            self._context = Context(
                earlier.summary,
                list(earlier.carried),
                [],
                earlier.boundary,
                seen=earlier.seen,
                window=earlier.window,
                todos=earlier.todos,
            )
            holders = (step for step in reversed(earlier.kept) if _starts_with(step, earlier.note))
            self._note = next((Note(step.input_id, step.step, earlier.note) for step in holders), None)

    def _add_events(self, stored: Events, at: Position) -> None:
        if self._input_id and self._input_id != stored.input_id:
            return
        turn = self._turn(stored.input_id, at)
        for event in stored.events:
            turn.created_at, turn.last_sequence = turn.created_at or event.timestamp, event.sequence
            turn.suspended = event.event_type == events.RunSuspended.event_type
            if event.event_type in events.TERMINAL:
                turn.encoded_terminal = msgspec.json.encode(event)
            if event.event_type not in _DELTAS:
                self._add_event(stored.input_id, event, at)

    def _add_event(self, input_id: str, event: StoredEvent, at: Position) -> None:
        turn = self.turns[input_id]
        match payload := events.decode_payload(event.event_type, event.payload):
            case events.InputStored():
                turn.acknowledged, turn.idempotency_key = True, payload.idempotency_key
            case events.RunStarted():
                self.first_mode = self.first_mode or payload.permission_mode
                turn.model = payload.model
            case events.SessionTitled():
                self.title = payload.title
            case events.PermissionRequested():
                turn.unresolved.append(payload.request_id)
            case events.PermissionResolved():
                turn.settle(payload)
            case events.Steered():
                steer = self._turn(payload.input_id, at)
                steer.steered_into, steer.created_at = input_id, steer.created_at or event.timestamp
            case events.RunCompleted() | events.RunFailed() if payload.text:  # it ended in the queue
                turn.counts = True

    def _turn(self, input_id: str, at: Position) -> LoggedTurn:
        if input_id not in self.turns:
            self.turns[input_id] = LoggedTurn(at)
        return self.turns[input_id]


def _starts_with(step: Step, note: str) -> bool:
    return isinstance(step, UserMessage) and step.content[:1] == (Text(note),)
