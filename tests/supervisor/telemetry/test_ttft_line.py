import re

import pytest

from hotbed.scripted import Reply
from tests.support.daemon import shared_daemon
from tests.support.fixtures import for_each_test, for_the_module

MS = r"(\d+|n/a)"
CONTRACT = re.compile(
    rf"\[ttft\] session=\S+ exit=\d+ ts_runner_load_ms={MS} bootstrap_ms={MS} harness_load_ms={MS} "
    rf"in_process=(true|false|n/a) session_setup_ms={MS} model_ttft_ms={MS} total_ttft_ms={MS} "
    rf'input_tokens={MS} cache_read={MS}( cache_hit=\d+%)?( setup=\[\S+\])?( compaction_failed="[^"]*")? '
    rf"input=\S+ status=\w+ start=(primed|blank|fork|exec|n/a) overhead_us={MS} stages_us=\[\S*\]( \w+=\S+)*"
)


shared = for_the_module(shared_daemon)
daemon = for_each_test()


def fields_of(daemon, turn):
    line = daemon.ttft(turn.input_id)
    assert CONTRACT.fullmatch(line), line
    assert sum(turn.input_id in other for other in daemon.stdout) == 1
    return dict(field.split("=", 1) for field in line.split()[1:])


@pytest.mark.parametrize(
    "settings",
    [{}, {"harness_in_process": False}, {"standby": False}, {"standby": False, "fork_server": False}],
    ids=["primed", "child", "fork", "exec"],
)
def test_the_stages_explain_the_total(daemon, settings):
    daemon.model.say(Reply("hi", delay_s=0.2, input_tokens=1000, cache_read=930))
    fields = fields_of(daemon, daemon.turn(daemon.session(settings=settings), settings=settings))
    stages = {name: int(us) for name, us in re.findall(r"(\w+)=(-?\d+)", fields["stages_us"])}
    total = sum(stages.values())
    assert (
        " ".join(stages)
        == "queue ts_runner_load bootstrap harness_load session_setup model_ttft relay unattributed"
    )
    assert min(stages.values()) >= 0, stages  # so no time is counted twice
    assert stages["unattributed"] < total / 4, stages
    assert stages["model_ttft"] >= 100_000
    assert int(fields["total_ttft_ms"]) == pytest.approx(total / 1000, abs=0.51)
    assert int(fields["overhead_us"]) == total - stages["model_ttft"]
    assert [fields[key] for key in ("exit", "input_tokens", "cache_read", "cache_hit")] == [
        "0",
        "1000",
        "930",
        "93%",
    ]
    assert 0 < int(fields["sent_bytes"]) - len(daemon.model.requests[0].body) < 1000  # the head
    assert fields["in_process"] == str(settings.get("harness_in_process", True)).lower()


@pytest.mark.parametrize(
    "reply", [Reply(thinking="hm", text="so"), Reply(calls=[("glob", {"pattern": "*"})])]
)
def test_thinking_and_calls_count_as_first_output(daemon, reply):
    daemon.model.say(reply)
    assert fields_of(daemon, daemon.turn(daemon.session()))["total_ttft_ms"].isdigit()


def test_a_turn_that_nobody_follows_has_its_line(daemon):
    input_id = daemon.submit(daemon.session())
    assert re.search(r" total_ttft_ms=\d+ .* status=success ", daemon.ttft(input_id))


@pytest.mark.parametrize("prompt", ["hello", "segfault at start", "exit at run_started"])
def test_a_failed_turn_has_its_line_with_unknowns_marked(daemon, prompt):
    daemon.model.say(Reply(status=400))
    turn = daemon.turn(daemon.session(), prompt)
    fields = fields_of(daemon, turn)
    assert (fields["exit"], fields["status"], fields["failure"]) == ("1", "failed", turn.outcome)
    assert fields["model_ttft_ms"] == fields["total_ttft_ms"] == fields["overhead_us"] == "n/a"
