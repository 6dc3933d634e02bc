"""A real daemon in a home of its own, and a plain HTTP client for it."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from pathlib import Path

import psutil

from hotbed.processes.unix_socket import at_short_path
from hotbed.scripted import Reply, ScriptedModel
from supervisor.model_servers.catalogue_file import package_stamp, save_json

HOTBED = [sys.executable, "-P", "-m", "hotbed"]
# Serves on the listening socket that it is given as stdin, as under socket activation.
ACTIVATED = ["/bin/sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh", *HOTBED, "serve"]
KEY = "sk-test-0123456789abcdef"
TERMINAL = ("run_completed", "run_failed")
PATIENCE_S = 30
# Shared, or each daemon would spend half a second on its export.
CATALOGUE_FILE = (
    f"{tempfile.gettempdir()}/hotbed-tests-{os.getuid()}/{zlib.crc32(sys.prefix.encode()):x}.json"
)


# Loading the system's authorities would take a tenth of each daemon's start.
CA_FILE = CATALOGUE_FILE.removesuffix(".json") + ".pem"


def export_catalogue():
    path, stamp = Path(CATALOGUE_FILE), package_stamp()
    if not (path.exists() and json.loads(path.read_bytes())["stamp"] == stamp):
        from supervisor.model_servers.catalogue_export import export

        save_json(path, export(stamp))


def create_authority():
    if not os.path.exists(CA_FILE):
        import trustme

        trustme.CA().cert_pem.write_to_path(CA_FILE)


def eventually(condition, timeout_s=PATIENCE_S):
    """For state that raises no event. Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def clean_env(folder, model):
    """Nothing of the developer's own set-up, and no default address that Hotbed could fall back to."""
    (folder / "user").mkdir(exist_ok=True)
    return {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(folder / "user"),
        "HB_HOME": str(folder / "home"),
        "HB_MODEL": "openai/scripted",
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": model.url,
        **dict.fromkeys(["OLLAMA_HOST", "LMSTUDIO_BASE_URL", "LLAMA_BASE_URL", "VLLM_BASE_URL"], model.url),
        # The clouds' credential libraries would otherwise look for a metadata server.
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": model.url.partition("//")[2],
        "GCE_METADATA_IP": model.url.partition("//")[2],
        "HB_CATALOGUE_FILE": CATALOGUE_FILE,
        "SSL_CERT_FILE": CA_FILE,
    }


class _Connection(http.client.HTTPConnection):
    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(PATIENCE_S)
        at_short_path(self.path, self.sock.connect)


class Stream:
    """Server-sent events, read as they are asked for. `events` holds those read so far."""

    def __init__(self, connection, response):
        self._connection, self._response = connection, response
        self.events, self.ids = [], []

    def __iter__(self):
        deadline = time.monotonic() + PATIENCE_S  # keep-alives hold off the socket's own timeout
        for line in self._response:
            if line.startswith(b":"):
                assert time.monotonic() < deadline, f"nothing came after {self.events[-3:]}"
            elif line.startswith(b"id: "):
                self.ids.append(line[4:].strip().decode())
            elif line.startswith(b"data: "):
                self.events.append(json.loads(line[6:]))
                yield self.events[-1]
                deadline = time.monotonic() + PATIENCE_S

    def until(self, event_type, **payload):
        for event in self:
            if event["event_type"] == event_type and payload.items() <= event["payload"].items():
                return event
        raise AssertionError(f"no {event_type} in {self.events}")

    def finish(self):
        """Reads to the end, and checks what holds for every turn."""
        for _ in self:
            pass
        self.close()
        sequences = [event["sequence"] for event in self.events]
        assert sequences == sorted(set(sequences))
        assert [kind for kind in self.types if kind in TERMINAL] == self.types[-1:]
        return self

    def close(self):
        self._response.close()
        self._connection.close()

    def payloads(self, event_type):
        return [event["payload"] for event in self.events if event["event_type"] == event_type]

    @property
    def types(self):
        return [event["event_type"] for event in self.events]

    @property
    def text(self):
        return "".join(payload["delta"] for payload in self.payloads("output_delta"))

    @property
    def results(self):
        return [call for call in self.payloads("tool_call") if call["phase"] == "completed"]

    @property
    def outcome(self):
        """The terminal event's status, or its failure's type."""
        payload = self.events[-1]["payload"]
        return payload.get("status") or payload["type"]

    @property
    def input_id(self):
        return self.events[0]["input_id"]


