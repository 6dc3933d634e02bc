"""The `read` tool: one page of a file, however large the file or its lines."""

import asyncio
import base64
import codecs
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from harness_host.tools.arguments import Arguments, about
from harness_host.tools.base import Action, Observed, ToolContext, ToolError
from harness_host.tools.files.descriptors import explained, opened_file
from harness_host.tools.files.lookalikes import quoted_names
from harness_host.tools.files.paths import PathArgument, PathResolver, PathTool, ReadTarget
from harness_host.tools.files.seen import seen_range
from harness_host.tools.output import read_position
from hotbed.content.images import IMAGE_BYTES, image_type
from hotbed.policy.effects import ReadFile
from hotbed.protocol.records import Content, Image, Text
from hotbed.sandbox.paths import is_within

if TYPE_CHECKING:
    from harness_host.tools.files.buffers import Unsaved

_ReadAt = Callable[[int, int], bytes]  # so many bytes, from a position
_SCAN_BYTES = 1 << 18
_COUNTED_BYTES = 32_000_000  # a larger file's lines are not counted
_PDF_MARK = b"%PDF-"
_FEW_LINES = 10  # a whole file of so few needs no note


class ReadArguments(Arguments, frozen=True):
    path: PathArgument
    offset: Annotated[int, about("First line, page or cell, from 1", ge=0)] = 1
    limit: Annotated[int, about("How many at most; default 2000", ge=1)] = 2000
    column: Annotated[int, about("Byte of the first line to start at, from 1; for very long lines", ge=0)] = 1
    raw: Annotated[bool, about("A notebook as JSON, which is what edit matches")] = False


