"""PDFs and Jupyter notebooks as `read` shows them: some pages or cells at a time."""

import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from typing import Any

from harness_host.tools.base import ToolContext, ToolError
from harness_host.tools.files.descriptors import read_all
from hotbed.content.text import well_formed
from hotbed.processes.programs import command
from hotbed.processes.terminal import Terminal
from hotbed.protocol.records import Content, Image, Text
from hotbed.sandbox.bash import unnamed_file

PDF_BYTES, NOTEBOOK_BYTES = 200_000_000, 50_000_000
_PDF_S = 30
_OUTPUT_CHARACTERS = 2000  # of one output of a cell
_MOST_IMAGES = 4
_NO_TEXT = "[It has no text, and may be a scan. To see it, make an image of it with bash.]"

Part = tuple[str, list[Image]]  # a page or a cell


async def pdf_pages(context: ToolContext, descriptor: int, first: int, limit: int, room: int) -> Content:
    """Raises ToolError or OSError."""
    if os.fstat(descriptor).st_size > PDF_BYTES:
        raise ToolError(f"The PDF is larger than {PDF_BYTES} bytes. Split it with bash.")
    argv = command("harness_host.tools.files.pdf_text", first, limit, room)
    with unnamed_file(context.spill_folder) as output:
        child = context.processes.start(
            argv, cwd="/", env={}, stdin=descriptor, stdout=output.fileno(), stderr=subprocess.DEVNULL
        )
        async with child:
            if await child.wait(_PDF_S) != 0:
                raise ToolError(
                    f"The PDF could not be read within {_PDF_S} s and its memory. Try a lower limit."
                )
        found = json.loads(read_all(output.fileno()))
    if "problem" in found:
        raise ToolError(f"The PDF cannot be read: {found['problem']}.")
    pages: Iterator[Part] = (
        (f"[Page {number}]\n{text.strip() or _NO_TEXT}", [])
        for number, text in enumerate(found["texts"], first)
    )
    return _fitting("Pages", pages, first, found["total"], room)


def notebook_cells(descriptor: int, first: int, limit: int, room: int) -> Content | None:
    """None if it is no notebook of version 4, or is too large to be shown as one."""
    if os.fstat(descriptor).st_size > NOTEBOOK_BYTES:
        return None
    try:
        cells = json.loads(read_all(descriptor))["cells"]
        parts = (
            _cell(number, cell) for number, cell in enumerate(cells[first - 1 : first - 1 + limit], first)
        )
        return _fitting("Cells", parts, first, len(cells), room) if cells else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _fitting(unit: str, parts: Iterable[Part], first: int, total: int, room: int) -> Content:
    """At least one part. If that is too long, it is spilled like any long result."""
    if first > total:
        raise ToolError(f"offset={first} is past the end: the file has {total} {unit.lower()}.")
    texts: list[str] = []
    images: list[Image] = []
    for text, its_images in parts:
        room -= len(text.encode(errors="replace")) + 2
        if texts and (room < 0 or len(images) + len(its_images) > _MOST_IMAGES):
            break
        texts.append(text)
        images += its_images
    last = first + len(texts) - 1
    more = f" Read on with offset={last + 1}." if last < total else ""
    return Text(well_formed("\n\n".join([*texts, f"[{unit} {first}-{last} of {total}.{more}]"]))), *images


def _cell(number: int, cell: dict[str, Any]) -> Part:
    """A text is a string, or a list of them."""
    texts = [f"[Cell {number}, {cell['cell_type']}]\n{''.join(cell['source']).rstrip()}"]
    images: list[Image] = []
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        kind = next((kind for kind in ("image/png", "image/jpeg") if kind in data), None)
        if kind and len(images) < _MOST_IMAGES:
            images.append(Image(kind, "".join("".join(data[kind]).split())))
            texts.append("[Output: an image, which follows]")
        elif output["output_type"] == "error":
            error = "\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}"
            texts.append(f"[Error]\n{_as_shown(error)}")
        else:
            text = output.get("text") or data.get("text/plain") or ", ".join(data)
            texts.append(f"[Output]\n{_as_shown(''.join(text))}")
    return "\n".join(texts), images


def _as_shown(output: str) -> str:
    terminal, half = Terminal(), _OUTPUT_CHARACTERS // 2
    text = (terminal.feed(output) + terminal.take()).rstrip()
    if len(text) <= _OUTPUT_CHARACTERS:
        return text
    return f"{text[:half]}\n[{len(text) - 2 * half} characters are left out here.]\n{text[-half:]}"
