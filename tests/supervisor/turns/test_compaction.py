import signal
import threading

import pytest

from hotbed.scripted import Reply
from tests.supervisor.sessions.stored import (
    answered_calls,
    flip_byte_in_frame_with,
    prompts,
    records,
    settle,
)
from tests.support.daemon import KEY, eventually

WINDOW = 40_000
OVERFLOW = Reply(status=400, error={"code": "context_length_exceeded", "message": "maximum context length"})


def is_summary(request):
    return "summarise this conversation" in request.prompt or "tool_choice" in request.json


def share(fraction, word="word"):
    """Text that takes that much of the window."""
    return f"{word} " * int(fraction * WINDOW * 4 / (len(word) + 1))


class Chat:
    """A session with a small window. The model answers `replies`, and a summary request with `summary`."""

    def __init__(self, daemon, model, mode=()):
        self.daemon, self.model, self.replies = daemon, model, []
        self.summary = Reply(["THE ", "SUMMARY"])
        self.settings = {"context_window": WINDOW, "max_retries": 0, **dict(mode)}
        self.session = daemon.session()
        self.events = daemon.stream("GET", f"/v1/sessions/{self.session}/events")
        model.script = self._answer

    def _answer(self, request):
        if is_summary(request):
            return self.summary
        return self.replies.pop(0) if self.replies else Reply("ok")

    def begin(self, text, *replies):
        self.replies += replies
        return self.daemon.begin(self.session, text, settings=self.settings)

    def turn(self, text, *replies):
        return self.begin(text, *replies).finish()

    def fill(self):
        """Leaves the context between the share that compacts after a turn and the one that still fits."""
        assert self.turn("first " + share(0.37, "ancient")).outcome == "success"
        assert self.turn("second", Reply(share(0.3, "old"))).outcome == "success"
        return self.turn("third " + share(0.07))

    def hold_summary(self):
        self.summary = Reply(["THE ", "SUMMARY"], hold=(go := threading.Event()))
        return go

    def ended(self):
        return self.events.until("auto_compaction_end")["payload"]

    @property
    def summaries(self):
        return list(filter(is_summary, self.model.requests))

    @property
    def last(self):
        return next(request for request in reversed(self.model.requests) if not is_summary(request))

    @property
    def compactions(self):
        return records(self.daemon, self.session, "compaction")


@pytest.fixture
def chat(shared):
    chat = Chat(shared, shared.model)
    yield chat
    chat.events.close()


@pytest.fixture
def either(chat, mode):
    chat.settings |= mode
    return chat


def test_a_summary_follows_the_terminal_event_and_reuses_the_exact_prefix(either):
    go = either.hold_summary()
    turn = either.fill()
    assert turn.outcome == "success" and "auto_compaction_start" not in turn.types
    go.set()
    assert either.ended().items() >= {"trigger": "after_turn", "summarised": True, "error": None}.items()
    [summary], before = either.summaries, either.last
    assert summary.json["tools"] == before.json["tools"]
    assert before.body.partition(b'"messages":')[2].removesuffix(b"]}") in summary.body

    either.turn("fourth")
    assert b"THE SUMMARY" in either.last.body and b"third" in either.last.body
    assert b"ancient" not in either.last.body
    assert len(prompts(either.daemon, either.session)) == 4


def test_old_tool_output_is_pruned_first_and_no_call_loses_its_result(chat):
    (chat.daemon.workspace / "big.txt").write_text(("x" * 99 + "\n") * 120)
    turn = chat.turn("read", *[Reply(calls=[("read", {"path": "big.txt"})])] * 14)
    assert turn.outcome == "success"
    ends = turn.payloads("auto_compaction_end")
    assert ends and all((end["trigger"], end["summarised"]) == ("threshold", False) for end in ends)
    assert not chat.summaries
    results = [result for _, result in answered_calls(chat.last)]
    assert len(results) == 14 and "pruned" in results[0] and "pruned" not in results[-1]


def test_a_long_turn_is_summarised_between_steps_and_keeps_its_prompt(either):
    step = Reply(share(0.1), calls=[("glob", {"pattern": "a"}), ("glob", {"pattern": "b"})])
    turn = either.turn("the task", *[step] * 11)
    assert turn.outcome == "success"
    assert [end["summarised"] for end in turn.payloads("auto_compaction_end")] == [True]
    for request in either.model.requests:
        answered_calls(request)
        assert b"the task" in request.body and len(request.body) < 4 * WINDOW
    before = either.last
    either.turn("next")
    assert either.last.body.startswith(before.body.removesuffix(b"]}"))


def test_a_prompt_that_fits_does_not_wait_for_the_summary_and_is_kept(either):
    go = either.hold_summary()
    either.fill()
    eventually(lambda: either.summaries)
    assert either.turn("meanwhile").outcome == "success"
    assert b"ancient" in either.last.body
    go.set()
    assert either.ended()["error"] is None
    either.turn("afterwards")
    assert b"THE SUMMARY" in either.last.body and b"meanwhile" in either.last.body
    assert len(either.summaries) == len(either.compactions) == 1


def test_a_prompt_that_does_not_fit_waits_for_the_summary_under_way(either):
    go = either.hold_summary()
    either.fill()
    eventually(lambda: either.summaries)
    waiting = either.begin(share(0.3, "large"))
    waiting.until("run_started")
    go.set()
    assert waiting.finish().outcome == "success"
    [sent] = [request for request in either.model.requests if b"large large" in request.body]
    assert b"THE SUMMARY" in sent.body and b"ancient" not in sent.body
    assert len(either.summaries) == 1


