import base64
import os
import random
import re
import tracemalloc

import pytest

from harness_host.tools.base import ToolError
from hotbed.content.images import IMAGE_BYTES
from hotbed.protocol.records import Image

PNG = b"\x89PNG\r\n\x1a\n\0\0"


def test_a_range_of_lines_says_where_to_read_on(rig, plant):
    plant({"a": "1\n2\n3\n4", "empty": ""})
    assert rig("read", path="a") == "1\n2\n3\n4"
    assert rig("read", path="a", offset=2, limit=2) == "2\n3\n\n[Lines 2-3 of 4. Read on with offset=4.]"
    assert rig("read", path="a", offset=4, limit=10**18) == "4\n[Lines 4-4 of 4.]"
    assert rig("read", path="empty") == "[The file is empty.]"
    with pytest.raises(ToolError, match="has 4 lines"):
        rig("read", path="a", offset=5)
    with pytest.raises(ToolError, match="past the end of line 1"):
        rig("read", path="a", column=3)


def test_following_the_notes_gives_the_whole_file(rig, plant):
    choose = random.Random(1).choice
    whole = "".join(choose("aé€😀") * choose([0, 7, 900, 70_000]) + "\n" for _ in range(30)) + "end"
    plant({"a": whole})
    seen, position = "", {}
    while note := re.search(r"\n\[.*Read on with (.*)\.\]\Z", page := rig("read", path="a", **position)):
        assert len(page.encode()) <= 50_000
        seen += page[: note.start()]
        position = dict(pair.split("=") for pair in note[1].split())
    assert seen + page == f"{whole}\n[Lines 30-31 of 31.]"


def test_a_huge_line_is_passed_in_bounded_memory(rig, project):
    (project / "a").write_bytes(b"x" * 30_000_000 + b"\nlast\n")
    tracemalloc.start()
    try:
        assert rig("read", path="a", offset=2) == "last\n\n[Lines 2-2 of 2.]"
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_an_image_is_known_by_its_bytes_and_limited(rig, project):
    (project / "a.jpg").write_bytes(PNG)
    assert rig("read", path="a.jpg")[1] == Image("image/png", base64.b64encode(PNG).decode())
    (project / "a.jpg").write_bytes(PNG + bytes(IMAGE_BYTES))
    with pytest.raises(ToolError, match="Scale down"):
        rig("read", path="a.jpg")


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("binary", "binary file"),
        (".", "a folder"),
        ("pipe", "named pipe"),
        ("/dev/null", "a device"),
        ("loop", "symlink"),
        ("missing", "No such file"),
        ("a\0b", "not a usable path"),
    ],
)
def test_what_is_not_text_is_explained(rig, project, path, says):
    (project / "binary").write_bytes(b"a\0b")
    (project / "loop").symlink_to("loop")
    os.mkfifo(project / "pipe")
    with pytest.raises(ToolError, match=says):
        rig("read", path=path)
