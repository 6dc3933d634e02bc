"""Several replacements in one call, and what the result says of a change."""

import json
import random

import pytest

from harness_host.tools.base import ToolError
from harness_host.tools.files.difference import call_diff


def test_edits_are_made_in_order_and_the_changed_lines_come_back(rig, project):
    (project / "a").write_bytes(b"".join(b"line %d\r\n" % n for n in range(1, 31)))
    edits = [{"old_text": "line 2\n", "new_text": "two\n"}, {"old_text": "two", "new_text": "TWO\nmore"}]
    edits.append({"old_text": "line 30\n", "new_text": "end\n"})
    assert rig("edit", path="a", edits=json.dumps(edits), old_text="", new_text="").splitlines() == [
        "Replaced 3 matches in a.",
        *("[Lines 1-6]", "line 1", "TWO", "more", "line 3", "line 4", "line 5"),
        *("[Lines 28-31]", "line 27", "line 28", "line 29", "end"),
    ]
    assert (project / "a").read_bytes().startswith(b"line 1\r\nTWO\r\nmore\r\nline 3\r\n")


def test_one_failing_edit_changes_nothing_and_is_named(rig, project):
    (project / "a").write_text("one two")
    with pytest.raises(ToolError, match=r"Nothing was changed\. Edit 2 of 2 failed"):
        rig(
            "edit",
            path="a",
            edits=[{"old_text": "one", "new_text": "1"}, {"old_text": "six", "new_text": ""}],
        )
    with pytest.raises(ToolError, match="give old_text and new_text"):
        rig("edit", path="a", old_text="one")
    assert (project / "a").read_text() == "one two"


def test_a_file_that_may_only_be_written_is_not_quoted(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / ".netrc").write_text("login a\npassword hunter2\n")
    assert (
        rig("edit", path=str(path), old_text="login a", new_text="login b") == f"Replaced 1 match in {path}."
    )


@pytest.mark.parametrize("size", [0, 12, 400, 9000])
def test_a_diff_turns_the_old_lines_into_the_new(size):
    rng = random.Random(size)
    for _ in range(10):
        old = [f"line {rng.randrange(size * rng.choice([1, 50]))}" for _ in range(size)]
        new = old.copy()
        for number in range(rng.randrange(1, 6)):
            at = rng.randrange(len(new) + 1)
            new[at : at + rng.randrange(3)] = [f"new {number}"] * rng.randrange(3)
        diff = call_diff("a", *("".join(f"{line}\n" for line in lines).encode() for lines in (old, new)), str)
        assert not diff.omitted and diff.added - diff.removed == len(new) - len(old)
        for hunk in diff.hunks:  # in order, so that the earlier ones have moved this one to `new_start`
            before, after = ([line[1:] for line in hunk.lines if line[0] != mark] for mark in "+-")
            place = slice(hunk.new_start - 1, hunk.new_start - 1 + len(before))
            assert old[place] == before
            old[place] = after
        assert old == new


@pytest.mark.parametrize(
    ("name", "sound", "removed"),
    [
        ("a.py", "\ufeffx = 1\r\nif x:\r\n    y = [1, 2]\r\n", "]"),
        ("a.json", '\ufeff{\n"a": 1,\n"b": [1, 2]}', "]"),
        ("a.toml", "a = 1\n\nb = [1, 2]", "]"),
        ("a.yaml", "a: !Ref x\n---\nb: {c: [1, 2]}\n", "]"),
        ("a.js", "let a = <b/>;\n\nf([1, 2]);\n", "]"),
        ("a.ts", "let a: number;\n\nf([1, 2]);\n", "]"),
        ("a.tsx", "let a = <b/>;\n\nf([1, 2]);\n", "]"),
        ("a.go", "package a\n\nvar b = c[1]\n", "]"),
        ("a.rs", "fn a() {\n\nb(c[1]);\n}\n", "]"),
        ("a.c", "int a() {\n\nb(c[1]);\n}\n", "]"),
        ("a.cpp", "int a() {\n\nb(c[1]);\n}\n", "]"),
        ("A.java", "class A {\n\nint b = c[1];\n}\n", "]"),
        ("a.rb", "a = 1\n\nb(c[1])\n", "]"),
        ("a.sh", "a=1\n\necho $(pwd)\n", ")"),
    ],
)
def test_only_the_edit_that_breaks_the_syntax_is_told_so(rig, name, sound, removed):
    assert "syntax" not in rig("write", path=name, content=sound)
    assert "syntax error at line 3" in rig("edit", path=name, old_text=removed, new_text="")
    assert "syntax" not in rig("edit", path=name, old_text="1", new_text="7", replace_all=True)


def test_a_long_new_python_file_is_judged_as_a_whole(rig):
    source = "".join(f"def f{n}():\n    return {n}\n\n" for n in range(500))
    assert "syntax" not in rig("write", path="quoted.py", content=f'"""\n{source}"""\n')
    assert "syntax error at line 1200" in rig(
        "write", path="a.py", content=source.replace("399\n\n", "399\n)\n")
    )


def test_a_fault_deep_in_a_long_python_file_is_found_at_its_line(rig):
    rig("write", path="a.py", content="".join(f"def f{n}():\n    return {n}\n\n" for n in range(500)))
    assert "syntax" not in rig("edit", path="a.py", old_text="return 250", new_text="return [250]")
    assert "syntax error at line 752" in rig(
        "edit", path="a.py", old_text="    return [", new_text="return ["
    )
