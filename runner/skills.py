"""What the prompt says of a skill: the name and description from its `SKILL.md` front matter."""

import re

DESCRIPTION_LIMIT = 1024
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n---", re.DOTALL)


def describe_skill(folder_name: str, text: str) -> str:
    match = _FRONT_MATTER.match(text)
    front_matter = match[1] if match else ""
    description = _field(front_matter, "description") or text[match.end() if match else 0 :]
    name = _field(front_matter, "name") or folder_name
    return " ".join(f"{name[:64]}: {description[:DESCRIPTION_LIMIT]}".split())


def _field(front_matter: str, key: str) -> str:
    """Not a YAML parser: real descriptions often hold an unquoted colon, which YAML refuses."""
    match = re.search(
        rf"^{key}:[ \t]*(?:[|>][+-]?[ \t]*$)?(.*(?:\n(?:[ \t].*|$))*)", front_matter, re.MULTILINE
    )
    value = match[1].strip() if match else ""
    return value[1:-1] if value[:1] in ("'", '"') and value.endswith(value[0]) else value
