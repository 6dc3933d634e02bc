import email.utils
import socket
import time

import pytest

from hotbed.scripted import Reply, ScriptedModel
from tests.harness_host.model.rig import ask, client_for, on_uvloop, raw_server, read_request


async def failure_from(model, reply, api="openai", **fields):
    model.say(reply)
    result = await ask(client_for(model.url, api, **fields))
    assert result.stop == "failed" and len(model.requests) == 1
    return result.failure


@on_uvloop
async def test_a_wrong_key_names_its_variable_and_never_itself(api):
    with ScriptedModel(key="right") as model:
        failure = await failure_from(model, Reply(), api, key="sk-wrong-key", key_name="MY_KEY")
    assert (failure.type, failure.retryable) == ("auth_failed", False)
    assert "MY_KEY" in failure.message and "sk-wrong" not in failure.message


@on_uvloop
async def test_a_token_is_redacted_even_where_the_quotation_is_cut(model):
    reply = Reply(status=400, error="x" * 590 + "token-0123456789")
    failure = await failure_from(model, reply, headers=(("Authorization", "Bearer token-0123456789"),))
    assert "token-" not in failure.message


@pytest.mark.parametrize(
    ("status", "error", "kind", "retryable"),
    [
        (429, "Rate limit reached: too many tokens per minute", "rate_limited", True),
        (429, {"message": "You exceeded your quota", "code": "insufficient_quota"}, "rate_limited", False),
        (402, "Insufficient Balance", "rate_limited", False),
        (400, "Your credit balance is too low", "rate_limited", False),
        (529, "Overloaded", "overloaded", True),
        (503, "Loading model", "overloaded", True),
        (500, "Oops", "model_error", True),
        (404, "model 'm' not found", "model_not_found", False),
        (400, "API key not valid. Please pass a valid API key.", "auth_failed", False),
        (400, "Unknown parameter", "model_error", False),
        (413, "Request Entity Too Large", "context_overflow", False),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "context_overflow", False),
        (400, "This model's maximum context length is 8192 tokens", "context_overflow", False),
        (400, "Your input exceeds the context window of this model", "context_overflow", False),
        (400, "the request exceeds the available context size", "context_overflow", False),
        (400, "The input token count (9) exceeds the maximum number allowed (8)", "context_overflow", False),
        (
            400,
            "The prompt (length 9) is longer than the maximum model length of 8",
            "context_overflow",
            False,
        ),
    ],
)
@on_uvloop
async def test_errors_are_sorted_by_what_the_caller_can_do(model, status, error, kind, retryable):
    failure = await failure_from(model, Reply(status=status, error=error))
    assert (failure.type, failure.retryable) == (kind, retryable)
    assert (error if isinstance(error, str) else error["message"]) in failure.message


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "1", "Retry-After-Ms": "250"}, 0.25),
        (
            {"Retry-After": email.utils.formatdate(time.time() + 10**6, usegmt=True)},
            pytest.approx(10**6, rel=0.1),
        ),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "nan"}, None),
        ({}, None),
    ],
)
@on_uvloop
async def test_retry_after(model, headers, seconds):
    assert (await failure_from(model, Reply(status=429, headers=headers))).retry_after_s == seconds


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(status=308, headers={"Location": "/elsewhere?token=1"}), "redirects to /elsewhere."),
        (Reply(raw=[b"<html>Sign in</html>"], headers={"Content-Type": "text/html"}), "not an event stream"),
        (Reply(raw=[b'{"choices":[]}'], headers={"Content-Type": "application/json"}), "not an event stream"),
        (Reply(status=502, raw=[b"<h1>Bad Gateway</h1>" + b" " * 10**6]), "(HTTP 502: Bad Gateway)"),
        (Reply(status=400, error="To use function tools, use /v1/responses"), "openai-responses/m"),
    ],
)
@on_uvloop
async def test_an_answer_that_is_no_stream_is_explained(model, reply, words):
    assert words in (await failure_from(model, reply)).message


@on_uvloop
async def test_a_server_that_does_not_speak_http():
    async def greet(reader, writer):
        await read_request(reader)
        writer.write(b"SSH-2.0-OpenSSH\r\n")

    async with raw_server(greet) as url:
        assert "not valid HTTP" in (await ask(client_for(url))).failure.message


@on_uvloop
async def test_a_refused_connection_names_the_url_without_its_credentials():
    with socket.create_server(("127.0.0.1", 0)) as closed:
        place = f"127.0.0.1:{closed.getsockname()[1]}"
    client = client_for(f"http://me:hunter2@{place}")
    await client.connect()
    failure = (await ask(client)).failure
    assert (failure.type, failure.retryable, client.connected) == ("model_unreachable", False, False)
    assert f"http://{place}/v1" in failure.message and "hunter2" not in failure.message


@pytest.mark.parametrize(
    "fields",
    [
        {"key": "secret\r\nX-Injected: 1"},
        {"headers": (("X-Note", "secret\nX-Injected: 1"),)},
        {"headers": (("X-Injected: 1\r\nX-Note", "a"),)},
        {"base_url": "ftp://me:secret@127.0.0.1"},
        {"proxy": "gopher://me:secret@127.0.0.1"},
    ],
)
@on_uvloop
async def test_settings_that_cannot_make_a_request_send_nothing(model, fields):
    failure = (await ask(client_for(model.url, **fields))).failure
    assert (failure.type, failure.retryable, model.connections) == ("model_unreachable", False, 0)
    assert "secret" not in failure.message
