"""A reply in OpenAI's chat format that stops in the middle of a call's arguments."""

import threading

from hotbed.scripted import Reply, chat
from hotbed.scripted.reply import ServedReply


def stalled(call):
    """It goes on once its `hold` is set."""
    whole = bytes(chat.stream(ServedReply(Reply(calls=[call]))))
    cut = whole.rindex(b"data: ", 0, whole.rindex(b'"arguments"'))
    return Reply(raw=[whole[:cut], whole[cut:]], hold=threading.Event())
