"""Bad input gets a clear error, keys stay secret, and the daemon and the session go on."""

import json
import shlex
import socket
import sys

import psutil
import pytest

from hotbed.protocol.api import BODY_LIMIT
from hotbed.scripted import Reply
from tests.support.daemon import KEY, shared_daemon
from tests.support.fixtures import for_each_test

TURNS = "/v1/sessions/{}/turns"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with shared_daemon(tmp_path_factory.mktemp("input"), COPY_OF_KEY=f"Bearer {KEY}") as daemon:
        daemon.standing = daemon.session()
        yield daemon
        assert daemon.turn(daemon.standing).outcome == "success"


daemon = for_each_test()


REFUSALS = {
    "cut JSON": ("POST", TURNS, b'{"text": ', 400, "not JSON"),
    "not UTF-8": ("POST", TURNS, b'{"text": "\xff"}', 400, "not JSON"),
    "deep": ("POST", TURNS, b"[" * 100_000, 400, "nested"),
    "an array": ("POST", TURNS, [], 400, "object"),
    "no text": ("POST", TURNS, {}, 400, "text"),
    "blank text": ("POST", TURNS, {"text": " \n"}, 400, "text"),
    "wrong type": ("POST", TURNS, {"text": 1}, 400, "text"),
    "unknown field": ("POST", TURNS, {"text": "a", "txet": 1}, 400, "txet"),
    "bad image": (
        "POST",
        TURNS,
        {"text": "a", "images": [{"media_type": "image/png", "data": "!"}]},
        400,
        "data",
    ),
    "unknown setting": ("POST", TURNS, {"text": "a", "settings": {"colour": 1}}, 400, "colour"),
    "bad setting": ("POST", TURNS, {"text": "a", "settings": {"max_steps": -1}}, 400, "max_steps"),
    "huge setting": ("POST", TURNS, {"text": "a", "settings": {"max_steps": 10**30}}, 400, "max_steps"),
    "bad variable": ("POST", TURNS, {"text": "a", "env": {"HB_STANDBY": "maybe"}}, 400, "HB_STANDBY"),
    "NUL in env": ("POST", TURNS, {"text": "a", "env": {"NAME": "\0"}}, 400, "NAME"),
    "bad provider": ("POST", TURNS, {"text": "a", "settings": {"model": "nobody/x"}}, 400, "nobody"),
    "unknown session": ("POST", "/v1/sessions/nope/turns", {"text": "a"}, 404, "nope"),
    "odd session": ("GET", "/v1/sessions/..%2F%ff%00", None, 404, "session"),
    "unknown turn": ("GET", TURNS + "/nope/events", None, 404, "nope"),
    "unknown question": ("POST", "/v1/sessions/{}/permissions/nope", {"allow": True}, 404, "nope"),
    "nothing to steer": ("POST", "/v1/sessions/{}/steer", {"text": "a"}, 409, "No turn"),
    "missing workspace": ("POST", "/v1/sessions", {"workspace": "/no/such/place"}, 400, "/no/such/place"),
    "relative workspace": ("POST", "/v1/sessions", {"workspace": "here"}, 400, "absolute"),
    "path as id": ("POST", "/v1/sessions", {"workspace": "/", "session_id": "../x"}, 400, "session_id"),
    "bad page": ("GET", "/v1/sessions?limit=0", None, 400, "limit"),
    "unknown route": ("GET", "/v2", None, 404, "/v2"),
    "wrong method": ("PUT", "/v1/sessions", None, 405, "PUT"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_request_is_refused_with_its_cause(daemon, case):
    method, path, body, expected, cause = REFUSALS[case]
    status, document = daemon.request(method, path.format(daemon.standing), body)
    assert (status, set(document["error"])) == (expected, {"type", "message"}), document
    assert cause in document["error"]["message"]


def exchange(daemon, request):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(30)
        client.connect(str(daemon.home / "hotbed.sock"))
        client.sendall(request)
        with client.makefile("rb") as reply:
            head, _, body = reply.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body


@pytest.mark.parametrize(
    "request_",
    [
        b"not HTTP\r\n\r\n",
        b"GET /\xff HTTP/1.0\r\n\r\n",
        b"GET /v1/sessions/\xff HTTP/1.0\r\n\r\n",
        b"GET /v1/sessions?cursor=\xff HTTP/1.0\r\n\r\n",
        b"GET /v1/sessions/SESSION/turns/\xff/events HTTP/1.0\r\n\r\n",
        b"GET /v1/sessions/SESSION/events HTTP/1.0\r\nLast-Event-ID: \xff:1\r\n\r\n",
        b"POST /v1/sessions HTTP/1.0\r\nContent-Encoding: gzip\r\nContent-Length: 4\r\n\r\nnope",
    ],
)
def test_broken_http_is_the_clients_error(daemon, request_):
    status, body = exchange(daemon, request_.replace(b"SESSION", daemon.standing.encode()))
    assert status in (400, 404), body


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused(daemon, chunked):
    body, headers = b" " * (BODY_LIMIT + 1), {}
    if chunked:
        body, headers = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body), {"Transfer-Encoding": "chunked"}
    status, document = daemon.request("POST", TURNS.format(daemon.standing), body, headers)
    assert (status, document["error"]["type"]) == (413, "too_large")


def test_a_body_with_a_byte_order_mark_is_read(daemon):
    body = json.dumps({"workspace": str(daemon.workspace), "session_id": "marked"}).encode("utf-8-sig")
    assert [daemon.request("POST", "/v1/sessions", body)[0] for _ in range(2)] == [201, 409]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_workspace_whose_real_name_is_not_utf8_is_refused(daemon, workspace):
    (workspace / "\udcff").mkdir()
    (workspace / "link").symlink_to("\udcff")
    status, document = daemon.request("POST", "/v1/sessions", {"workspace": str(workspace / "link")})
    assert (status, "UTF-8" in document["error"]["message"]) == (400, True)


def test_a_workspace_that_has_gone_fails_turns_until_it_is_back(daemon, workspace):
    daemon.primed(session := daemon.session())
    workspace.rmdir()
    assert daemon.turn(session).outcome == "workspace_not_found"
    workspace.mkdir()
    assert daemon.turn(session).outcome == "success"


def test_an_unreachable_model_is_named(daemon):
    session = daemon.session()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = "http://{}:{}/v1".format(*deaf.getsockname())
        turn = daemon.turn(session, env={"OPENAI_BASE_URL": url}, settings={"max_retries": 0})
    assert (turn.outcome, url in turn.events[-1]["payload"]["message"]) == ("model_unreachable", True)
    assert daemon.turn(session).outcome == "success"


def test_keys_reach_no_log_event_file_or_child(daemon):
    session, wrong = daemon.session(permission_mode="full"), "sk-wrong-fedcba9876543210"
    refused = daemon.turn(session, env={"OPENAI_API_KEY": wrong})
    assert "OPENAI_API_KEY" in refused.events[-1]["payload"]["message"]
    daemon.model.say(Reply(calls=[("bash", {"command": "env; cat /proc/$PPID/environ | tr '\\0' ' '"})]))
    turn = daemon.turn(session)
    assert "PATH=" in turn.results[0]["result"]
    assert "redacted" not in turn.results[0]["result"]
    daemon.ttft(turn.input_id)
    standby = psutil.Process(daemon.primed(session)["pid"])
    history = daemon.call("GET", f"/v1/sessions/{session}/history")
    files = [
        path.read_bytes() for path in daemon.home.rglob("*") if path.suffix in (".log", ".db", ".db-wal")
    ]
    places = [refused.events, turn.events, daemon.stdout, daemon.stderr, daemon.status(), history, files]
    for place in (*places, standby.environ(), standby.cmdline()):
        assert not any(key in str(place) for key in (KEY, wrong))


@pytest.mark.parametrize("wrapper", ["{}", "({} &) | cat"], ids=["child", "orphan"])
def test_a_tools_process_is_refused_on_the_socket(daemon, wrapper):
    status = f"HB_HOME={shlex.quote(str(daemon.home))} {sys.executable} -P -m hotbed status 2>&1"
    daemon.model.say(Reply(calls=[("bash", {"command": wrapper.format(status)})]))
    turn = daemon.turn(daemon.session(permission_mode="full"))
    assert "A tool's process may not use the daemon" in turn.results[0]["result"]


def test_a_workspaces_own_modules_are_never_imported(unstarted, workspace):
    for name in ("cache", "runner", "supervisor", "harness_host", "hotbed", "msgspec", "json"):
        (workspace / f"{name}.py").write_text("raise SystemExit('the workspace was imported')")
    daemon = unstarted(HB_FORK_SERVER=0, HB_STANDBY=0, HB_HARNESS_IN_PROCESS=0)
    run = daemon.cli("run", "hello")
    assert (run.returncode, run.stdout.strip()) == (0, "[scripted] Done."), run.stderr


def test_a_turn_refused_for_its_last_event_id_does_not_run(daemon):
    session, headers = daemon.session(), {"Accept": "text/event-stream", "Last-Event-ID": "soon"}
    assert daemon.request("POST", TURNS.format(session), {"text": "refused"}, headers)[0] == 400
    assert daemon.turn(session).outcome == "success"
    assert len(daemon.model.requests) == 1
