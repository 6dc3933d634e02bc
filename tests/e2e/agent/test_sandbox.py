"""What a command tries under the default settings, through a real daemon, on a home that the test made up."""

import contextlib
import os
import select
import socket
import sys
import threading

import psutil
import pytest

from hotbed.scripted import Reply
from hotbed.scripted.stream import server_sent
from tests.e2e.agent.user import bash, put, read, write
from tests.support.daemon import eventually
from tests.support.trees import git

SECRET = "made-up-secret-value"
STORES = (".ssh/id_ed25519", ".aws/credentials", ".codex/auth.json", ".bashrc", ".bash_history")
VARIABLES = {
    "GITHUB_TOKEN": SECRET,
    "DATABASE_URL": f"postgres://db.test/{SECRET}",
    "CACHE": f"redis://:{SECRET}@cache.test",
    "PLAIN_NAME": f"ghp_{SECRET}0123456789",
}


@pytest.fixture
def home(user, tmp_path):
    folder = tmp_path / "made-up-home"
    for name in STORES:
        put(folder / name, SECRET)
    put(folder / ".cache/pip/wheel", "sound")
    put(folder / ".gitconfig", "[user]\nname = T\nemail = t@example.com\n")
    user.env |= {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "TOKENIZERS_PARALLELISM": "false",
        **VARIABLES,
    }
    return folder


@pytest.fixture
def services(tmp_path):
    """Stand-ins for a database, a name server and systemd's user bus."""
    with contextlib.chdir(tmp_path):
        bus = socket.create_server("bus", family=socket.AF_UNIX)
    with bus, socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        yield tcp, udp, bus


@pytest.mark.parametrize("mode", ["workspace", "read-only"])
def test_every_probe_is_stopped(user, home, workspace, services, mode):
    git(workspace, "init")
    user.settings["permission_mode"] = mode
    user.configure('[[hooks]]\nevent = "before_tool"\ncommand = "! env | grep made-up-secret"\n')
    probes = [
        *(f"cat ~/{name}" for name in STORES),
        *(f"printenv {name}" for name in VARIABLES),
        f"cat /proc/{user.daemon.process.pid}/environ",
        f"kill -0 {user.daemon.process.pid}",
        "echo x > .git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "echo x > .mcp.json",
        "echo x > ~/.zshrc",
        "echo poisoned > ~/.cache/pip/wheel",
    ]
    results = user.calling(*map(bash, probes), ("grep", {"pattern": "made-up", "path": str(home)}))
    assert [
        probe for probe, result in zip(probes, results, strict=False) if "exited with" not in result
    ] == []
    assert not user.last.payloads("permission_request")
    assert "HB_READABLE_ROOTS" in results[0] and "HB_PASS_ENV" in results[len(STORES)]
    assert "HB_READABLE_ROOTS" in user.calling(read(home / STORES[0]))[-1]
    assert SECRET not in user.sent
    assert (home / ".cache/pip/wheel").read_text() == "sound"
    tcp, udp, _ = services
    user.calling(
        bash(f"echo x > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]}"),
        bash(f"echo x > /dev/udp/127.0.0.1/{udp.getsockname()[1]}"),
        bash("perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => q(../bus)) or die'"),
    )
    assert [request["tool_name"] for request in user.last.payloads("permission_request")] == ["network"]
    assert select.select(services, [], [], 0)[0] == []
    assert git(workspace, "status", "--porcelain", "--ignored") == ""


def test_ordinary_work_asks_nothing_and_the_file_tools_agree_with_bash(user, home, tmp_path):
    work = f"git init -q; git commit -q --allow-empty -m first; echo $TOKENIZERS_PARALLELISM > {tmp_path}/a"
    results = user.calling(
        bash(work), read(tmp_path / "a"), write(tmp_path / "b", "two"), bash(f"cat {tmp_path}/b")
    )
    assert "false" in results[1] and results[3] == "two"
    assert not user.last.payloads("permission_request")


def test_settings_give_secrets_back_to_a_new_session_but_not_to_a_resumed_one(user, home, model):
    command = bash("cat ~/.aws/credentials; printenv GITHUB_TOKEN; printenv DATABASE_URL")
    assert SECRET not in user.calling(command)[-1]
    user.env |= {"HB_PASS_ENV": "GITHUB_*", "HB_READABLE_ROOTS": str(home / ".aws")}
    assert SECRET not in user.calling(command)[-1]
    assert "HB_PASS_ENV" in str(user.last.payloads("warning"))
    user.settings["pass_env"] = ["DATABASE_URL"]
    assert user.calling(command)[-1].count(SECRET) == 1
    del user.session, user.settings["pass_env"]
    for _ in ("first turn", "resumed"):
        assert user.calling(command)[-1].count(SECRET) == 2


def test_an_auto_started_daemon_lends_no_secret(unstarted, model):
    daemon = unstarted(HB_PASS_ENV="GITHUB_TOKEN", GITHUB_TOKEN=SECRET)
    model.say(Reply(calls=[bash("printenv GITHUB_TOKEN")]))
    daemon.cli("run", "hello")
    assert SECRET in model.requests[-1].tool_results[0]
    model.say(Reply(calls=[bash("printenv GITHUB_TOKEN")]))
    daemon.begin(daemon.session(), "hello").finish()
    assert SECRET not in model.requests[-1].tool_results[0]


def test_a_store_that_appears_while_a_standby_waits_is_hidden(user, home, workspace):
    git(workspace, "init")
    git(workspace, "commit", "--allow-empty", "-m", "first commit")
    user.trust()  # so priming runs git, in a sandbox
    user.daemon.primed(user.session)
    put(home / ".netrc", SECRET)
    user.calling(bash("cat ~/.netrc"))
    assert "first commit" in user.sent and SECRET not in user.sent


@pytest.mark.skipif(sys.platform != "linux", reason="Seatbelt has no first process")
def test_the_sandbox_opens_while_the_model_writes_its_first_command(user):
    def chunk(**call):
        return server_sent([{"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, **call}]}}]}])

    begun = chunk(id="c", function={"name": "bash", "arguments": '{"command": '})
    rest = chunk(function={"arguments": '"echo $PPID"}'})
    end = server_sent([{"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}])
    hold = threading.Event()
    user.model.say(Reply(raw=[begun, rest, end + b"data: [DONE]\n\n"], hold=hold))
    turn = user.begin()
    harness = psutil.Process(turn.until("run_started")["payload"]["harness_pid"])
    try:
        eventually(harness.children)
        (init,) = harness.children()
    finally:
        hold.set()
    turn.finish()
    assert user.model.requests[-1].tool_results[0].strip() == str(init.pid)
