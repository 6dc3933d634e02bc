"""Rebuilds what the database knows about a log from the log itself. Blocking, and streaming."""

import contextlib
import os

import msgspec

from cache.log import LogError, Position, read_frames
from hotbed.protocol.events import RunCompleted, Todo
from hotbed.protocol.fold import Fold, LoggedTurn
from hotbed.protocol.frames import LiveRange
from hotbed.protocol.records import StoredEvent
from hotbed.settings.declared import MODES, PermissionMode
from supervisor.store.rows import SEQUENCE_JUMP, SessionRow, StoredState, TurnRow, position


def title_from(prompt: str) -> str:
    return " ".join(prompt[:200].split())[:80]


def steered_into(input_id: str) -> RunCompleted:
    """How a steer ends once that turn has taken it in."""
    return RunCompleted("success", {}, steered_into=input_id)


class LogIndex:
    """The database's rows for a log, from `start` on."""

    def __init__(self, path: str, session_id: str, start: Position | None = None) -> None:
        self._fold = fold = Fold(turns=True).over(read_frames(path, start))
        self.live, self.end = fold.live or start, fold.end or start
        self.turns = {
            input_id: _turn_row(session_id, input_id, turn) for input_id, turn in fold.turns.items()
        }
        self.charges = [charge for charge in fold.charges if charge.owner == session_id]

    def update(self, row: SessionRow) -> None:
        """For an index of the whole log."""
        self.update_tail(row)
        row.title = row.title or title_from(self._fold.first_prompt)
        row.turns = sum(turn.counts for turn in self._fold.turns.values())
        row.updated_at = max(row.updated_at, row.created_at, *(t.created_at for t in self.turns.values()))

    def update_tail(self, row: SessionRow) -> None:
        """For an index that began no later than the live context."""
        row.live_offset, row.live_seq = _columns(self.live)
        row.end_offset, row.end_seq = _columns(self.end)
        row.title = self._fold.title or row.title
        for change in self._fold.settings:
            row.apply(change)
        for record in self._fold.configuration:
            row.configure(record)


def read_turn(path: str, row: TurnRow) -> LoggedTurn:
    """With its replies, and none of another turn's."""
    frames = read_frames(path, position(row.log_offset, row.log_seq)) if os.path.exists(path) else ()
    fold = Fold(context=True, turns=True, input_id=row.input_id).over(frames)
    return fold.turns.get(row.input_id, LoggedTurn())


def todos_in(live: LiveRange) -> tuple[Todo, ...]:
    frames = read_frames(live.path, position(live.offset, live.seq), live.end)
    return Fold(context=True).over(frames).context().todos_before()


def first_turns_mode(path: str) -> PermissionMode | None:
    """For a log whose header has no limit. Damage is for the turn to report, if it is in its way."""
    fold = Fold(turns=True)
    with contextlib.suppress(OSError, LogError, msgspec.MsgspecError):
        for frame in read_frames(path):
            fold.add(frame)
            if fold.first_mode:
                break
    return next((mode for mode in MODES if mode == fold.first_mode), None)


def _turn_row(session_id: str, input_id: str, turn: LoggedTurn) -> TurnRow:
    row = TurnRow(session_id, input_id, turn.created_at, idempotency_key=turn.idempotency_key)
    row.log_offset, row.log_seq = _columns(turn.start)
    row.terminal = turn.encoded_terminal
    if turn.steered_into and not row.terminal:  # it is over, though a crash kept its ending out of the log
        ending = steered_into(turn.steered_into)
        row.terminal = msgspec.json.encode(StoredEvent.of(SEQUENCE_JUMP + 1, ending, turn.created_at))
    row.state = StoredState.RUNNING if turn.last_sequence and not row.terminal else StoredState.DONE
    return row


def _columns(at: Position | None) -> tuple[int, int]:
    return (at.offset, at.seq) if at else (0, 0)
