from unittest.mock import Mock

from hotbed.acp.updates import EditorView
from hotbed.ui import items
from hotbed.ui.history import HistoryReducer
from hotbed.ui.printer import history_text
from hotbed.ui.reducer import EventReducer
from tests.e2e.clients.rig import event


def text(words):
    return {"type": "text", "text": words}


def call(call_id, arguments):
    return {"type": "call", "id": call_id, "name": "bash", "arguments": arguments}


HISTORY = [
    {"type": "note", "input_id": "a", "step": 0, "text": "for the model alone"},
    {"type": "user", "input_id": "a", "step": 0, "content": [text("go")]},
    {
        "type": "assistant",
        "input_id": "a",
        "step": 1,
        "content": [text("On it."), call("1", "{"), call("2", "{}")],
    },
    {
        "type": "result",
        "input_id": "a",
        "step": 1,
        "call_id": "1",
        "content": [text("bad")],
        "is_error": True,
    },
    {"type": "gap"},
    {"type": "from_a_later_version"},
    {"type": "user", "input_id": "b", "step": 0, "content": [text("again")]},
    {"type": "assistant", "input_id": "b", "step": 1, "content": [text("Done.")]},
]


def reduced(history):
    return [item for record in HISTORY for item in history.reduce(record)]


def test_calls_with_one_id_at_three_depths_each_get_their_own_result():
    reducer = EventReducer()

    def last(event_type, **payload):
        return list(reducer.reduce(event(event_type, **payload)))[-1]

    calls = [
        {"call_id": "0", "tool_name": "task", "tool_args": {"prompt": "outer"}},
        {"call_id": "0", "tool_name": "task", "tool_args": {"prompt": "inner"}, "parent_call_id": "0"},
        {"call_id": "0", "tool_name": "bash", "tool_args": "not an object", "parent_call_id": "0"},
        {"call_id": "0", "tool_name": "read", "tool_args": {"path": "~\0"}, "parent_call_id": "0"},
    ]
    update_for = EditorView(Mock(), "session", "/").update_for
    ids = [update_for(last("tool_call", phase="started", **each))["toolCallId"] for each in calls]
    assert len(set(ids)) == 4
    assert last("permission_request", request_id="r", reason="why", **calls[2]).call.key == ids[2]
    for index in (2, 3, 1, 0):
        end = last("tool_call", phase="completed", result="", error=False, **calls[index])
        assert update_for(end)["toolCallId"] == ids[index]
    assert isinstance(last("run_completed", status="success", usage={}), items.TurnEnded)


def test_a_call_with_no_result_is_abandoned_when_its_turn_ends():
    reducer = EventReducer()
    *_, start = reducer.reduce(
        event("tool_call", phase="started", call_id="0", tool_name="bash", tool_args={})
    )
    *_, ending, abandoned = reducer.reduce(event("run_failed", type="runner_died", message="It died."))
    assert ending == items.TurnEnded(status="failed", message="It died.")
    assert abandoned == items.CallAbandoned(start.call)


def test_an_event_from_a_later_version_shows_nothing():
    assert not list(EventReducer().reduce(event("from_a_later_version", message="hi")))


def test_a_history_prints_what_was_said_and_done():
    printed = "\n".join(filter(None, map(history_text, reduced(HistoryReducer()))))
    assert printed == (
        "\n## user (a)\ngo\n\nOn it.\n> bash {\n> bash {}\n  ! bad\n"
        "\n-- records were lost to damage here --\n\n## user (b)\nagain\n\nDone."
    )


def test_the_next_prompt_abandons_a_stored_call_that_has_no_result():
    *_, abandoned, prompt, _ = reduced(HistoryReducer())
    assert (type(abandoned), abandoned.call.key) == (items.CallAbandoned, "a-1-2")
    assert prompt == items.UserText("b", "again")


def test_of_a_turn_that_is_replayed_a_history_shows_only_the_prompt():
    assert reduced(HistoryReducer(replayed=frozenset("b")))[-1] == items.UserText("b", "again")


def test_a_result_that_was_stored_before_its_reply_is_shown_with_its_call():
    def record(seq, kind, step, **fields):
        return {"seq": seq, "type": kind, "input_id": "a", "step": step, **fields}

    def result(seq, step, text):
        return record(seq, "result", step, call_id="0", content=[{"type": "text", "text": text}])

    call = {"type": "call", "id": "0", "name": "read", "arguments": "{}"}
    stored = [result(1, 1, "its reply is cut off"), result(2, 2, "early")]
    stored.append(record(3, "assistant", 2, content=[call]))
    reducer = HistoryReducer()
    start, end = [item for each in stored for item in reducer.reduce(each)] + reducer.finish()
    assert end == items.CallEnded(start.call, "early", failed=False)
