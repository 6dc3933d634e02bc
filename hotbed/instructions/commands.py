"""Lists what a workspace's files let a person start with a slash."""

from collections.abc import Sequence

from hotbed.content.text import well_formed
from hotbed.instructions.reader import Reader, real
from hotbed.instructions.saved_prompts import find_prompt_files, read_saved_prompt
from hotbed.instructions.skills import find_skills
from hotbed.protocol.commands import CommandList, SlashCommand
from hotbed.settings.home import Home


def commands_in(workspace: str, home: Home, *, trusted: bool, within: Sequence[str]) -> CommandList:
    """Blocking. A skill wins over a saved prompt of the same name."""
    reader = Reader(real(workspace), home, trusted=trusted, within=within)
    commands = {
        name: SlashCommand(name, "skill", skill.description, skill.argument_hint, str(skill.path))
        for name, skill in find_skills(reader).items()
    }
    for name, file in find_prompt_files(reader).items():
        if name not in commands and (saved := read_saved_prompt(reader, file)):
            source = well_formed(str(file.path))
            commands[name] = SlashCommand(name, "prompt", saved.description, saved.argument_hint, source)
    return CommandList([commands[name] for name in sorted(commands)], list(map(well_formed, reader.warnings)))
