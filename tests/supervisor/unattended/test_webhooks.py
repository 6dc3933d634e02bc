"""A real daemon's webhooks, as a receiver that uses the Standard Webhooks library sees them."""

import asyncio
import contextlib
import http.server
import json
import signal
import threading
import time
from datetime import datetime
from email.utils import formatdate

import pytest
import standardwebhooks

from hotbed.scripted import Reply
from supervisor.store import webhook_tables
from supervisor.store.database import Database
from supervisor.store.tombstones import Tombstones
from tests.e2e.agent.user import bash, write
from tests.support.daemon import afresh, eventually, held, shared_daemon
from tests.support.fixtures import for_the_module

PATH = "/hook/a-secret-part-of-the-url"


class Receiver(http.server.ThreadingHTTPServer):
    """It answers with `statuses` in turn, and then with `status`. None never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PATH}"
        self.requests, self.statuses, self.status, self.secret = [], [], 204, ""
        self.retry_after = "0"
        self.closing = threading.Event()

    def add_to(self, daemon, name, **fields):
        self.secret = daemon.call("POST", "/v1/webhooks", {"name": name, "url": self.url, **fields})["secret"]

    def messages(self):
        verify = standardwebhooks.Webhook(self.secret).verify
        return [
            verify(body, headers) | {"id": headers["webhook-id"]} for _, headers, body in self.requests[:]
        ]

    def wait_for(self, kind, session):
        def found():
            return [m for m in self.messages() if (m["type"], m["data"].get("session_id")) == (kind, session)]

        return eventually(found)[0]["data"]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = receiver.statuses.pop(0) if receiver.statuses else receiver.status
        receiver.requests.append((self.path, dict(self.headers), body))
        if status is None:
            receiver.closing.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Retry-After", receiver.retry_after)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.closing.set()
            receiver.shutdown()


@pytest.fixture
def receiver():
    with receiving() as started:
        yield started


shared = for_the_module(shared_daemon)


@pytest.fixture
def daemon(shared, workspace):
    yield afresh(shared, workspace)
    for webhook in listed(shared):
        shared.call("DELETE", f"/v1/webhooks/{webhook['name']}")


def listed(daemon):
    return daemon.call("GET", "/v1/webhooks")["webhooks"]


def test_every_ending_and_every_wait_is_reported_once_beside_a_receiver_that_hangs(daemon, receiver):
    with receiving() as hanging:
        hanging.status = None
        hanging.add_to(daemon, "hangs", types=["turn.failed"])
        receiver.add_to(daemon, "works")
        session = daemon.session(metadata={"tenant": 7})
        turn = daemon.turn(session)
        daemon.call("DELETE", f"/v1/sessions/{session}")
        data = receiver.wait_for("turn.succeeded", session)
        assert (data["input_id"], data["title"], data["metadata"]) == (turn.input_id, "hello", {"tenant": 7})

        daemon.turn(session := daemon.session(), "oom at start")
        assert receiver.wait_for("turn.failed", session)["error"]["type"] == "runner_died"
        daemon.turn(session := daemon.session(), "hang at start", settings={"turn_timeout_ms": 100})
        assert receiver.wait_for("turn.failed", session)["error"]["type"] == "turn_timeout"

        daemon.model.reset()
        daemon.model.say(Reply(calls=[write("refused at once")]))
        daemon.turn(
            session := daemon.session(permission_mode="ask"), settings={"max_steps": 1}, can_answer=False
        )
        assert receiver.wait_for("turn.limited", session)["limit"] == "max_steps"

        daemon.model.say(Reply(calls=[write("a")]))
        daemon.submit(session, approvals="wait")
        (request,) = eventually(lambda: daemon.call("GET", "/v1/approvals")["approvals"])
        assert receiver.wait_for("turn.waiting", session)["request"]["request_id"] == request["request_id"]
        daemon.call("POST", f"/v1/sessions/{session}/cancel")
        receiver.wait_for("turn.cancelled", session)
        assert len({message["id"] for message in receiver.messages()}) == len(receiver.requests) == 6
        assert {message["type"] for message in eventually(hanging.messages)} == {"turn.failed"}


def test_a_failure_is_shown_and_retried_and_no_redirect_is_followed_and_no_secret_leaks(daemon, receiver):
    receiver.secret = daemon.cli("webhook", "add", "alerts", receiver.url).stdout.strip()
    receiver.status = 307
    tested = daemon.cli("webhook", "test", "alerts")
    assert (tested.returncode, "no redirect is followed" in tested.stderr) == (1, True)

    receiver.status, file = 500, daemon.home / "webhooks.json"
    daemon.model.say(Reply(calls=[bash(f"env; cat {file}")]))
    turn = daemon.turn(daemon.session(permission_mode="full"), env={"COPY": receiver.secret})
    assert '"secret": "[redacted]"' in turn.results[0]["result"]
    assert "COPY" not in turn.results[0]["result"]
    eventually(lambda: listed(daemon)[0]["failures"])
    shown = daemon.cli("webhook", "list").stdout
    assert "1 waiting" in shown and "It answered 500." in shown
    receiver.status = 200
    eventually(lambda: listed(daemon)[0]["delivered"] == 1)
    assert len({message["id"] for message in receiver.messages()[1:]}) == 1
    assert {path for path, _, _ in receiver.requests} == {PATH}
    stored = [path.read_bytes().decode("latin-1") for path in daemon.home.glob("hotbed.db*")]
    for text in (shown, json.dumps(listed(daemon)), *daemon.stderr, *stored):
        assert receiver.secret not in text and PATH not in text
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("as_date", [False, True])
def test_a_retry_waits_as_long_as_the_receiver_asks(daemon, receiver, as_date):
    receiver.add_to(daemon, "busy")
    began = time.time()
    receiver.status, receiver.retry_after = 429, formatdate(began + 600, usegmt=True) if as_date else "600"
    daemon.turn(daemon.session())
    (failure,) = eventually(lambda: listed(daemon)[0]["failures"])
    assert began + 599 <= datetime.fromisoformat(failure["retry_at"]).timestamp() <= time.time() + 601


def test_a_410_gives_up_its_message_and_no_later_one(daemon, receiver):
    receiver.add_to(daemon, "gone")
    receiver.statuses = [410]
    daemon.turn(daemon.session())
    (failure,) = eventually(lambda: listed(daemon)[0]["failures"])
    assert (failure["attempts"], failure["retry_at"]) == (1, None)
    daemon.turn(daemon.session())
    eventually(lambda: listed(daemon)[0]["delivered"])
    assert (len(receiver.requests), listed(daemon)[0]["pending"]) == (2, 0)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"url": "hook"}, "whole URL"),
        ({"url": "http://127.0.0.1:99999/"}, "whole URL"),
        ({"url": "http://receiver.example/hook"}, "unencrypted"),
        ({"secret": "whsec_short"}, "24 to 64 bytes"),
    ],
)
def test_a_bad_url_or_secret_is_refused(daemon, fields, said):
    _, reply = daemon.request("POST", "/v1/webhooks", {"name": "bad", "url": daemon.model.url} | fields)
    assert said in reply["error"]["message"]
    assert listed(daemon) == []


def test_a_killed_daemons_turn_and_its_unsent_messages_are_reported_by_the_next(
    serve, model, receiver, tmp_path
):
    daemon = serve()
    receiver.add_to(daemon, "alerts")
    model.say(Reply(calls=[write("a")]), "done", held())
    daemon.submit(waiting := daemon.session(permission_mode="ask"), approvals="wait")
    eventually(lambda: listed(daemon)[0]["delivered"])
    receiver.status = None
    daemon.turn(ended := daemon.session())
    receiver.wait_for("turn.succeeded", ended)
    unanswered = receiver.messages()[-1]
    daemon.submit(killed := daemon.session())
    eventually(lambda: len(model.requests) == 3)
    daemon.stop(signal.SIGKILL)
    receiver.requests, receiver.status = [], 200
    daemon.start(ready=False)
    assert receiver.wait_for("turn.failed", killed)["error"]["type"] == "interrupted"
    eventually(lambda: listed(daemon)[0]["delivered"] == 3)
    assert unanswered in receiver.messages()
    assert waiting not in {message["data"]["session_id"] for message in receiver.messages()}

    assert daemon.cli("backup", str(backup := tmp_path / "backup")).returncode == 0
    assert not any(
        receiver.secret.encode() in path.read_bytes() for path in backup.rglob("*") if path.is_file()
    )


def test_a_dead_receivers_messages_are_bounded_and_the_newest_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(webhook_tables, "MOST_PENDING", 5)
    monkeypatch.setattr(webhook_tables, "MOST_FINISHED", 3)

    async def scenario():
        database = Database(str(tmp_path / "db"), Tombstones(str(tmp_path / "tombstones")))
        tables = webhook_tables.WebhookTables(database)
        await tables.set_names(["dead"])
        made = [
            webhook_tables.Delivery("dead", str(number), "", b"{}", 1, number + 1) for number in range(20)
        ]
        await tables.replace_notices(0, made)
        assert tables.counts("dead") == (5, 0, 3)
        assert tables.soonest("dead", 100) == made[-5:]
        assert all("dropped" in each.error and each.body is None for each in tables.failures("dead"))
        await database.close()

    asyncio.run(scenario())
