"""The YAML between `---` lines at the top of a Markdown file."""

import re
import textwrap

import yaml

from hotbed.content.text import well_formed

FRONT_MATTER_LIMIT = 16 << 10
_OPENING = re.compile(r"\ufffd*---+[^\S\n]*$", re.MULTILINE)  # U+FFFD is another encoding's byte order mark
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[^\S\n]*$", re.MULTILINE)
_ENTRY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?:(?:[^\S\n]|- |[#\]]).*|$))*)""", re.MULTILINE)
_FALSE = ("", "false", "no", "off", "0", "null", "~")
_LIST_TOKEN = re.compile(r"[()]|[\s,]+|[^()\s,]+")


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """The top-level fields as text, and the body. Raises ValueError."""
    if not (opening := _OPENING.match(text)):
        return {}, text
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError("its front matter has no closing `---` line")
    source = text[opening.end() : closing.start()]
    if len(source) > FRONT_MATTER_LIMIT:
        raise ValueError(f"its front matter is over {FRONT_MATTER_LIMIT} characters")
    fields = _scalars(source)
    # One faulty entry, most often an unquoted colon, must not cost the others.
    for key, written in _ENTRY.findall(textwrap.dedent(source)):
        if key not in fields:
            fields[key] = _scalars(f"value: {written}").get("value", written)
    named = {key.lower().replace("_", "-"): value.strip() for key, value in fields.items()}
    return named, text[closing.end() :].strip()


def as_flag(field: str) -> bool:
    return field.lower() not in _FALSE


def as_list(field: str) -> list[str]:
    """From a YAML list, or from words with commas or blanks between them. Raises ValueError."""
    if field.startswith(("-", "[", "#")):
        items = _loaded("\n".join(line.strip() for line in field.splitlines()))
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise ValueError(f"{one_line(field, 80)!r} is not a list of names")
        field = ", ".join(items)
    words = [word for line in field.splitlines() for word in _words(line)]
    if any(word.endswith(":") for word in words):
        raise ValueError(f"{one_line(field, 80)!r} is not a list of names")
    return words


def _words(line: str) -> list[str]:
    """What is in parentheses stays with the word before it, as in `Bash(git diff:*)`. Raises ValueError."""
    words: list[str] = []
    depth, is_new = 0, True
    for token in _LIST_TOKEN.findall(line):
        if not depth and is_new and token.startswith("#"):
            break
        if not depth and not token.replace(",", "").strip():
            is_new = True
            continue
        if is_new and not (token == "(" and words):
            words.append("")
        words[-1] += token
        depth, is_new = depth + (token == "(") - (token == ")"), False
        if depth < 0:
            break
    if depth:
        raise ValueError(f"the parentheses in {one_line(line, 80)!r} do not match")
    return [word.strip("\"'") for word in words]


def one_line(text: str, limit: int) -> str:
    return well_formed(" ".join(text[:limit].split()))


def _loaded(source: str) -> object:
    try:
        return yaml.load(source, yaml.BaseLoader)  # it builds only strings, lists and dicts
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):  # the last two for a bad \U escape
        return None


def _scalars(source: str) -> dict[str, str]:
    document = _loaded(source)
    entries = document.items() if isinstance(document, dict) else ()
    return {key: value for key, value in entries if isinstance(value, str)}
