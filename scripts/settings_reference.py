"""Rewrites the tables in docs/settings.md from the declared settings: `python -m scripts.settings_reference`."""

from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from msgspec.structs import FieldInfo

from hotbed.settings import parsing

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
_MARK = "<!-- Generated from here on by `python -m scripts.settings_reference`. -->"


def _default(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "none" if value in ("", (), None) else f"`{value}`"


def _row(name: str, field: FieldInfo) -> str:
    meaning = get_args(field.type)[1].description
    if choices := parsing.choices(name):
        meaning += ": " + ", ".join(f"`{choice}`" for choice in choices)
    cells = (f"`{parsing.variable(name)}`", _default(field.default), meaning.replace("|", r"\|"))
    return f"| {' | '.join(cells)} |"


def _table(title: str, fields: Mapping[str, FieldInfo]) -> str:
    rows = (_row(name, field) for name, field in fields.items())
    return "\n".join([f"## {title}", "", "| Variable | Default | Meaning |", "|---|---|---|", *rows])


def regenerated(page: str) -> str:
    tables = (_table("For each turn", parsing.TURN), _table("For the daemon", parsing.DAEMON))
    return page.partition(_MARK)[0] + "\n\n".join([_MARK, *tables]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(regenerated(PAGE.read_text("utf-8")), "utf-8")
