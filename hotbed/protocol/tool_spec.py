"""What an MCP server or Composio offers, as a catalogue holds it."""

from msgspec import Raw, Struct

ArgumentPath = tuple[str | None, ...]  # the keys that lead to a value in a call's arguments
EVERY_ITEM = None  # in such a path, for a list


class ToolSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    description: str
    schema: Raw  # left encoded, since most of a large catalogue is never looked at
    digest: str  # of the name, schema and annotations that the server gave
    read_only: bool = False
    confirm: bool = False  # a person must agree, short of `full` mode
    portable: bool = True  # every provider takes its schema; otherwise the model is given it as text
    files: tuple[ArgumentPath, ...] = ()  # arguments that name local files, which are sent along


class PromptArgument(Struct, frozen=True):
    name: str
    required: bool


class PromptSpec(Struct, frozen=True):
    name: str
    description: str
    arguments: tuple[PromptArgument, ...]

    @property
    def usage(self) -> str:
        return " ".join(each.name if each.required else f"[{each.name}]" for each in self.arguments)


class ResourceSpec(Struct, frozen=True):
    uri: str
    name: str
    description: str
    template: bool = False  # its URI has `{variables}` to fill in


class ToolCatalogue(Struct, frozen=True, omit_defaults=True):
    tools: tuple[ToolSpec, ...]
    instructions: str = ""
    prompts: tuple[PromptSpec, ...] = ()
    has_resources: bool = False  # they change too often to be listed here


ToolLists = dict[str, ToolCatalogue]  # by source name; one with no catalogue yet is absent
