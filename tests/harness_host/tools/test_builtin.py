import json
import subprocess
import sys

import pytest

from harness_host.tools.base import ToolError


def test_definitions_are_flat_ordered_and_the_same_in_every_mode(make_rig):
    strict, free = (
        [tool.definition for tool in make_rig(permission_mode=mode).tools.values()]
        for mode in ("read-only", "full")
    )
    assert strict == free
    assert [d.name for d in free] == ["read", "write", "edit", "grep", "glob", "web_fetch", "remember"]
    for definition in free:
        assert "$ref" not in json.dumps(definition.parameters)
        assert all("type" in field for field in definition.parameters["properties"].values())


def test_importing_is_light_and_starts_no_thread():
    check = (
        "import sys, threading, harness_host.tools.builtin;"
        "assert not {'aiohttp', 'markdownify', 'yarl'} & set(sys.modules);"
        "assert threading.active_count() == 1"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_only_tools_without_side_effects_overlap(rig):
    overlapping = {name for name, tool in rig.tools.items() if tool.is_concurrent({"bad": object()})}
    assert overlapping == {"read", "grep", "glob", "web_fetch"}


def test_null_and_numbers_as_strings_are_taken(rig, plant):
    plant({"a": "1\n2\n"})
    assert rig("read", path="a", offset="2", limit=None) == "2\n\n[Lines 2-2 of 2.]"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [({}, "missing.*path"), ({"path": "a", "lines": 3}, "lines"), ({"path": "a", "limit": "x"}, "limit")],
)
def test_bad_arguments_are_named_with_the_right_ones(rig, arguments, named):
    with pytest.raises(ToolError, match=f"{named}.*takes: path, offset"):
        rig("read", **arguments)


def test_a_remark_among_the_arguments_is_ignored_and_one_that_might_matter_is_not(rig, project):
    rig("write", path="a", content="x", description="Create a")
    with pytest.raises(ToolError, match="dry_run"):
        rig("write", path="b", content="x", dry_run=True)
    assert [path.name for path in project.iterdir()] == ["a"]
