"""The `write` tool, which replaces only what the model has seen."""

from functools import partial

from harness_host.tools.arguments import Arguments
from harness_host.tools.base import Action, Observed, ToolContext, ToolError
from harness_host.tools.files.change import ChangingTool, NoPreview
from harness_host.tools.files.descriptors import explained
from harness_host.tools.files.difference import difference
from harness_host.tools.files.line_endings import in_style_of
from harness_host.tools.files.paths import PathArgument, PathResolver
from harness_host.tools.files.seen import SeenFiles, seen_range
from harness_host.tools.files.update import FileUpdate
from hotbed.content.images import image_type
from hotbed.content.redaction import MARK
from hotbed.policy.effects import WriteFile
from hotbed.protocol.events import CallDiff

_AGAIN = "Keep what should stay and write again, or use edit."


class WriteArguments(Arguments, frozen=True):
    path: PathArgument
    content: str


class Write(ChangingTool[WriteArguments]):
    name = "write"
    description = (
        "Create a file, making its folders, or overwrite one that you have read. "
        "To change part of a file, use edit."
    )
    arguments = WriteArguments

    def __init__(self, context: ToolContext, paths: PathResolver, files: SeenFiles, page_bytes: int) -> None:
        super().__init__(context, paths)
        self._files, self._page_bytes = files, page_bytes

    def action_for(self, call: WriteArguments) -> Action:
        path = self.paths.to_write(call.path)
        if call.path.endswith("/"):
            raise ToolError(f"{call.path} names a folder. Give the path of a file.")
        self.paths.refuse_lookalike(path)
        observed = Observed()
        run, preview = partial(self._write, path, call, observed), partial(self._preview, path, call)
        return Action(run, (WriteFile(path),), observed=observed, preview=preview)

    def _preview(self, path: str, call: WriteArguments) -> CallDiff | None:
        try:
            old = self.present_content(path)
        except NoPreview:
            return None
        return self.diff(path, old, in_style_of(old or b"", call.content.encode()))

    async def _write(self, path: str, call: WriteArguments, observed: Observed) -> str:
        given = content = call.content.encode()
        earlier: bytes | None = None

        def change(old: bytes | None) -> bytes:
            nonlocal earlier, content
            if old and old != given:
                self._refuse_unseen(path, old, observed)
                self._refuse_redacted(path, old, call.content)
            earlier, content = old, in_style_of(old or b"", given)
            return content

        with explained("write", path):
            await FileUpdate(path, change, self.paths.workspace, self.paths.spill).run()
        observed.seen = (self._files.wrote(path, content),)
        remark = await self.review(path, earlier, content, observed)
        kept = "" if content == given else ", keeping its line endings and any BOM"
        return f"Wrote {len(content)} bytes to {self.paths.shown(path)}{kept}.\n{remark}".rstrip()

    def _refuse_redacted(self, path: str, old: bytes, new: str) -> None:
        if MARK in new and self.context.redact(text := old.decode(errors="replace")) != text:
            raise ToolError(
                f"Nothing was written: {self.paths.shown(path)} holds a secret that you saw as {MARK}, "
                "and it would be lost. Use edit on the text around it."
            )

    def _refuse_unseen(self, path: str, content: bytes, observed: Observed) -> None:
        """Where it fits, the refusal shows what was not seen, so that the next `write` goes ahead."""
        unseen = self._files.first_unseen(path, content)
        if unseen is None or (earlier := self._files.last_version(path)) == content:
            return
        refused = f"Nothing was written: {self.paths.shown(path)}"
        room = self._page_bytes - len(refused.encode(errors="replace"))
        if image_type(content):
            raise ToolError(f"{refused} is an image that you have not seen as it is now. Read it first.")
        if content.find(b"\0", 0, self._page_bytes) >= 0:
            raise ToolError(f"{refused} is a binary file. To replace it, remove it with bash first.")
        if self.paths.may_read(path):  # approval to write is not approval to read
            if earlier and (diff := difference(earlier, content, room)):
                observed.seen = (seen_range(path, content),)
                shown = diff.decode(errors="replace")
                raise ToolError(f"{refused} has changed from what you saw of it. {_AGAIN}\n\n{shown}")
            shown = content[: max(room, 0) + 1].decode(errors="replace")
            if len(shown.encode()) <= room:
                observed.seen = (seen_range(path, content),)
                raise ToolError(
                    f"{refused} has content that you have not seen. {_AGAIN} It holds:\n\n{shown}"
                )
        line = content.count(b"\n", 0, unseen) + 1
        raise ToolError(
            f"{refused} has changed, or has content that you have not seen. Use edit, or first read the "
            f"rest of it from offset={line}{' with raw=true' if path.endswith('.ipynb') else ''}."
        )
