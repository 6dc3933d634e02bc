"""What clients are shown of calls: growing output and arguments, diffs, and the to-do list."""

from hotbed.client.turn import Event
from hotbed.scripted import Reply
from hotbed.ui import items
from hotbed.ui.history import HistoryReducer
from hotbed.ui.reducer import EventReducer
from tests.e2e.agent.user import bash, gate, put, write
from tests.support.daemon import KEY
from tests.support.stalled_call import stalled


def shown(turn, kind):
    reducer = EventReducer()
    drawn = (item for event in turn.events for item in reducer.reduce(Event(**event)))
    return [item for item in drawn if isinstance(item, kind)]


def shown_in_history(user, kind):
    reducer, records = HistoryReducer(), user.daemon.call("GET", f"/v1/sessions/{user.session}/history")
    return [
        item for record in records["records"] for item in reducer.reduce(record) if isinstance(item, kind)
    ]


def test_output_and_arguments_show_as_they_grow_without_a_secret_and_without_a_flood(user, workspace):
    user.settings["permission_mode"] = "full"
    put(workspace / "key", KEY)
    steps = [
        "printf 'one\\nplease wait...\\rkey '; head -c 9 key",
        "tail -c +10 key; printf '\\n10%%'",
        "printf '\\r99%%'",
    ]
    script = [f"{step}; {gate(number)}" for number, step in enumerate([*steps, "echo; seq 200000"])]
    writing = stalled(write("long.txt", "naïve\n" * 100))
    user.model.say(Reply(calls=[bash("; ".join(script))]), writing)
    turn = user.begin()
    for number, ending in enumerate(["one\nkey ", "one\nkey [redacted]\n10%", "]\n99%", "\n200000\n"]):
        while not (outputs := shown(turn, items.CallOutput)) or not outputs[-1].text.endswith(ending):
            turn.until("tool_output")
        (workspace / str(number)).touch()
    turn.until("tool_input")
    writing.hold.set()
    assert turn.finish().outcome == "success"
    assert outputs[-1].lines == 200_004 and outputs[-1].call.tool_name == "bash"
    assert all(len(p["text"]) <= 2000 and KEY[:9] not in p["text"] for p in turn.payloads("tool_output"))
    (written,) = shown(turn, items.CallWriting)
    assert (written.path, written.text[:12]) == ("long.txt", "naïve\nnaïve\n") and 40 < written.lines < 60
    assert len(shown(turn, items.CallWritingEnded)) == 1


def test_an_approval_the_result_and_the_history_have_the_same_diff(user, workspace):
    user.settings["permission_mode"] = "ask"
    put(workspace / "a.txt", "".join(f"line {n}\n" for n in range(1, 41)).replace("line 9\n", f"{KEY}\n"))
    edits = [{"old_text": "line 10\n", "new_text": "ten\nmore\n"}, {"old_text": "line 30\n", "new_text": ""}]
    hopeless = ("edit", {"path": "a.txt", "old_text": "absent", "new_text": "x"})
    user.model.say(Reply(calls=[hopeless, ("edit", {"path": "a.txt", "edits": edits}), write("b", "new\n")]))
    turn = user.begin(can_answer=True)
    for _ in range(2):
        user.answer(turn, allow=True)
    edited, created = diffs = [item.call.diff for item in shown(turn.finish(), items.ApprovalOpened)]
    assert [(hunk.old_start, hunk.new_start) for hunk in edited.hunks] == [(7, 7), (27, 28)]
    assert edited.hunks[0].lines[2:6] == [" [redacted]", "-line 10", "+ten", "+more"]
    assert (edited.added, edited.removed, edited.created, created.created) == (2, 2, False, True)
    for ended in (shown(turn, items.CallEnded), shown_in_history(user, items.CallEnded)):
        assert [item.call.diff for item in ended] == [None, *diffs]


def test_the_todo_list_reaches_clients_and_outlasts_compactions(user):
    todos = [{"text": "Find the bug", "status": "completed", "id": 1}, {"text": "Mend the parser"}]
    user.calling(("todo", {"todos": todos}))
    assert shown(user.last, items.TodoList) == shown_in_history(user, items.TodoList) != []
    for _ in range(2):
        user.turn("word " * 5000)
        user.turn("short")
        user.model.say("A summary that forgets the list.")
        assert user.daemon.follow(user.session, user.post("compact", **user.caller)["input_id"]).finish()
    user.turn()
    assert user.sent.count("Mend the parser") == 1 and "[pending] Mend the parser" in user.sent


def test_a_connected_client_that_takes_questions_gets_them_with_their_choices(user):
    user.settings["ask_user"] = True
    user.model.say(Reply(calls=[("ask_user", {"question": "Which colour?", "choices": ["red", "blue"]})]))
    turn = user.begin(can_answer=True)
    request = turn.until("permission_request")["payload"]
    user.post(f"permissions/{request['request_id']}", allow=True, message=request["question"]["choices"][1])
    assert turn.finish().outcome == "success"
    assert user.model.requests[-1].tool_results == ["The user answered: blue"]
