"""A turn with one real tool call, for trying Hotbed without a model."""

from hotbed.scripted.reply import Reply
from hotbed.scripted.request import Request

_NAMES_SHOWN = 8


def demo_script(request: Request) -> Reply:
    if not request.tool_results:
        return Reply("[scripted] I will list this folder.", calls=[("bash", {"command": "ls -1"})])
    lines = request.tool_results[-1].splitlines()
    shown = ", ".join(lines[:_NAMES_SHOWN])
    rest = f", and {len(lines) - _NAMES_SHOWN} more" if len(lines) > _NAMES_SHOWN else ""
    return Reply(
        ["[scripted] ", f"`ls` answered: {shown}{rest}. ", "The call was real; these words are a script."]
    )
