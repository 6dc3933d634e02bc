"""A reply as it streams in, whatever the wire format. It tells the listener of each part."""

import os
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from harness_host.model.arguments import ObjectScanner, lenient_object
from harness_host.model.markup import NO_HINTS, MarkupFilter, MarkupHints
from harness_host.model.types import ReplyListener
from hotbed.content.text import DeltaJoiner, well_formed
from hotbed.protocol.records import Call, ReplyContent, Text, Thinking, Usage

Stop = Literal["end", "length", "refusal", "window"]
MAX_CHARACTERS = 16_000_000  # of text, thinking and arguments together
MAX_CALLS = 1000


class ReplyTooLarge(Exception):
    """Its argument is the limit, with its unit."""


class BlockDraft:
    def __init__(self) -> None:
        self.replay: dict[str, Any] | None = None
        self._parts: list[str] = []
        self._joiner: DeltaJoiner | None = None  # ASCII needs none

    @property
    def text(self) -> str:
        return "".join(self._parts)

    @property
    def empty(self) -> bool:
        return not self._parts

    def add(self, delta: str, *, final: bool = False) -> str:
        """Returns the part of `delta` that is ready to show."""
        if self._joiner or not delta.isascii():
            self._joiner = self._joiner or DeltaJoiner()
            delta = self._joiner.feed(delta, final=final)
        if delta:
            self._parts.append(delta)
        return delta


class TextDraft(BlockDraft):
    pass


class ThinkingDraft(BlockDraft):
    pass


class CallDraft(BlockDraft):
    def __init__(self) -> None:
        super().__init__()
        self.id = ""
        self.name = ""
        self.whole = False
        self.delivered = False
        self.scanner = ObjectScanner()

    def as_call(self) -> Call:
        return Call(well_formed(self.id), well_formed(self.name), self.text, self.replay)


