import threading

import pytest

from harness_host.model import draft, response
from hotbed.protocol.records import text_of
from hotbed.scripted import Reply
from tests.harness_host.model.rig import Heard, ask, client_for, delta, on_uvloop, sse


@pytest.mark.parametrize(
    "reply_of",
    [
        lambda size: Reply(["x"] * size),
        lambda size: Reply(calls=[("read", f'{{"a":"{"x" * (size - 8)}"}}')]),
    ],
    ids=["text", "arguments"],
)
@on_uvloop
async def test_a_reply_may_reach_its_limit_of_characters_but_not_pass_it(model, api, reply_of, monkeypatch):
    monkeypatch.setattr(draft, "MAX_CHARACTERS", 200)
    model.say(reply_of(200), reply_of(201))
    client, heard = client_for(model.url, api), Heard()
    assert (await ask(client)).stop == "end"
    failure = (await ask(client, heard)).failure
    assert "limit of 200 characters" in failure.message
    assert not failure.retryable and not heard.calls


@on_uvloop
async def test_thinking_counts_toward_the_limit(model, api, monkeypatch):
    monkeypatch.setattr(draft, "MAX_CHARACTERS", 200)
    model.say(Reply("x" * 101, "x" * 100))
    assert "limit of 200 characters" in (await ask(client_for(model.url, api))).failure.message


@on_uvloop
async def test_a_reply_may_reach_its_limit_of_calls_but_not_pass_it(model, api):
    calls = [("read", {"path": str(number)}) for number in range(draft.MAX_CALLS + 1)]
    model.say(Reply(calls=calls[1:]), Reply(calls=calls))
    client, heard = client_for(model.url, api), Heard()
    assert (await ask(client)).stop == "end"
    assert "limit of 1,000 tool calls" in (await ask(client, heard)).failure.message
    assert len(heard.calls) == draft.MAX_CALLS


@pytest.mark.parametrize(
    ("module", "limit", "named"),
    [(response, "MAX_STREAM_BYTES", "1 MiB of events"), (draft, "MAX_CHARACTERS", "1,048,576 characters")],
)
@on_uvloop
async def test_a_stream_that_never_ends_or_shows_anything_is_given_up(
    model, module, limit, named, monkeypatch
):
    monkeypatch.setattr(module, limit, 2**20)
    hidden = delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "x" * 2**16}])
    model.say(Reply(raw=sse(hidden) * 17, hold=threading.Event(), hold_after=17))
    assert named in (await ask(client_for(model.url))).failure.message


@on_uvloop
async def test_replay_data_too_deep_to_store_does_not_cost_the_reply(model):
    nested = []
    for _ in range(600):
        nested = [nested]
    model.say(Reply(raw=sse(delta("stop", content="Hi", extra_content={"a": nested}))))
    reply = await ask(client_for(model.url))
    assert (reply.stop, text_of(reply.message.content)) == ("end", "Hi")
