"""What an `edit` call asks for, in either of its two forms, and the content that this gives."""

from collections.abc import Sequence
from typing import Annotated

from harness_host.tools.arguments import Arguments, about
from harness_host.tools.base import ToolError
from harness_host.tools.files.paths import PathArgument
from harness_host.tools.files.replacement import replaced

MOST_EDITS = 100


class Replacement(Arguments, frozen=True):
    old_text: str
    new_text: str
    replace_all: bool = False


class EditArguments(Arguments, frozen=True):
    path: PathArgument
    old_text: Annotated[str, about("The exact text to replace, whitespace included")] = ""
    new_text: str | None = None
    replace_all: Annotated[bool, about("Replace every match")] = False
    edits: Annotated[
        tuple[Replacement, ...], about("Made in order, each on the result of the last; all or none")
    ] = ()

    def replacements(self) -> list[Replacement]:
        """Raises ToolError. Some models fill the form that they do not use with empty strings."""
        wanted = list(self.edits)
        if self.old_text or self.new_text or not wanted:
            if self.new_text is None:
                raise ToolError("Invalid arguments: give old_text and new_text, or edits.")
            wanted.insert(0, Replacement(self.old_text, self.new_text, self.replace_all))
        elif self.replace_all:
            raise ToolError("Invalid arguments: with edits, set replace_all in each one that needs it.")
        if len(wanted) > MOST_EDITS:
            raise ToolError(f"A call makes at most {MOST_EDITS} edits.")
        if not all(each.old_text for each in wanted):
            raise ToolError("Invalid arguments: old_text is empty. To create a file, use write.")
        if all(each.old_text == each.new_text for each in wanted):
            raise ToolError("old_text and new_text are the same, so there is nothing to change.")
        return wanted


def replaced_in_order(data: bytes, replacements: Sequence[Replacement]) -> tuple[bytes, int]:
    """The new bytes and the count of matches. Raises ToolError."""
    total = 0
    for number, each in enumerate(replacements, 1):
        if each.old_text == each.new_text:
            continue
        try:
            data, count = replaced(
                data, each.old_text.encode(), each.new_text.encode(), everywhere=each.replace_all
            )
        except ToolError as error:
            if len(replacements) == 1:
                raise
            earlier = ", on the text as the earlier ones would leave it" if number > 1 else ""
            raise ToolError(
                f"Nothing was changed. Edit {number} of {len(replacements)} failed{earlier}: {error}"
            ) from None
        total += count
    return data, total
