"""Tells the model when its change has broken a file's syntax. Each parser loads with the first file that needs it."""

import functools
import importlib
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from harness_host.tools.files.difference import far_from_changes

if TYPE_CHECKING:
    from tree_sitter import Language

LARGEST_BYTES = 500_000
_PARSE_S = 1.0
_CHUNK_BYTES = 1024
_QUOTED_CHARACTERS = 200
# By suffix: a grammar's package, and the function in it.
_GRAMMARS = {
    suffix: grammar
    for suffixes, grammar in {
        ".sh .bash": ("bash", "language"),
        ".c": ("c", "language"),
        ".cc .cpp .cxx .h .hh .hpp": ("cpp", "language"),
        ".go": ("go", "language"),
        ".java": ("java", "language"),
        ".js .jsx .mjs .cjs": ("javascript", "language"),
        ".rb": ("ruby", "language"),
        ".rs": ("rust", "language"),
        ".ts .mts .cts": ("typescript", "language_typescript"),
        ".tsx": ("typescript", "language_tsx"),
    }.items()
    for suffix in suffixes.split()
}
_DEFINITIONS = (b"\n\ndef ", b"\n\nasync def ", b"\n\nclass ")
_DEFINITION = re.compile(b"|".join(_DEFINITIONS))
_PIECE_BYTES = 4096
_JSON_WITH_COMMENTS = ("/tsconfig", "/jsconfig", "/.vscode/", "devcontainer", "/.eslintrc")


class _Fault(NamedTuple):
    line: int
    message: str


def syntax_remark(path: str, old: bytes | None, new: bytes) -> str:
    """Blocking. Empty unless the new content has a fault and the old had none, so a dialect raises no alarm."""
    check = _check_for(path)
    if check is None or max(len(old or b""), len(new)) > LARGEST_BYTES:
        return ""
    try:
        if check is _python and not any(
            map(_python, _in_pieces(_definitions_around_changes(old or b"", new)))
        ):
            return ""
        if not (fault := check(new)) or (old and old.strip() and check(old)):
            return ""
    except (RecursionError, MemoryError, TimeoutError):  # too much for the parser, so nothing is known
        return ""
    lines = new.split(b"\n", fault.line)
    quote = lines[min(fault.line, len(lines)) - 1].decode(errors="replace").rstrip()[:_QUOTED_CHARACTERS]
    return f"[The file is saved, but now has a syntax error at line {fault.line}: {fault.message}.]\n{quote}".rstrip()


def _check_for(path: str) -> Callable[[bytes], _Fault | None] | None:
    match suffix := os.path.splitext(path)[1].lower():
        case ".py" | ".pyi":
            return _python
        case ".json" | ".ipynb" if not any(name in path for name in _JSON_WITH_COMMENTS):
            return _json
        case ".toml":
            return _toml
        case ".yaml" | ".yml":
            return _yaml
    return functools.partial(_by_grammar, *_GRAMMARS[suffix]) if suffix in _GRAMMARS else None


def _python(content: bytes) -> _Fault | None:
    import symtable  # it parses without building a tree of Python objects

    try:
        with warnings.catch_warnings(action="ignore"):
            symtable.symtable(content.decode("utf-8-sig", "replace"), "<file>", "exec")
    except (SyntaxError, ValueError) as error:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"  # the project may use a later one
        message = f"{getattr(error, 'msg', error)} (for Python {version})"
        return _Fault(getattr(error, "lineno", 1) or 1, message)
    return None


def _definitions_around_changes(old: bytes, new: bytes) -> bytes:
    """If these parse, the change has not broken the file, and a long one need not be parsed whole."""
    start, end = far_from_changes(old, new, 256)
    starts = (new.rfind(keyword, 0, start) + 1 for keyword in _DEFINITIONS)
    ends = (
        found for keyword in (*_DEFINITIONS, b"\n\n@") if (found := new.find(keyword, len(new) - end)) >= 0
    )
    return new[max(starts) : min(ends, default=len(new))]


def _in_pieces(source: bytes) -> Iterator[bytes]:
    """Whole definitions. If each piece parses, so does the file, and pieces take a fraction of the memory."""
    start = 0
    while next_one := _DEFINITION.search(source, start + _PIECE_BYTES):
        yield source[start : next_one.start() + 1]
        start = next_one.start() + 1
    yield source[start:]


def _json(content: bytes) -> _Fault | None:
    import json

    try:
        json.loads(content.decode("utf-8-sig", "replace").rstrip() or "{}", parse_int=str)
    except json.JSONDecodeError as error:
        return _Fault(error.lineno, error.msg)
    return None


def _toml(content: bytes) -> _Fault | None:
    import tomllib

    try:
        tomllib.loads(content.decode("utf-8-sig", "replace"))
    except ValueError as error:
        message, _, place = str(error).rpartition(" (at ")
        line = re.match(r"line (\d+)", place)
        return _Fault(int(line[1]) if line else content.rstrip().count(b"\n") + 1, message or place)
    return None


def _yaml(content: bytes) -> _Fault | None:
    import yaml

    if b"{{-" in content or b"{%" in content:  # a template, which is YAML only once it is filled in
        return None
    deadline = time.monotonic() + _PARSE_S
    try:
        for _ in yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if time.monotonic() > deadline:
                raise TimeoutError
    except yaml.MarkedYAMLError as error:
        return _Fault(error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or "not YAML")
    except yaml.YAMLError:
        return _Fault(1, "it is not text that YAML allows")
    return None


def _by_grammar(package: str, function: str, content: bytes) -> _Fault | None:
    from tree_sitter import Parser

    deadline = time.monotonic() + _PARSE_S

    def read(position: int, _: object) -> bytes:
        """Recovering from errors can take long. An early end of the text stops it."""
        return content[position : position + _CHUNK_BYTES] if time.monotonic() < deadline else b""

    node = Parser(_language(package, function)).parse(read).root_node
    if time.monotonic() >= deadline:
        raise TimeoutError
    if not node.has_error:
        return None
    while faulty := next((child for child in node.children if child.has_error), None):
        node = faulty
    problem = (
        f"`{node.type}` seems to be missing" if node.is_missing else "it cannot be parsed from about there"
    )
    return _Fault(content.rstrip().count(b"\n", 0, node.start_byte) + 1, problem)


@functools.cache
def _language(package: str, function: str) -> "Language":
    from tree_sitter import Language

    return Language(getattr(importlib.import_module(f"tree_sitter_{package}"), function)())
