"""What `write` and `edit` report of a change, before it is approved and once it is made."""

import asyncio
import os

from harness_host.tools.arguments import A
from harness_host.tools.base import Observed, ToolError
from harness_host.tools.files.descriptors import opened_file, read_all
from harness_host.tools.files.difference import call_diff
from harness_host.tools.files.paths import PathTool
from harness_host.tools.files.update import FILE_BYTES
from hotbed.content.text import well_formed
from hotbed.protocol.events import CallDiff


class ChangingTool(PathTool[A]):
    def diff(self, path: str, old: bytes | None, new: bytes) -> CallDiff | None:
        """None for a file that may not be read unasked: approval to write is not approval to read."""
        if old and not self.paths.may_read(path):
            return None
        return call_diff(well_formed(self.paths.shown(path)), old, new, self.context.redact)

    async def review(self, path: str, old: bytes | None, new: bytes, observed: Observed) -> str:
        """Once the change is made. Notes its diff, and returns a remark if it has broken the file's syntax."""
        from harness_host.tools.files.syntax import syntax_remark

        def work() -> str:
            observed.diff = self.diff(path, old, new)
            return syntax_remark(path, old, new) if not old or self.paths.may_read(path) else ""

        return await asyncio.to_thread(work)

    def present_content(self, path: str) -> bytes | None:
        """For a preview, so without a lock. None if there is no file. Raises NoPreview."""
        if not os.path.lexists(path):
            return None
        try:
            with opened_file(path) as (descriptor, size):
                if size <= FILE_BYTES and self.paths.may_read(path):
                    return read_all(descriptor)
        except (OSError, ToolError):
            pass  # the call itself reports it
        raise NoPreview


class NoPreview(Exception):
    """The file cannot be shown."""