def test_a_turn_that_began_on_a_stale_boundary_does_not_compact_again(chat):
    go, finish = chat.hold_summary(), threading.Event()
    chat.fill()
    eventually(lambda: chat.summaries)
    stale = chat.begin("stale", Reply(["a", "b"], hold=finish))
    stale.until("output_delta")
    go.set()
    eventually(lambda: chat.compactions)
    finish.set()
    runner = stale.finish().payloads("run_started")[0]["runner_pid"]
    eventually(lambda: runner not in [process.pid for process in chat.daemon.descendants()])
    assert len(chat.summaries) == len(chat.compactions) == 1
    chat.turn("next")
    assert b"stale" in chat.last.body and b"ancient" not in chat.last.body


def test_a_failed_summary_harms_neither_the_turn_nor_the_session(either):
    good, either.summary = either.summary, Reply(status=401, error=f"Incorrect API key provided: {KEY}")
    assert either.fill().outcome == "success"
    error = either.ended()["error"]
    assert error and KEY not in error and not either.compactions
    either.summary = good
    assert either.turn("fourth").outcome == "success"
    assert b"ancient" in either.last.body
    assert either.ended()["error"] is None


def test_a_summary_that_failed_between_steps_is_tried_again_before_the_turn_is_given_up(chat):
    summaries = [Reply(status=500), chat.summary]
    step = Reply(share(0.07), calls=[("glob", {"pattern": "a"})])
    replies = [step] * 15 + [Reply("ok")]
    chat.model.script = lambda request: (summaries if is_summary(request) else replies).pop(0)
    turn = chat.turn("the task")
    assert turn.outcome == "success"
    assert [end["error"] is None for end in turn.payloads("auto_compaction_end")] == [False, True]


@pytest.mark.parametrize(("overflows", "outcome"), [(1, "success"), (2, "context_overflow")])
def test_a_providers_overflow_error_compacts_and_retries_once(chat, overflows, outcome):
    chat.turn(share(0.3, "ancient"))
    turn = chat.turn("second", *[OVERFLOW] * overflows)
    assert turn.outcome == outcome
    assert [start["trigger"] for start in turn.payloads("auto_compaction_start")] == ["overflow"]
    assert len(chat.model.requests) == 4 and b"ancient" not in chat.last.body


def test_a_system_prompt_and_tail_that_exceed_the_window_fail_clearly(chat):
    chat.turn("first")
    chat.settings["context_window"] = 500
    turn = chat.turn("second")
    assert turn.outcome == "context_overflow"
    assert "HB_CONTEXT_WINDOW" in turn.events[-1]["payload"]["message"]
    assert turn.types.count("auto_compaction_start") <= 1


def test_a_giant_prompt_costs_neither_the_session_nor_its_history(chat):
    chat.turn("first", Reply("a precious answer"))
    assert chat.turn(share(5, "giant")).outcome == "context_overflow"
    assert chat.turn("third").outcome == "success"
    assert b"a precious answer" in chat.last.body and len(chat.last.body) < 4 * WINDOW


def test_a_prompt_too_large_for_a_window_that_was_guessed_wrong_does_not_wedge_the_session(chat):
    answer = chat.model.script
    chat.model.script = lambda request: OVERFLOW if len(request.body) > 60_000 else answer(request)
    chat.settings["context_window"] = 0
    assert chat.turn("giant " * 15_000).outcome == "context_overflow"
    assert chat.turn("second").outcome == "success"


def test_a_summary_survives_sigterm_and_cold_resume_reads_only_what_follows_it(daemon, model, mode):
    chat = Chat(daemon, model, mode)
    go = chat.hold_summary()
    chat.fill()
    eventually(lambda: chat.summaries)
    daemon.process.send_signal(signal.SIGTERM)
    daemon.logged("stopping")
    go.set()
    assert daemon.process.wait(30) == 0
    chat.events.close()
    flip_byte_in_frame_with(daemon.log_path(chat.session), "ancient")
    daemon.start()
    assert chat.turn("fourth").outcome == "success"
    assert b"THE SUMMARY" in chat.last.body and b"third" in chat.last.body
    assert not daemon.call("POST", f"/v1/sessions/{chat.session}/verify", {})["ok"]


def test_a_fork_carries_the_summary(chat):
    chat.fill()
    chat.ended()
    settle(chat.daemon, chat.session)
    chat.session = chat.daemon.call("POST", f"/v1/sessions/{chat.session}/fork", {})["session_id"]
    chat.turn("fourth")
    assert b"THE SUMMARY" in chat.last.body and b"ancient" not in chat.last.body


def test_a_session_stream_that_joins_during_the_summary_sees_all_of_it(chat):
    go = chat.hold_summary()
    chat.fill()
    eventually(lambda: chat.summaries)
    late = chat.daemon.stream("GET", f"/v1/sessions/{chat.session}/events")
    late.until("auto_compaction_start")
    go.set()
    late.until("auto_compaction_end")
    late.close()


def test_a_compaction_between_turns_is_named_as_the_cause_of_a_lost_prompt_cache(chat):
    chat.turn("first " + share(0.4, "ancient"))
    chat.turn("second", Reply("ok", input_tokens=2000, cache_read=1500))
    path = f"/v1/sessions/{chat.session}/compact"
    assert chat.daemon.stream("POST", path, {"settings": chat.settings}).finish().outcome == "success"
    settle(chat.daemon, chat.session)
    assert chat.compactions
    turn = chat.turn("third", Reply("ok", input_tokens=900, cache_read=10))
    assert " cache_lost=compacted" in chat.daemon.ttft(turn.input_id)