class Read(PathTool[ReadArguments]):
    name = "read"
    description = (
        "Read a text file, a PDF or a notebook, or view a PNG, JPEG, GIF or WebP image. Text comes as it is, "
        "with a last note that says which lines it is."
    )
    arguments = ReadArguments
    concurrent = True

    def __init__(self, context: ToolContext, paths: PathResolver, page_bytes: int) -> None:
        super().__init__(context, paths)
        self._page_bytes = page_bytes

    def action_for(self, call: ReadArguments) -> Action:
        target = self.paths.to_read(call.path)
        observed = Observed()
        run = partial(self._run, target, call, observed)
        return Action(run, (ReadFile(target.path),), side_effects=False, observed=observed)

    async def _run(self, target: ReadTarget, call: ReadArguments, observed: Observed) -> Content | str:
        path, notes = target.path, []
        if target.is_similar:
            notes.append(Text(f"[The exact name is {quoted_names([self.paths.shown(path)])}]"))
        if unsaved := await self._unsaved(path):
            notes.append(Text(unsaved.note))
            result = await self._read(path, unsaved.read_at, len(unsaved.content), call, observed)
        else:
            with explained("read", path), opened_file(path) as (descriptor, size):
                document = await self._document(path, descriptor, call)
                result = document or await self._read(
                    path, partial(os.pread, descriptor), size, call, observed
                )
        if not notes:
            return result
        return (Text(result), *notes) if isinstance(result, str) else (*result, *notes)

    async def _document(self, path: str, descriptor: int, call: ReadArguments) -> Content | None:
        """None unless it is a PDF or a notebook. What it shows is not the file, so it does not count as seen."""
        is_notebook = path.endswith(".ipynb")
        if call.raw or not (is_notebook or os.pread(descriptor, len(_PDF_MARK), 0) == _PDF_MARK):
            return None
        from harness_host.tools.files.documents import notebook_cells, pdf_pages

        wanted = descriptor, max(call.offset, 1), call.limit, self._page_bytes
        return notebook_cells(*wanted) if is_notebook else await pdf_pages(self.context, *wanted)

    async def _unsaved(self, path: str) -> "Unsaved | None":
        if not self.context.settings.editor_id or is_within(path, self.paths.spill):
            return None
        from harness_host.tools.files.buffers import unsaved_text

        return await unsaved_text(self.context, path)

    async def _read(
        self, path: str, read_at: _ReadAt, size: int, call: ReadArguments, observed: Observed
    ) -> Content | str:
        line, column, start = max(call.offset, 1), max(call.column, 1), 0
        window = read_at(self._page_bytes + 1, 0)
        if image_type(window):
            data = read_at(IMAGE_BYTES + 1, 0)
            image = _image_block(data)
            observed.seen = (seen_range(path, data, 0, size),)
            return Text(f"The image {path}"), image
        if b"\0" in window and not is_within(path, self.paths.spill):
            raise ToolError(f"{path} is a binary file of {size} bytes. Inspect it with bash.")
        if (line, column) != (1, 1):
            start = await _seek(read_at, line, column)
            window = read_at(self._page_bytes + 1, start)
        text, shown = self._page(window, call.limit)
        page = window[:shown]
        observed.seen = (seen_range(path, page, start, size),)
        if not page:
            return "[The file is empty.]"
        if shown == len(window):
            last = line + page.count(b"\n") - page.endswith(b"\n")
            return text if not start and last <= _FEW_LINES else f"{text}\n[Lines {line}-{last} of {last}.]"
        if not page.endswith(b"\n"):
            return f"{text}\n[Part of line {line}. Read on with {read_position(line, column + shown)}.]"
        last = line + page.count(b"\n") - 1
        whole = (
            f"a file of {size} bytes"
            if size > _COUNTED_BYTES
            else last + await _lines_from(read_at, start + shown)
        )
        return f"{text}\n[Lines {line}-{last} of {whole}. Read on with {read_position(last + 1, 1)}.]"

    def _page(self, window: bytes, limit: int) -> tuple[str, int]:
        """The text, and how many bytes it shows. `window` is a page and one byte, unless the file ends first."""
        page = window[: self._page_bytes]
        if len(page.decode(errors="replace").encode()) > self._page_bytes + 2:  # 2 for a cut character
            page = page[: self._page_bytes // 3]  # each byte that is not UTF-8 is shown as three
        lines = min(page.count(b"\n"), limit)
        if lines == limit or (lines and len(page) < len(window)):
            page = page[: _after_lines(page, lines)]
        if len(page) == len(window):
            return page.decode(errors="replace"), len(page)
        return codecs.utf_8_decode(page, "replace", False)  # leaves out a character that was cut


def _image_block(data: bytes) -> Image:
    if len(data) > IMAGE_BYTES:
        raise ToolError(f"The image is larger than {IMAGE_BYTES} bytes. Scale down a copy and read that.")
    return Image(image_type(data), base64.b64encode(data).decode())


def _after_lines(data: bytes, count: int) -> int:
    return len(data) - len(data.split(b"\n", count)[-1])


async def _chunks(read_at: _ReadAt, position: int) -> AsyncIterator[tuple[int, bytes]]:
    while chunk := read_at(_SCAN_BYTES, position):
        yield position, chunk
        position += len(chunk)
        await asyncio.sleep(0)  # other calls go on, and this one can be cancelled


async def _lines_from(read_at: _ReadAt, position: int) -> int:
    count, unended = 0, False
    async for _, chunk in _chunks(read_at, position):
        count, unended = count + chunk.count(b"\n"), not chunk.endswith(b"\n")
    return count + unended


async def _start_of_line(read_at: _ReadAt, line: int) -> int:
    passed, unended = 0, False
    async for position, chunk in _chunks(read_at, 0):
        unended = not chunk.endswith(b"\n")
        ends = chunk.count(b"\n")
        if line <= passed + ends + unended:
            return position + _after_lines(chunk, line - 1 - passed)
        passed += ends
    raise ToolError(f"offset={line} is past the end: the file has {passed + unended} lines.")


async def _seek(read_at: _ReadAt, line: int, column: int) -> int:
    wanted = (start := await _start_of_line(read_at, line)) + column - 1
    async for position, chunk in _chunks(read_at, start):
        if b"\n" in chunk[: wanted - position]:
            break
        if wanted < position + len(chunk):
            return wanted
    raise ToolError(f"column={column} is past the end of line {line}.")
