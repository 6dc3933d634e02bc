"""`read` on PDFs and notebooks."""

import base64
import io
import json

import PIL.Image
import pypdf
import pytest
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from harness_host.tools.base import ToolError
from hotbed.protocol.records import text_of


def dictionary(**entries):
    values = (NameObject(value) if isinstance(value, str) else value for value in entries.values())
    return DictionaryObject(
        {NameObject(f"/{name}"): value for name, value in zip(entries, values, strict=True)}
    )


def test_a_pdf_is_read_by_pages_and_a_bad_one_is_explained(rig, project):
    writer, font = pypdf.PdfWriter(), dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in (b"One", b"Two", b"", b"Four"):
        page, content = writer.add_blank_page(200, 200), ContentStream(None, None)
        content.set_data(b"BT /F 12 Tf 10 100 Td (%b) Tj ET" % text)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        page.replace_contents(content)
    writer.write(project / "a.pdf")
    shown = text_of(rig("read", path="a.pdf", offset=2, limit=2))
    assert shown.startswith("[Page 2]\nTwo\n\n[Page 3]\n[It has no text")
    assert shown.endswith("[Pages 2-3 of 4. Read on with offset=4.]")
    (project / "b.pdf").write_bytes(b"%PDF-1.7\n")
    with pytest.raises(ToolError, match="The PDF cannot be read"):
        rig("read", path="b.pdf")


def test_a_notebook_is_read_by_cells_with_its_outputs_or_else_as_json(rig, project):
    PIL.Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "PNG")
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": ["10%\r", "100%\n"]},
        {"output_type": "display_data", "data": {"image/png": base64.encodebytes(png.getvalue()).decode()}},
        {"output_type": "error", "ename": "E", "evalue": "", "traceback": ["\x1b[31mKeyError\x1b[0m: 'a'"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": "# Title"},
        {"cell_type": "code", "source": ["a = 1\n", "plot(a)"], "outputs": outputs},
    ]
    (project / "a.ipynb").write_text(stored := json.dumps({"nbformat": 4, "cells": cells}))
    text, image = rig("read", path="a.ipynb")
    assert text.text == (
        "[Cell 1, markdown]\n# Title\n\n[Cell 2, code]\na = 1\nplot(a)\n[Output]\n100%\n"
        "[Output: an image, which follows]\n[Error]\nKeyError: 'a'\n\n[Cells 1-2 of 2.]"
    )
    assert base64.b64decode(image.data) == png.getvalue()
    assert rig("read", path="a.ipynb", raw=True) == stored
    (project / "a.ipynb").write_text(stored[:-1])
    assert rig("read", path="a.ipynb") == stored[:-1]
