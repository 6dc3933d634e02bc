"""A class's name has one meaning in the source."""

import ast
from collections import defaultdict
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("cache", "harness_host", "hotbed", "runner", "sidecar_mcp", "supervisor")
# The Python client has its own form of these, with the same meaning, so as not to import the daemon's.
ALSO_IN_THE_CLIENT = {"Decision", "Tool", "ToolError"}


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in (path for package in PACKAGES for path in (CHECKOUT / package).rglob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            is_public_class = isinstance(node, ast.ClassDef) and not node.name.startswith("_")
            if is_public_class and not (path.parent.name == "client" and node.name in ALSO_IN_THE_CLIENT):
                files[node.name].append(str(path.relative_to(CHECKOUT)))
    assert len(files) > 100
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