class ReplyDraft:
    """Text and thinking are addressed by the wire's index. Blocks keep the order in which they began."""

    def __init__(
        self,
        listener: ReplyListener,
        on_usage: Callable[[Usage], None] | None = None,
        markup: MarkupHints = NO_HINTS,
    ) -> None:
        self.id = ""  # the server's, in an API that can continue a reply
        self.continues_nothing = False  # the server has said so
        self.holds_calls = False  # until the reply has ended properly
        self.usage: Usage | None = None
        self.refusal: list[str] = []  # the pieces of the provider's explanation, if it has refused
        self.stop: Stop | None = None  # the server has said why the reply ends
        self.ended = False  # and that nothing follows
        self.outputs = 0  # rises with real output, and not with pings
        self.shown = 0  # rises with each delta that the listener is given
        self.is_thinking = False  # a thinking block is open, so a ping stands for thinking that is hidden
        self._markup = markup
        self._filters: dict[int, MarkupFilter] = {}
        self._announced = False
        self._listener = listener
        self._on_usage = on_usage
        self._billed = Usage()
        self._prose: dict[tuple[type[BlockDraft], int], BlockDraft] = {}
        self._blocks: list[BlockDraft] = []
        self._undelivered: deque[CallDraft] = deque()
        self._call_ids: set[str] = set()
        self._characters = 0

    @property
    def has_unparsed_call(self) -> bool:
        """Beside real calls it does not count, since some servers pass on the markup that they parsed."""
        return not self._call_ids and any(markup.found_call for markup in self._filters.values())

    @property
    def has_held_calls(self) -> bool:
        return self.holds_calls and bool(self._undelivered)

    @property
    def has_unopened_thinking(self) -> bool:
        return any(markup.found_unopened_thinking for markup in self._filters.values())

    def has_text(self, index: int) -> bool:
        return index in self._filters

    def note_output(self, content: str = "") -> None:
        self._measure(content)
        self._announce()

    def count(self, usage: Usage) -> None:
        """Servers send running totals, so only the increase is passed on."""
        self.usage, increase = usage, usage.beyond(self._billed)
        self._billed += increase
        if self._on_usage:
            self._on_usage(increase)

    def add_refusal(self, index: int, delta: str) -> None:
        self.refusal.append(delta)
        self.add_text(index, delta)

    def add_text(self, index: int, delta: str) -> None:
        if delta:
            self._measure(delta)
            if index not in self._filters:
                self._filters[index] = MarkupFilter(_Filtered(self, index), self._markup)
            self._filters[index].feed(delta)

    def add_thinking(self, index: int, delta: str) -> None:
        if delta:
            self._measure(delta)
            if self._markup.starts_in_thinking:  # the server tells thinking from text by itself
                self._markup = self._markup._replace(starts_in_thinking=False)
            self.show(self.thinking(index), delta)

    def show(self, block: BlockDraft, delta: str, *, final: bool = False) -> None:
        if delta:
            self._announce()
        if shown := block.add(delta, final=final):
            self.shown += 1
            (self._listener.on_text if isinstance(block, TextDraft) else self._listener.on_thinking)(shown)

    def take_back_text(self, index: int) -> str:
        """The listener has been given it, but it will not be part of the reply."""
        block = self.text(index)
        self._blocks.remove(block)
        del self._prose[TextDraft, index]
        return block.text

    def text(self, index: int) -> BlockDraft:
        return self._block(index, TextDraft)

    def thinking(self, index: int) -> BlockDraft:
        return self._block(index, ThinkingDraft)

    def begin_call(self, call_id: str, name: str) -> CallDraft:
        if len(self._call_ids) + len(self._undelivered) >= MAX_CALLS:
            raise ReplyTooLarge(f"{MAX_CALLS:,} tool calls")
        self._flush_filters()
        self.note_output()
        call = CallDraft()
        call.id, call.name = call_id, name
        self._blocks.append(call)
        self._undelivered.append(call)
        self._listener.on_call_begun(call)
        return call

    def add_arguments(self, call: CallDraft, delta: str) -> None:
        if delta and not call.whole:
            self.note_output(delta)
            if call.scanner.closes(call.add(delta)):
                call.whole = lenient_object(call.text) is not None
        if self.refusal or self.holds_calls:
            return
        while self._undelivered and self._undelivered[0].whole and self._undelivered[0].name:
            self._deliver_next()

    def finish(self, *, properly: bool) -> tuple[ReplyContent, tuple[Call, ...]]:
        """The reply's content, and the calls that were cut off."""
        self._flush_filters()
        for block in self._blocks:
            if isinstance(block, CallDraft):
                block.add("", final=True)
            else:
                self.show(block, "", final=True)
        while properly and self._undelivered:
            if not self._undelivered[0].text.strip():
                self._undelivered[0].add("{}")  # how servers spell a call without arguments
            self._deliver_next()
        for call in self._undelivered:
            self._make_id_unique(call)
        content = tuple(done for block in self._blocks if (done := _finished(block)))
        return content, tuple(call.as_call() for call in self._undelivered)

    def _block(self, index: int, kind: type[BlockDraft]) -> BlockDraft:
        block = self._prose.get((kind, index))
        if block is None:
            block = self._prose[kind, index] = kind()
            self._blocks.append(block)
        return block

    def _measure(self, content: str) -> None:
        self._characters += len(content)
        if self._characters > MAX_CHARACTERS:
            raise ReplyTooLarge(f"{MAX_CHARACTERS:,} characters")
        self.outputs += 1

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            self._listener.on_output()

    def _flush_filters(self) -> None:
        for markup in self._filters.values():
            markup.feed("", final=True)

    def _deliver_next(self) -> None:
        call = self._undelivered.popleft()
        self._make_id_unique(call)
        call.delivered = True
        self._listener.on_call(call.as_call())

    def _make_id_unique(self, call: CallDraft) -> None:
        if not call.id or call.id in self._call_ids:
            call.id = f"call_{os.urandom(8).hex()}"
        self._call_ids.add(call.id)


class _Filtered:
    """Takes what one text block turns out to hold."""

    def __init__(self, draft: ReplyDraft, index: int) -> None:
        self._draft, self._index = draft, index
        self._thinking_index = -1 - index  # apart from the server's own blocks, which are sent back to it

    def text(self, delta: str) -> None:
        self._draft.show(self._draft.text(self._index), delta)

    def thinking(self, delta: str) -> None:
        if delta:
            self._draft.show(self._draft.thinking(self._thinking_index), delta)

    def text_was_thinking(self) -> None:
        self._draft.thinking(self._thinking_index).add(self._draft.take_back_text(self._index))


def _finished(block: BlockDraft) -> Text | Thinking | Call | None:
    if isinstance(block, CallDraft):
        return block.as_call() if block.delivered else None
    if block.empty and not block.replay:
        return None
    return Text(block.text) if isinstance(block, TextDraft) else Thinking(block.text, block.replay)
