"""The relay between a real model client and the scripted model's WebSocket, in one process."""

import asyncio
import contextlib
import os
import ssl

import orjson
import pytest
import trustme

from harness_host.model.client import HttpModel
from harness_host.model.relay import RelayAccess
from hotbed.scripted import Reply, ScriptedModel
from hotbed.settings.declared import TurnSettings
from hotbed.settings.home import Home
from supervisor.model_servers.relay import WebSocketRelay
from tests.harness_host.model.rig import READ, Heard, answered, ask, endpoint_at, on_uvloop, raw_server, user
from tests.support.daemon import held


@contextlib.asynccontextmanager
async def relayed(folder, url, **fields):
    """Yields the relay, and a function that makes a client as a runner of one session does."""
    relay = WebSocketRelay(Home(str(folder), str(folder)))
    endpoint = endpoint_at(url, "openai-responses", continuation=True, **fields)
    await relay.listen()
    with contextlib.ExitStack() as stack:
        stack.callback(relay.close)

        def client(*steps, token=relay.token):
            model = HttpModel(
                endpoint, TurnSettings(), "session", relay=RelayAccess(relay.path, token, "session")
            )
            made = stack.enter_context(contextlib.closing(model.client("Be brief.", [READ], continuing=True)))
            made.extend(steps or [user("Hello")])
            return made

        yield relay, client


async def forward(reader, writer, port):
    async def copy(source, sink):
        with contextlib.closing(sink):
            while data := await source.read(65536):
                sink.write(data)

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def outcome_of(client):
    reply = await ask(client, heard := Heard())
    assert reply.failure is None
    client.extend([answered(reply.message), user("More")])
    return heard.outcomes["continuation"]


@on_uvloop
async def test_a_long_request_goes_over_tls_through_a_proxy(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    text, tunnels = "\N{SEEDLING}é" * 50_000 + os.urandom(100_000).hex(), []

    async def tunnel(reader, writer):
        tunnels.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await forward(reader, writer, model.port)

    with ScriptedModel(key="right", ssl_context=tls) as model:
        async with (
            raw_server(tunnel) as proxy,
            relayed(tmp_path, model.url, key="right", proxy=proxy, ca_file=ca_file, compress="gzip") as (
                _,
                new,
            ),
        ):
            client = new(user(text))
            assert [await outcome_of(client), await outcome_of(client)] == ["new", "continued"]
        assert model.requests[0].over_websocket and model.requests[0].prompt == text
    assert len(tunnels) == 1


@pytest.mark.parametrize(("drops", "outcome"), [(1, "new"), (2, "unavailable")])
@on_uvloop
async def test_dropped_handshakes_cost_no_retry(tmp_path, model, drops, outcome):
    seen = []

    async def flaky(reader, writer):
        seen.append(writer)
        if len(seen) > drops:
            await forward(reader, writer, model.port)

    async with raw_server(flaky) as url, relayed(tmp_path, url) as (_, new):
        assert await outcome_of(new()) == outcome


@on_uvloop
async def test_a_reply_that_says_it_continues_nothing_is_never_shown(tmp_path, model):
    events = [
        {"type": "response.created", "response": {"previous_response_id": None}},
        {"type": "response.output_text.delta", "delta": "Blind."},
        {"type": "response.completed", "response": {"id": "blind"}},
    ]
    model.say("First.", Reply(raw=[b"data: %b\n\n" % orjson.dumps(event) for event in events]), "Fine.")
    async with relayed(tmp_path, model.url) as (_, new):
        await outcome_of(client := new())
        reply = await ask(client, heard := Heard())
    assert (reply.failure, heard.text, heard.outcomes["continuation"]) == (None, ["Fine."], "unsupported")
    assert [request.over_websocket for request in model.requests] == [True, True, False]


@pytest.mark.parametrize(("counted", "calls"), [(100, 0), (None, 1)])
@on_uvloop
async def test_a_gateways_first_calls_start_only_if_it_counted_the_whole_conversation(
    tmp_path, model, counted, calls
):
    model.say("First.", Reply(calls=[("read", {"path": "a"})], input_tokens=counted))
    async with relayed(tmp_path, model.url) as (_, new):
        await outcome_of(client := new(user("A long opening. " * 1000)))
        reply = await ask(client, heard := Heard())
        assert len(heard.calls) == calls
        assert reply.message.kept.proven if calls else reply.failure.retryable
        assert (await outcome_of(client) == "unsupported") == (not calls)


@on_uvloop
async def test_errors_mean_what_they_do_over_http(tmp_path, model):
    model.say(Reply(status=429, headers={"retry-after": "7"}))
    async with relayed(tmp_path, model.url) as (_, new):
        failure = (await ask(new())).failure
        assert (failure.type, failure.retry_after_s) == ("rate_limited", 7)
        assert model.requests[0].over_websocket
    model.key = "right"
    async with relayed(tmp_path, model.url, key="wrong-key") as (_, new):
        assert (await ask(new())).failure.type == "auth_failed"


@on_uvloop
async def test_a_websocket_at_its_time_limit_is_replaced(tmp_path, model):
    model.websocket_lifetime_s = 0
    async with relayed(tmp_path, model.url) as (_, new):
        client = new()
        await client.connect()
        model.websocket_lifetime_s = 3600
        assert [await outcome_of(client), await outcome_of(client)] == ["new", "continued"]
    assert model.refusals == ["websocket_connection_limit_reached"]


@on_uvloop
async def test_a_second_request_does_not_disturb_the_one_under_way(tmp_path, model):
    model.say(reply := held(), "Beside it.")
    async with relayed(tmp_path, model.url) as (_, new):
        first = asyncio.create_task(ask(new(), heard := Heard()))
        await heard.got_text.wait()
        assert await outcome_of(new()) == "unavailable"
        reply.hold.set()
        assert (await first).message.content[0].text == "one two"
    assert [request.over_websocket for request in model.requests] == [True, False]


@pytest.mark.parametrize("removed", [False, True])
@on_uvloop
async def test_a_conversation_outlasts_its_runner_but_not_its_session(tmp_path, model, removed):
    async with relayed(tmp_path, model.url) as (relay, new):
        reply = await ask(runner := new())
        runner.close()
        if removed:
            relay.forget("session")
        successor = new(user("Hello"), answered(reply.message), user("More"))
        assert await outcome_of(successor) == ("lost" if removed else "continued")
    assert model.refusals == []


@on_uvloop
async def test_the_relay_connects_nowhere_without_its_token(tmp_path, model):
    async with relayed(tmp_path, model.url) as (_, new):
        await new(token="guess").connect()
    assert model.connections == 0
