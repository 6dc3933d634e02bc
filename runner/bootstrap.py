"""Reads a session's live context, and nothing before it. A successor then reads only what its predecessor adds."""

import contextlib
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from cache.log import LogError, Position, read_frames
from hotbed.errors import HotbedError
from hotbed.protocol.fold import REVISING_TYPES, Fold
from hotbed.protocol.frames import ExtendContext, LiveRange
from hotbed.protocol.records import Step


class ContextReader:
    """Raises HotbedError wherever it reads."""

    def __init__(self, live: LiveRange | None) -> None:
        fold = Fold(context=True)
        start = Position(live.offset, live.seq) if live and live.offset else None
        if live:
            with _reading():
                fold.over(read_frames(live.path, start, live.end))
        self.context = fold.context()
        self._end = fold.end or start
        self._later = Fold(context=True)  # of all that follows the first read
        self._added: list[Step] = []
        self._earlier_turns: set[str] | None = None
        self._additive = True

    def catch_up(self, live: LiveRange | None, *, turn_over: bool) -> ExtendContext | None:
        """What the context has gained. None if it has changed in another way, and must be read afresh."""
        if self._earlier_turns is None:
            self._earlier_turns = {step.input_id for step in self.context.steps}
        if live and self._additive:
            with _reading():
                for frame in read_frames(live.path, self._end, live.end):
                    self._additive &= REVISING_TYPES.isdisjoint(record.type for record in frame.records)
                    self._later.add(frame)
                    self._end = frame.end
        later, known = self._later.context(), len(self._added)
        steps = later.kept if turn_over else later.kept[:-1]  # the last may still get records
        self._additive &= steps[:known] == self._added
        self._additive &= self._earlier_turns.isdisjoint(step.input_id for step in steps[known:])
        if not self._additive:
            return None
        gained = ExtendContext(steps[known:], later.note or self.context.note)
        # A copy, since a harness in this process extends the one that it was given.
        self.context = replace(self.context, kept=self.context.kept + gained.steps, note=gained.note)
        self._added = steps
        return gained


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (LogError, OSError, msgspec.DecodeError) as error:
        message = f"The session's log cannot be read: {error}. Run `hotbed sessions verify` on the session."
        raise HotbedError("session_damaged", message) from None
