"""Concatenated zstd frames (RFC 8878), with no knowledge of what their lines mean.

The library decompresses, but neither says where a frame ends nor caps a stream's output.
Walking the block headers here gives both, as a block never holds more than 128 KiB.
"""

from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import zstandard

from cache.errors import DamagedLog, StrPath, TooLarge

MAX_LINE_BYTES = 256 << 20
MAX_FRAME_BYTES = 2 * MAX_LINE_BYTES

_MAGIC = zstandard.FRAME_HEADER
_SKIPPABLE_MAGICS = frozenset((0x184D2A50 + n).to_bytes(4, "little") for n in range(16))
# Single segment, a checksum, and a content size of one or two bytes: at most 65,791.
_SMALL_FRAME_STARTS = (_MAGIC + b"\x24", _MAGIC + b"\x64")
_CHECKSUM_FLAG = 0x04
_RLE_BLOCK = 1
_SEARCH_BYTES = 1 << 16


class Whole(msgspec.Struct, frozen=True):
    """A frame whose content matches its checksum."""

    start: int
    end: int
    content: bytes
    checksum: bytes


class Damage(msgspec.Struct, frozen=True):
    """Bytes from `start` up to `end` that cannot be read, and why."""

    start: int
    end: int
    cause: str


class _BadFrame(Exception):
    pass


def compress(content: bytes) -> bytes:
    """One independent frame that states its size and checksum."""
    # A negative level leaves out the Huffman table, which is most of a small frame's decoding time.
    level = -1 if len(content) < 2048 else 3
    return zstandard.ZstdCompressor(level=level, write_checksum=True).compress(content)


def scan(file: BinaryIO, start: int, stop: int) -> Iterator[Whole | Damage]:
    """Account for every byte of a range, going on after damage at the next whole frame.

    Only frames like those of `compress` count as whole: nothing else can be proven intact.
    """
    decompressor = zstandard.ZstdDecompressor()
    while start < stop:
        span: Whole | Damage
        try:
            span = _read_whole(file, start, stop, decompressor)
        except (_BadFrame, zstandard.ZstdError) as error:
            span = Damage(start, _find_whole(file, start + 1, stop, decompressor), str(error))
        yield span
        start = span.end
        for frame in _small_frames(file, start, stop, decompressor):
            yield frame
            start = frame.end


def read_lines(path: StrPath) -> Iterator[bytes]:
    """Every line, without its newline, of any file of concatenated zstd frames.

    Raises `DamagedLog` where the file stops making sense, a torn tail included, after
    yielding the lines before it. A frame's checksum is only checked at that frame's end.
    """
    pending = bytearray()
    for offset, block in _decompress_blocks(path):
        first, *rest = block.split(b"\n")
        if len(pending) + len(first) > MAX_LINE_BYTES:
            raise TooLarge(path, offset, f"a line is over the limit of {MAX_LINE_BYTES} bytes")
        pending += first
        if rest:
            yield bytes(pending)
            pending = bytearray(rest.pop())
            yield from rest
    if pending:
        yield bytes(pending)


def _decompress_blocks(path: StrPath) -> Iterator[tuple[int, bytes]]:
    """Each block's content, with the offset of its frame."""
    decompressor = zstandard.ZstdDecompressor()
    offset = 0
    with open(path, "rb") as file:
        while magic := file.read(4):
            length = 0
            try:
                if magic in _SKIPPABLE_MAGICS:
                    length = _skip_frame(file)
                else:
                    stream = decompressor.decompressobj()
                    for piece in _frame_pieces(file, magic):
                        length += len(piece)
                        yield offset, stream.decompress(piece)
            except (_BadFrame, zstandard.ZstdError) as error:
                raise DamagedLog(path, offset, str(error)) from None
            offset += length


def _skip_frame(file: BinaryIO) -> int:
    """Pass over a skippable frame and return its length. Reads, so that a pipe works too."""
    size = int.from_bytes(_read_exactly(file, 4), "little")
    for done in range(0, size, _SEARCH_BYTES):
        _read_exactly(file, min(_SEARCH_BYTES, size - done))
    return 8 + size


def _frame_pieces(file: BinaryIO, magic: bytes) -> Iterator[bytes]:
    """The header and then each block of the frame whose `magic` was just read.

    The checksum comes with the last block, so a one-block frame yields nothing unchecked.
    """
    if magic != _MAGIC:
        raise _BadFrame("no zstd frame starts here")
    header = magic + _read_exactly(file, 1)
    yield header + _read_exactly(file, zstandard.frame_header_size(header) - len(header))
    last = 0
    while not last:
        block_header = _read_exactly(file, 3)
        fields = int.from_bytes(block_header, "little")
        last = fields & 1
        size = 1 if fields >> 1 & 3 == _RLE_BLOCK else fields >> 3
        if last and header[4] & _CHECKSUM_FLAG:
            size += 4
        yield block_header + _read_exactly(file, size)


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise _BadFrame("the frame is cut short")
    return data


def _read_whole(file: BinaryIO, start: int, stop: int, decompressor: zstandard.ZstdDecompressor) -> Whole:
    file.seek(start)
    pieces = _frame_pieces(file, file.read(4))
    header = next(pieces)
    size = zstandard.frame_content_size(header)
    # A stated size of 0 must not pass: `decompress` would return without checking anything.
    if size <= 0 or not header[4] & _CHECKSUM_FLAG:
        raise _BadFrame("the frame lacks a size or a checksum")
    if size > MAX_FRAME_BYTES:
        raise _BadFrame(f"the frame claims {size} bytes, over the limit of {MAX_FRAME_BYTES}")
    # Above ZSTD_compressBound, so damage cannot make the walk swallow the rest of the file.
    longest = size + (size >> 8) + 128
    raw = bytearray(header)
    for piece in pieces:
        raw += piece
        if len(raw) > longest:
            raise _BadFrame("the frame is longer than its content allows")
    if start + len(raw) > stop:
        raise _BadFrame("the frame is cut short")
    return Whole(start, start + len(raw), decompressor.decompress(raw), piece[-4:])


def _small_frames(
    file: BinaryIO, start: int, stop: int, decompressor: zstandard.ZstdDecompressor
) -> Iterator[Whole]:
    """A shortcut past the block walk for a run of small frames; it stops at anything else.

    It guesses that a frame ends at the next magic number, and the library checks the guess.
    """
    file.seek(start)
    window = file.read(min(_SEARCH_BYTES, stop - start))
    at = 0
    while window.startswith(_SMALL_FRAME_STARTS, at):
        end = window.find(_MAGIC, at + 1)
        raw = window[at:] if end < 0 else window[at:end]
        try:
            content = decompressor.decompress(raw, allow_extra_data=False)
        except zstandard.ZstdError:
            return
        if not content:
            return
        yield Whole(start + at, start + at + len(raw), content, raw[-4:])
        at += len(raw)


def _find_whole(file: BinaryIO, start: int, stop: int, decompressor: zstandard.ZstdDecompressor) -> int:
    """Where the next whole frame starts, or `stop`.

    The magic number is not valid UTF-8, so a record's text cannot pose as a frame.
    """
    for base in range(start, stop, _SEARCH_BYTES):
        file.seek(base)
        window = file.read(min(_SEARCH_BYTES + len(_MAGIC) - 1, stop - base))
        found = -1
        while (found := window.find(_MAGIC, found + 1)) >= 0:
            try:
                return _read_whole(file, base + found, stop, decompressor).start
            except (_BadFrame, zstandard.ZstdError):
                continue
    return stop
