"""The `edit` tool: one or more replacements in a file, made all together or not at all."""

from functools import partial

from harness_host.tools.base import Action, Observed, ToolContext, ToolError
from harness_host.tools.files.change import ChangingTool, NoPreview
from harness_host.tools.files.descriptors import explained
from harness_host.tools.files.difference import changed_lines
from harness_host.tools.files.edit_arguments import EditArguments, Replacement, replaced_in_order
from harness_host.tools.files.paths import PathResolver
from harness_host.tools.files.seen import SeenFiles
from harness_host.tools.files.update import FileUpdate
from hotbed.policy.effects import WriteFile
from hotbed.protocol.events import CallDiff


class Edit(ChangingTool[EditArguments]):
    name = "edit"
    description = (
        "Replace text in a file, and get the changed lines back. old_text must match in exactly one place "
        "unless replace_all is set. For several places in one file, use edits. Line endings are kept."
    )
    arguments = EditArguments

    def __init__(self, context: ToolContext, paths: PathResolver, files: SeenFiles) -> None:
        super().__init__(context, paths)
        self._files = files

    def action_for(self, call: EditArguments) -> Action:
        path, replacements = self.paths.to_edit(call.path), call.replacements()
        observed = Observed()
        return Action(
            partial(self._edit, path, replacements, observed),
            (WriteFile(path),),
            observed=observed,
            preview=partial(self._preview, path, replacements),
        )

    def _preview(self, path: str, replacements: list[Replacement]) -> CallDiff | None:
        try:
            old = self.present_content(path)
            return None if old is None else self.diff(path, old, replaced_in_order(old, replacements)[0])
        except NoPreview:
            return None
        except ToolError:
            if self.context.settings.editor_id:  # the text may be in an unsaved buffer
                return None
            raise

    async def _edit(self, path: str, replacements: list[Replacement], observed: Observed) -> str:
        old, new, count, was_seen = b"", b"", 0, False

        def change(before: bytes | None) -> bytes:
            nonlocal old, new, count, was_seen
            assert before is not None
            old, (new, count) = before, replaced_in_order(before, replacements)
            was_seen = old == replacements[0].old_text.encode() or self._files.first_unseen(path, old) is None
            return new

        with explained("edit", path):
            await FileUpdate(path, change, self.paths.workspace, self.paths.spill, creates=False).run()
        if was_seen:
            observed.seen = (self._files.wrote(path, new),)
        remark = await self.review(path, old, new, observed)
        done = f"Replaced {count} {'match' if count == 1 else 'matches'} in {self.paths.shown(path)}."
        return "\n".join(filter(None, (done, changed_lines(observed.diff) if observed.diff else "", remark)))
