"""A call's result is logged once, and its event is replayed as it was sent."""

import random

from cache.frames import compress
from cache.layout import STARTING_VERSION, encode_header
from cache.log import read_frames, read_header
from hotbed.scripted import Reply


def test_results_are_stored_once_and_replayed_whole_in_a_log_that_began_at_version_1(
    unstarted, model, workspace
):
    daemon, chance = unstarted(), random.Random(0)
    (log := daemon.log_path("old")).parent.mkdir(0o700, parents=True)
    header = {"session_id": "old", "workspace": str(workspace), "created_at": "2027-01-01T00:00:00+00:00"}
    log.write_bytes(compress(encode_header(header, 1)))
    marks = [chance.randbytes(8).hex() for _ in range(40)]
    for number, mark in enumerate(marks):  # more than a page of events
        (workspace / f"{number}.txt").write_text(
            f'{mark} "é\\\n' + "words and words\n" * chance.randrange(1500)
        )
    reads = [("read", {"path": f"{number}.txt"}) for number in range(len(marks))]
    model.say(*(Reply(calls=reads[at : at + 4]) for at in range(0, len(reads), 4)))
    model.say(
        Reply(calls=[("write", {"path": "new.txt", "content": "a line\n"}), ("read", {"path": "none"})])
    )
    turn = daemon.start().turn("old", settings={"context_window": 2_000_000})
    assert turn.outcome == "success"
    assert all(any(mark in call["result"] for call in turn.results) for mark in marks)

    logged = b"".join(record.line for frame in read_frames(log) for record in frame.records)
    assert {logged.count(mark.encode()) for mark in marks} == {1}
    assert read_header(log)["version"] == STARTING_VERSION
    fork = daemon.call("POST", "/v1/sessions/old/fork", {})["session_id"]
    assert daemon.follow(fork, turn.input_id).finish().results == turn.results
    for after in (0, *chance.sample(range(len(turn.events)), 4)):
        assert daemon.follow("old", turn.input_id, after).finish().events == turn.events[after:]