class Daemon:
    def __init__(self, env, workspace):
        self.env = {name: str(value) for name, value in env.items() if value is not None}
        self.home, self.workspace = Path(self.env["HB_HOME"]), workspace
        self.process = None
        self.launcher = []  # a command that runs the daemon and the CLI, such as under a limit
        self.stdout, self.stderr = [], []

    def start(self, ready=True):
        self.process = subprocess.Popen(
            [*self.launcher, *HOTBED, "serve"],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for pipe, lines in ((self.process.stdout, self.stdout), (self.process.stderr, self.stderr)):
            threading.Thread(target=_collect, args=(pipe, lines), daemon=True).start()
        eventually(lambda: self.health() in ((200,) if ready else (200, 503)))
        return self

    def health(self):
        assert self.process.poll() is None, self.stderr
        with contextlib.suppress(OSError):
            return self.request("GET", "/healthz")[0]

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_S)

    def restart(self, number=signal.SIGTERM):
        self.stop(number)
        return self.start()

    def close(self):
        if self.process and self.process.poll() is None:
            self.stop(signal.SIGKILL)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def open(self, method, path, body, headers):
        connection = _Connection("hotbed")
        connection.path = str(self.home / "hotbed.sock")
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(method, path, content, headers or {})
        return connection, connection.getresponse()

    def request(self, method, path, body=None, headers=None):
        """The status and the JSON."""
        connection, response = self.open(method, path, body, headers)
        with contextlib.closing(connection):
            return response.status, json.load(response)

    def call(self, method, path, body=None):
        status, document = self.request(method, path, body)
        assert status < 300, document
        return document

    def stream(self, method, path, body=None, headers=None):
        connection, response = self.open(
            method, path, body, {"Accept": "text/event-stream", **(headers or {})}
        )
        assert response.status == 200, response.read()
        return Stream(connection, response)

    def session(self, **body):
        return self.call("POST", "/v1/sessions", {"workspace": str(self.workspace), **body})["session_id"]

    def begin(self, session, text="hello", **body):
        return self.stream("POST", f"/v1/sessions/{session}/turns", {"text": text, **body})

    def turn(self, session, text="hello", **body):
        return self.begin(session, text, **body).finish()

    def submit(self, session, text="hello", **body):
        return self.call("POST", f"/v1/sessions/{session}/turns", {"text": text, **body})["input_id"]

    def follow(self, session, input_id, after=None):
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        return self.stream("GET", f"/v1/sessions/{session}/turns/{input_id}/events", headers=headers)

    def status(self):
        return self.call("GET", "/v1/status")

    def primed(self, session):
        """Waits for the session's standby, and returns its entry in the status."""
        standbys = lambda: self.status()["pool"]["standbys"]  # noqa: E731
        return eventually(
            lambda: next((s for s in standbys() if s["session_id"] == session and s["ready"]), None)
        )

    def ttft(self, input_id):
        """That turn's line."""
        return eventually(lambda: next((line for line in self.stdout if f" input={input_id} " in line), None))

    def logged(self, event):
        """Waits for that structlog event."""
        return eventually(
            lambda: next((e for e in map(json.loads, self.stderr) if e["event"] == event), None)
        )

    def log_path(self, session):
        return self.home / "sessions" / session / "session.jsonl.zstd"

    def cli(self, *arguments, env=None, **options):
        options = {"cwd": self.workspace, "timeout": PATIENCE_S, "stdin": subprocess.DEVNULL} | options
        merged = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        command = [*self.launcher, *HOTBED, *arguments]
        return subprocess.run(command, env=merged, capture_output=True, text=True, **options)


def _collect(pipe, lines):
    with pipe:
        lines.extend(line.rstrip("\n") for line in pipe)


def fault_env(folder):
    """Variables for a daemon that tests/support/faults/sitecustomize.py acts on, with its switches in `folder`."""
    return {"PYTHONPATH": Path(__file__).parent / "faults", "FAULTS": folder}


def held(*deltas):
    """A reply that pauses after its first delta, until `reply.hold.set()`."""
    return Reply(deltas or ["one ", "two"], hold=threading.Event())


def all_end(pids):
    return eventually(lambda: not any(map(alive, pids)))


@contextlib.contextmanager
def running_daemon(folder, key=None, **env):
    """For a fixture that tests share: a daemon whose scripted model is `daemon.model`."""
    with ScriptedModel(key=key) as model:
        daemon = Daemon(clean_env(folder, model) | env, folder)
        daemon.model = model
        with contextlib.closing(daemon):
            yield daemon.start()


@contextlib.contextmanager
def shared_daemon(folder, **env):
    """One with faults on call, and a model that insists on the key."""
    with running_daemon(folder, KEY, **fault_env(folder) | env) as daemon:
        daemon.switches = folder
        yield daemon


def afresh(daemon, workspace):
    """A shared daemon for the next test: a new workspace, and a model that has heard nothing."""
    daemon.workspace = workspace
    daemon.model.reset()
    return daemon


def start_stragglers(daemon, model, session, prompt="hello"):
    """Begins a turn whose tool waits, with a grandchild and an orphan in its own session. Returns their pids too."""
    leave = f"{sys.executable} -Sc 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(120)'"
    command = f"(sleep 120 & echo $! >> pids; wait) & ({leave} >> pids &); echo $$ >> pids; sleep 120"
    listed = daemon.workspace / "pids"
    listed.write_text("")
    model.say(Reply(calls=[("bash", {"command": command})]))
    turn = daemon.begin(session, prompt)
    eventually(lambda: listed.read_text().count("\n") == 3)
    pids = [int(pid) for pid in listed.read_text().split()]
    assert all(map(alive, pids))
    return turn, pids
