"""Finds saved prompts: Markdown files in a `commands` folder, which a person starts with `/NAME ARGUMENTS`."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.instructions.front_matter import one_line, split_front_matter
from hotbed.instructions.reader import Reader
from hotbed.instructions.skills import DESCRIPTION_LIMIT, command_for

MOST_ENTRIES = 1000  # files and subfolders of one `commands` folder
_DEEPEST = 4


class PromptFile(NamedTuple):
    path: Path
    from_user: bool


class SavedPrompt(NamedTuple):
    description: str
    argument_hint: str
    argument_names: list[str]
    body: str


def find_prompt_files(reader: Reader) -> dict[str, PromptFile]:
    """By command, nearest first. No file is read."""
    files: dict[str, PromptFile] = {}
    for folder, from_user in reader.shared_folders("commands").items():
        entries = list(islice(_entries(folder, _DEEPEST, reader.warnings), MOST_ENTRIES + 1))
        if len(entries) > MOST_ENTRIES:
            reader.warnings.append(f"Only the first {MOST_ENTRIES} entries of {folder} are looked at.")
        for path in entries[:MOST_ENTRIES]:
            if path.suffix.lower() == ".md" and os.path.isfile(path):
                name = command_for(":".join(path.relative_to(folder).with_suffix("").parts))
                files.setdefault(well_formed(name), PromptFile(path, from_user))
    return files


def read_saved_prompt(reader: Reader, file: PromptFile) -> SavedPrompt | None:
    """None if it is empty, or with a warning if it cannot be used."""
    try:
        fields, body = split_front_matter(reader.text(file.path, from_user=file.from_user))
    except (HotbedError, ValueError) as error:
        reader.leave_out("saved prompt", file.path, error)
        return None
    if not body:
        return None
    description = fields.get("description") or body.partition("\n")[0].lstrip("# ")
    names = "".join(c if c.isalnum() or c == "_" else " " for c in fields.get("arguments", "")).split()
    hint = one_line(fields.get("argument-hint", ""), DESCRIPTION_LIMIT)
    return SavedPrompt(one_line(description, DESCRIPTION_LIMIT), hint, names, body)


def _entries(folder: Path, depth: int, warnings: list[str]) -> Iterator[Path]:
    try:
        names = sorted(os.listdir(folder)) if depth and os.path.isdir(folder) else []
    except OSError as error:
        warnings.append(f"The saved prompts in {folder} are left out: {error.strerror}.")
        return
    for name in names:
        if not name.startswith("."):
            yield folder / name
            yield from _entries(folder / name, depth - 1, warnings)
