"""The Python client and the CLI against a daemon that they reach only over TLS."""

import asyncio
import json

import pytest
import trustme

import hotbed
from hotbed.scripted import Reply
from tests.e2e.agent.user import bash


def test_a_remote_client_brings_nothing_of_its_machine_and_runs_a_keyed_prompt_once(
    unstarted, model, workspace, tmp_path
):
    authority, laptop = trustme.CA(), tmp_path / "laptop"
    laptop.mkdir()
    authority.cert_pem.write_to_path(laptop / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "daemon.pem")
    own_token = "the-daemons-own-token"
    daemon = unstarted(
        HB_LISTEN="127.0.0.1:0", HB_TLS_CERT=tmp_path / "daemon.pem", HB_TOKEN=own_token
    ).start()
    url = f"https://localhost:{daemon.logged('listening')['port']}"
    token = daemon.cli("token", "create", "laptop", "--scope", "run", "--folder", ".").stdout.strip()
    env = {
        "HB_URL": url,
        "HB_TOKEN": token,
        "HB_CA_FILE": str(laptop / "ca.pem"),
        "HB_HOME": str(laptop / "home"),
        "HB_PERMISSION_MODE": "read-only",
        "OPENAI_API_KEY": "sk-of-the-laptop",
        "ON_THE_LAPTOP": "yes",
    }

    model.say("once")
    command = ("run", "--json", "--name", "job", "--idempotency-key", "k", "go")
    first, again = (daemon.cli(*command, env=env, cwd=laptop) for _ in range(2))
    assert (first.returncode, first.stdout, len(model.requests)) == (0, again.stdout, 1), first.stderr
    started = next(
        event for event in map(json.loads, first.stdout.splitlines()) if "model" in event["payload"]
    )
    assert started["payload"]["permission_mode"] == "read-only"
    assert daemon.call("GET", "/v1/sessions/job")["workspace"] == str(workspace)
    assert "not for a remote daemon" in daemon.cli("doctor", env=env).stderr
    assert "openai/scripted" in daemon.cli("models", env=env, cwd=laptop).stdout
    assert "no agents here" in daemon.cli("agents", env=env, cwd=laptop).stderr

    async def as_owner():
        async with hotbed.AsyncClient(env=env, token=own_token) as client:
            feed = await client.events(types=["run_completed"])
            session = await client.session(workspace=workspace)
            model.say(Reply(calls=[bash("env")]), "long " * 50_000)
            turn = await session.send("x" * 100_000)
            results = [event.payload.get("result") async for event in turn]
            assert (
                (await anext(feed)).input_id
                == turn.input_id
                == await session.submit("again", idempotency_key=await key_of(session, turn))
            )
            feed.close()
            return "".join(filter(None, results)), (await turn.wait()).text

    async def key_of(session, turn):
        replayed = [event.payload async for event in await session.attach(turn.input_id)]
        return next(payload["idempotency_key"] for payload in replayed if "idempotency_key" in payload)

    variables, answer = asyncio.run(as_owner())
    assert ("PATH=" in variables, "LAPTOP" in variables, answer) == (True, False, "long " * 50_000)
    assert not (laptop / "home").exists()

    for wrong, error in (
        ({"HB_CA_FILE": ""}, "TLS with"),
        ({"HB_TOKEN": ""}, "needs a token"),
        ({"HB_TOKEN": token + "x"}, "not known"),
        ({"HB_TOKEN": own_token}, "HB_WORKSPACE"),
        ({"HB_URL": "localhost:1"}, "must be like"),
    ):
        with pytest.raises(hotbed.HotbedError, match=error), hotbed.Client(env=env | wrong) as client:
            client.session()
