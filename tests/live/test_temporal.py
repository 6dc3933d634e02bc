"""A fleet of three workers on a real Temporal server. Each has a daemon and a model of its own."""

import asyncio
import contextlib
import json
import signal
import subprocess
import threading

import pytest
from temporalio.client import Client

from hotbed.scripted import Reply
from tests.live.temporal import Relay, temporal_server
from tests.support.batches import (
    checkouts_of,
    left_behind,
    prompt_of,
    repository,
    results_in,
    run_the_prompt,
    start_command,
    write_tasks,
)
from tests.support.daemon import HOTBED, KEY, Daemon, eventually, running_daemon
from tests.support.trees import git

pytestmark = [pytest.mark.live, pytest.mark.timeout(240)]


class Worker:
    def __init__(self, daemon, address, queue):
        self.daemon, self.model = daemon, daemon.model
        self._command = [*HOTBED, "worker", "--temporal", address, "--queue", queue]
        self.process = None

    def start(self, *options):
        log = self.daemon.workspace / "worker.log"
        with log.open("w") as output:
            self.process = subprocess.Popen([*self._command, *options], env=self.daemon.env, stderr=output)
        eventually(lambda: "takes tasks" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        return self

    def stall(self):
        """Its model begins each answer and never ends it."""
        self.model.script = lambda request: Reply(["one ", "two"], hold=threading.Event())
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def prompts(self):
        return [prompt_of(request) for request in self.model.requests if not request.tool_results]

    @property
    def turns(self):
        return self.daemon.status()["queue"]["running"]


class Fleet:
    def __init__(self, address, folder, stack):
        self.address, self.folder, self._stack = address, folder, stack
        self.out, self.repo = folder / "out", repository(folder / "repo")
        # The command has no key, no model and no daemon.
        env = {"PATH": "/usr/bin:/bin", "HOME": folder, "HB_HOME": folder / "home"}
        self.user = Daemon(env, folder)

    def worker(self, name, address=None):
        (folder := self.folder / name).mkdir()
        daemon = self._stack.enter_context(running_daemon(folder, KEY))
        daemon.model.script = run_the_prompt
        worker = Worker(daemon, address or self.address, self.folder.name)
        self._stack.callback(worker.kill)
        return worker

    def command(self, *tasks):
        path = write_tasks(self.folder / "tasks.jsonl", *({"repo": "repo", **task} for task in tasks))
        return "batch", path, "--out", self.out, "--temporal", self.address, "--queue", self.folder.name

    def start(self, *arguments):
        process = self._stack.enter_context(start_command(self.user, *arguments))
        self._stack.callback(process.kill)
        return process

    def histories(self):
        async def fetch():
            client = await Client.connect(self.address)
            found = client.list_workflows(f"TaskQueue = '{self.folder.name}'")
            return [history async for history in found.map_histories()]

        return asyncio.run(fetch())


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with temporal_server(tmp_path_factory.mktemp("temporal")) as found:
        yield found


@pytest.fixture
def fleet(address, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Fleet(address, tmp_path, stack)


def test_a_lost_workers_task_starts_again_only_if_it_could_not_reach_outside_its_checkout(fleet):
    options = "-j", "2", "--host", "example.com"
    with contextlib.closing(Relay(fleet.address)) as relay:
        killed = fleet.worker("killed").stall().start(*options)
        cut_off = fleet.worker("cut-off", relay.address).stall().start(*options)
        names = ["safe-1", "safe-2", "online-1", "online-2"]
        tasks = [{"id": name, "prompt": f"$ echo {name} >> a"} for name in names]
        tasks[2:] = [task | {"network_allow": ["example.com"]} for task in tasks[2:]]
        batch = fleet.start(*fleet.command(*tasks), "--heartbeat-timeout", "4")
        eventually(lambda: len(killed.prompts) == len(cut_off.prompts) == 2)
        healthy = fleet.worker("healthy").start(*options)

        killed.kill()
        relay.is_open.clear()
        output = batch.communicate(timeout=120)[0]
        results = results_in(fleet.out)
        assert batch.returncode == 1, output
        assert [results[name]["status"] for name in names] == ["success", "success", "unknown", "unknown"]
        assert sorted(healthy.prompts) == [task["prompt"] for task in tasks[:2]]
        git(fleet.repo, "apply", fleet.out / "safe-1.patch")
        assert (fleet.repo / "a").read_text() == "one\nsafe-1\n"

        relay.is_open.set()
        eventually(lambda: not cut_off.turns and not list(checkouts_of(cut_off.daemon).glob("*")), 90)
        assert killed.turns == 2
        killed.start()
        assert not killed.turns and not list(checkouts_of(killed.daemon).glob("*"))
        healthy.process.terminate()
        assert healthy.process.wait(30) == 0 and not left_behind(healthy.daemon)


def test_a_cancel_stops_the_turns_and_a_rerun_joins_or_restarts_the_rest(fleet):
    worker = fleet.worker("worker").stall().start("-j", "2", "--host", "example.com")
    tasks = [{"id": "online", "prompt": "Online.", "network_allow": ["example.com"]}]
    tasks += [{"id": name, "prompt": f"{name}."} for name in ("first", "second")]
    command = *fleet.command(*tasks), "-j", "2"

    killed = fleet.start(*command)
    eventually(lambda: len(worker.prompts) == 2)
    killed.kill()
    killed.wait()
    assert "Stopped 2 tasks" in fleet.user.cli(*command, "--cancel").stderr
    assert not worker.turns

    interrupted = fleet.start(*command)
    eventually(lambda: len(worker.prompts) == 4)
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(30) == 130 and not worker.turns
    assert not list(checkouts_of(worker.daemon).glob("*"))

    worker.model.reset()
    reply = Reply(["one ", "two"], hold=threading.Event())
    worker.model.script = lambda request: reply
    killed = fleet.start(*command)
    eventually(lambda: len(worker.prompts) == 2)
    killed.kill()
    killed.wait()
    reply.hold.set()
    assert fleet.user.cli(*command).returncode == 1
    statuses = {name: result["status"] for name, result in results_in(fleet.out).items()}
    assert statuses == {"online": "cancelled", "first": "success", "second": "success"}
    assert sorted(worker.prompts) == ["first.", "second."]


def test_a_workers_ceiling_holds_and_large_files_and_keys_stay_out_of_temporal(fleet):
    worker = fleet.worker("worker").start("--repo", str(fleet.repo))
    outside, host = fleet.folder / "outside", worker.model.url.removeprefix("http://")
    escape = f"touch {outside}; echo > /dev/tcp/{host.replace(':', '/')} && echo connected; true"
    large = {"id": "large", "prompt": "$ head -c 3000000 /dev/urandom > blob; cksum blob"}
    command = fleet.command(
        {"id": "greedy", "prompt": f"$ {escape}", "check": escape, "network_allow": [host]},
        {"id": "foreign", "prompt": "Hello.", "repo": str(repository(fleet.folder / "other"))},
        large,
    )

    fleet.user.cli(*command, "--permission-mode", "full", timeout=90)
    results = results_in(fleet.out)
    assert results["greedy"]["status"] == "success" and not outside.exists()
    assert "connected" not in results["greedy"]["answer"] + results["greedy"]["check"]["output"]
    assert not list((worker.daemon.home / "package-caches").glob("*"))
    assert results["foreign"]["error"]["type"] == "forbidden"
    git(fleet.repo, "apply", fleet.out / "large.patch")
    summed = subprocess.run(["cksum", "blob"], cwd=fleet.repo, capture_output=True, text=True)
    assert summed.stdout.strip() in results["large"]["answer"]
    for history in eventually(lambda: len(found := fleet.histories()) == 3 and found):
        events = b"".join(event.SerializeToString() for event in history.events)
        assert len(events) < 50_000 and len(history.events) < 15 and KEY.encode() not in events

    worker.process.terminate()
    worker.process.wait(30)
    worker.start("--store", str(worker.daemon.workspace))
    fleet.user.cli(*fleet.command(large | {"id": "unshared"}), timeout=90)
    assert results_in(fleet.out)["unshared"]["error"]["type"] == "too_large"
    (kept,) = (worker.daemon.home / "batches" / "unsent").iterdir()
    assert json.loads((kept / "result").read_text())["status"] == "success" and (kept / "patch").exists()


def test_a_worker_whose_daemon_cannot_start_leaves_the_task_to_another(fleet):
    broken = fleet.worker("broken").start()
    broken.daemon.stop(signal.SIGKILL)
    (broken.daemon.home / "config.toml").write_text("not a config")
    batch = fleet.start(*fleet.command({"id": "only", "prompt": "Hello."}))
    assert broken.process.wait(60) == 2
    fleet.worker("healthy").start()
    assert batch.wait(60) == 0
