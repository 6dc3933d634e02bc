"""Finds Agent Skills: folders with a `SKILL.md`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.instructions.front_matter import as_flag, one_line, split_front_matter
from hotbed.instructions.reader import Reader, real

NAME_LIMIT = 64
DESCRIPTION_LIMIT = 1024


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    for_model: bool  # or else only a person can start it
    argument_hint: str


def command_for(name: str) -> str:
    """What a person types after a slash."""
    return "-".join(name.lower().split())


def find_skills(reader: Reader) -> dict[str, Skill]:
    """By command, nearest first. A skill that cannot be used is left out with a warning."""
    skills: dict[str, Skill] = {}
    texts: set[int] = set()
    for path, from_user in _skill_files(reader):
        try:
            text = reader.text(path, from_user=from_user)
            skill = _parse(path, text) if text else None
        except (HotbedError, ValueError) as error:
            reader.leave_out("skill", path, error)
            continue
        if skill:
            winner = skills.setdefault(command_for(skill.name), skill)
            if winner is not skill and hash(text) not in texts:  # installers copy a skill for each agent
                reader.leave_out("skill", path, f"{winner.path} has the same name")
            texts.add(hash(text))
    return skills


def _skill_files(reader: Reader) -> Iterator[tuple[Path, bool]]:
    """Each with whether it is the user's own."""
    for folder, from_user in reader.shared_folders("skills").items():
        for name in reader.names_in(folder, "skill"):
            if well_formed(name) == name:
                yield folder / name / "SKILL.md", from_user
            else:
                reader.leave_out("skill", folder / name, "its name is not UTF-8")


def _parse(path: Path, text: str) -> Skill:
    if well_formed(str(real(path))) != str(real(path)):
        raise ValueError("its path is not UTF-8")
    fields, body = split_front_matter(text)
    name = one_line(fields.get("name", ""), NAME_LIMIT) or one_line(path.parent.name, NAME_LIMIT)
    description = one_line(fields.get("description") or body, DESCRIPTION_LIMIT)
    hint = one_line(fields.get("argument-hint", ""), DESCRIPTION_LIMIT)
    return Skill(name, description, path, not as_flag(fields.get("disable-model-invocation", "")), hint)
