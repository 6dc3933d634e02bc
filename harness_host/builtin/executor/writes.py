"""Which files a call may change, and for how long, as the turn's checkpoint needs to know."""

from contextlib import AbstractAsyncContextManager, nullcontext

from harness_host.tools.base import Action, ToolContext
from hotbed.policy.effects import ReadFile, WriteFile, WriteMemory
from hotbed.protocol.events import ToolCall
from hotbed.protocol.frames import PrepareWrite


def write_request(call: ToolCall, action: Action) -> PrepareWrite:
    if call.tool_name == "job" and isinstance(call.tool_args, dict) and call.tool_args.get("input"):
        return PrepareWrite()
    if all(isinstance(effect, ReadFile | WriteFile | WriteMemory) for effect in action.effects):
        return PrepareWrite(call.call_id, tuple(e.path for e in action.effects if isinstance(e, WriteFile)))
    outlasts_call = isinstance(call.tool_args, dict) and call.tool_args.get("background")
    return PrepareWrite("" if outlasts_call else call.call_id)


def unsaved_text_kept(
    context: ToolContext, call: ToolCall, action: Action
) -> AbstractAsyncContextManager[None]:
    """Entered before the checkpoint is taken, so that an undo gives the user's unsaved text back."""
    match action.effects:
        case (WriteFile(path),) if context.settings.editor_id and call.tool_name in ("write", "edit"):
            from harness_host.tools.files.buffers import buffer_saved

            return buffer_saved(context, path)
    return nullcontext()
