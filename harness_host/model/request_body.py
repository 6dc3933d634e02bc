"""The body of the next request, kept as bytes that only ever grow at the end.

A reply's `binding` is the digest of the request that produced it. Thinking that is tied to its
conversation is replayed only while the bytes before it still have that digest. If content was dropped to
get the reply, the binding says so too ("digest+images"), and every later process drops the same.
"+newest3" likewise says that the server took only the three newest images.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness_host.model.failures import DroppableContent
from harness_host.model.formats.base import Json, WireFormat, answered
from harness_host.model.images import ImageBudget
from harness_host.model.markup import STARTS_IN_THINKING, UNOPENED_THINKING, MarkupHints
from harness_host.model.portable import CallIds, portable_content, portable_reply, portable_result
from harness_host.model.types import ToolDefinition
from hotbed.content.text import dump_foreign_json, load_foreign_json
from hotbed.protocol.records import (
    AssistantMessage,
    Call,
    Content,
    Exchange,
    Image,
    KeptReply,
    ReplyContent,
    Step,
    UserMessage,
)
from hotbed.protocol.tokens import tokens_in

_TOKENS_PER_IMAGE = 1600
_LOOSE_PIECES = 32  # then they are joined, once, to keep a write's vector short
_DROPPABLE: tuple[DroppableContent, ...] = get_args(DroppableContent)


class EncodedBody(Struct, frozen=True):
    pieces: list[bytes]
    size: int
    binding: str
    fingerprint: str  # the same whether it is sent whole or as a continuation


class RequestBody:
    def __init__(self, wire: WireFormat, system: str, tools: Sequence[ToolDefinition]) -> None:
        self._wire = wire
        self._tool_names = [tool.name for tool in tools]
        self._preamble = preamble = wire.preamble(system if system.strip() else "", tools)
        self._encode_options()
        self._opening_digest = zlib.crc32(_encode(preamble))
        self._closing_without_tools = b'],"tool_choice":%b}' % _encode(wire.no_tools) if tools else b"]}"
        self.clear()

    @property
    def size(self) -> int:
        return self._size + len(b"]}")

    @property
    def estimated_tokens(self) -> int:
        return tokens_in(self.size - self._image_bytes) + self._images * _TOKENS_PER_IMAGE

    @property
    def prefix(self) -> Sequence[bytes]:
        """What the next body starts with, as far as is known. Its brackets are open."""
        return self._pieces

    def clear(self) -> None:
        self._steps: list[Step] = []
        self._warnings: list[str] = []  # about the steps that no reply has followed yet
        self._image_budget = ImageBudget(self._wire.endpoint, self._steps, self._warnings.append)
        self._images_halved_at = -1  # a count of steps
        known = STARTS_IN_THINKING.search(self._wire.endpoint.model) is not None
        self.markup_hints = MarkupHints(self._tool_names, known)
        self._dropped_before = dict.fromkeys(_DROPPABLE, 0)  # a count of steps
        self._encode_from(0)

    def extend(self, steps: Iterable[Step]) -> None:
        start = len(self._steps)
        self._steps += steps
        for position in range(start, len(self._steps)):
            if self._admit(position):
                start = 0
        self._encode_from(start)

    def take_warnings(self) -> list[str]:
        warnings = list(dict.fromkeys(self._warnings))
        self._warnings.clear()
        return warnings

    def refresh_options(self) -> None:
        self._encode_options()
        self._encode_from(0)

    def halve_images(self) -> bool:
        """Leave out the older half. False if there is at most one."""
        if self._images < 2:
            return False
        self._image_budget.keep_newest(self._images // 2)
        self._images_halved_at = len(self._steps)
        self._encode_from(0)
        return True

    def drop(self, kind: DroppableContent) -> bool:
        """Leave that kind of content out of the steps so far. False if they had none."""
        before, digest = self._dropped_before[kind], self._digest
        self._dropped_before[kind] = len(self._steps)
        self._encode_from(0)
        if self._digest == digest:
            self._dropped_before[kind] = before
        return self._digest != digest

    def body(self, extra: UserMessage | None, forbid_tools: bool) -> EncodedBody:
        tail, digest = b"", self._digest
        if extra:
            tail = self._joined(self._wire.user(_prompt(extra, images=True)))
            digest = zlib.crc32(tail, digest)
        pieces, size = [*self._pieces, tail], self._size + len(tail)
        if self._marked_ending and (extra or self._steps):
            size += self._mark_last_message(pieces, *self._marked_ending)
        closing = self._closing_without_tools if forbid_tools else b"]}"
        pieces[-1] += closing
        binding = f"{digest:08x}"
        for kind, count in self._dropped_before.items():
            if count and count == len(self._steps):
                binding += f"+{kind}"
        if self._images_halved_at == len(self._steps):
            binding += f"+newest{len(self._image_budget)}"
        return EncodedBody(pieces, size + len(closing), binding, self._fingerprint(digest))

    @staticmethod
    def _mark_last_message(pieces: list[bytes], ending: bytes, marked: bytes) -> int:
        """Only in what is sent: the next request has that message unmarked. Returns the bytes added."""
        last = -1 if pieces[-1] else -2
        pieces[last] = pieces[last].removesuffix(ending) + marked
        return len(marked) - len(ending)

    def continuing(self, whole: EncodedBody) -> EncodedBody:
        """What stands for `whole` at a server that has `kept`."""
        assert self.kept is not None
        opening = _encode(self._options | self._wire.continuing_from(self.kept.id, self._preamble))
        pieces = [opening.removesuffix(b"[]}"), _encode(self._since_kept), b"}"]
        return replace(whole, pieces=pieces, size=sum(map(len, pieces)))

    def _fingerprint(self, digest: int) -> str:
        return f"{self._options_digest:08x}{digest:08x}{self._size:x}"

    def _encode_options(self) -> None:
        wire = self._wire
        self._options, self._marked_ending = wire.all_options(), wire.marked_ending()
        self._opening = _encode(self._options | self._preamble).removesuffix(b"]}")
        # With the session's id, so that a fork leaves alone what the server keeps for its source.
        self._options_digest = zlib.crc32(_encode([wire.cache_key, wire.endpoint.base_url, self._options]))

    def _admit(self, position: int) -> bool:
        """Take note of a new step. True if earlier steps lost content for it."""
        step, dropped = self._steps[position], False
        if isinstance(step, Exchange):
            if (binding := step.reply.binding) and step.reply.model == self._wire.endpoint.label:
                dropped = "+" in binding and self._drop_as_bound(binding, position)
                self.markup_hints = MarkupHints(self._tool_names, UNOPENED_THINKING in binding)
            self._warnings.clear()
        return self._image_budget.admit(position) or dropped

    def _drop_as_bound(self, binding: str, position: int) -> bool:
        """Drop what was dropped to get the reply at that position. True if any of it was still there."""
        dropped = False
        for kind in _DROPPABLE:
            if f"+{kind}" in binding and self._dropped_before[kind] < position:
                self._dropped_before[kind], dropped = position, True
        if newest := re.search(r"\+newest(\d+)", binding):
            dropped |= self._image_budget.keep_newest(int(newest[1]))
        return dropped

    def _encode_from(self, start: int) -> None:
        if start == 0:
            self._pieces = [self._opening]
            self._size, self._digest = len(self._opening), self._opening_digest
            self._separator = b"" if self._opening.endswith(b"[") else b","
            self._images = self._image_bytes = self._joined_pieces = 0
            self._call_ids = CallIds(self._wire.endpoint.dialect.call_ids)
            self.kept: KeptReply | None = (
                None  # the last reply, if the server keeps just what is encoded here
            )
            self._since_kept: list[Json] = []
        for position in range(start, len(self._steps)):
            if messages := self._messages(position):
                self._append(self._joined(messages))
        if len(self._pieces) - self._joined_pieces > _LOOSE_PIECES:
            self._pieces[self._joined_pieces :] = [b"".join(self._pieces[self._joined_pieces :])]
            self._joined_pieces = len(self._pieces)

    def _joined(self, messages: list[Json]) -> bytes:
        return self._separator + _encode(messages)[1:-1]

    def _append(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._size += len(piece)
        self._digest = zlib.crc32(piece, self._digest)
        self._separator = b","

    def _messages(self, position: int) -> list[Json]:
        step = self._steps[position]
        images = position >= self._dropped_before["images"]
        if isinstance(step, UserMessage):
            return self._noted(self._wire.user(self._counted(_prompt(step, images))))
        return self._exchange(step, images, replay=position >= self._dropped_before["replay"])

    def _exchange(self, exchange: Exchange, images: bool, replay: bool) -> list[Json]:
        own = exchange.reply.model == self._wire.endpoint.label
        intact = not self._wire.binds_thinking or exchange.reply.binding.startswith(f"{self._digest:08x}")
        blocks, results = [], []
        for block in portable_reply(exchange.reply.content, replay=replay and own and intact):
            if isinstance(block, Call):
                result = portable_result(exchange, block, images=images)
                call_id = self._call_ids.claim(block.id, any_spelling=own and self._wire.keeps_own_ids)
                block = replace(block, id=call_id)
                results.append(replace(result, call_id=call_id, content=self._counted(result.content)))
            blocks.append(block)
        said = tuple(blocks)
        reply = self._wire.reply(said) if said else []
        if exchange.input_id:
            self.kept, self._since_kept = self._kept_as(exchange.reply, said), []
        else:  # a placeholder, which the server has not seen
            self._noted(reply)
        return reply + self._noted(self._wire.results(results))

    def _kept_as(self, reply: AssistantMessage, said: ReplyContent) -> KeptReply | None:
        """The server has the reply as the model wrote it, so one that had to be repaired is not continued."""
        if reply.kept is None or reply.kept.fingerprint != self._fingerprint(self._digest):
            return None
        return reply.kept if said and answered(said) == reply.content else None

    def _noted(self, messages: list[Json]) -> list[Json]:
        if self.kept:
            self._since_kept += messages
        return messages

    def _counted(self, content: Content) -> Content:
        for block in content:
            if isinstance(block, Image):
                self._images += 1
                self._image_bytes += len(block.data)
        return content


def _prompt(message: UserMessage, images: bool) -> Content:
    return portable_content(message.content, images=images, if_empty="(empty message)")


def _encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate
        return msgspec.json.encode(load_foreign_json(dump_foreign_json(value)))
