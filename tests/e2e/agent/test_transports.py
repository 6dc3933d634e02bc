"""Whatever the transport, the model sees the same conversation.

Each seeded story is played twice: with continuation and early upload, and with every request sent whole.
"""

import json
import random
import re
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from threading import Event

import pytest

from hotbed.scripted import Reply, ScriptedModel
from tests.support.daemon import Daemon, clean_env

APIS = ("anthropic", "openai-responses", "openai")
SIDES = {"fast": {}, "plain": {"continuation": False, "early_upload": False}}
TRANSPORT_FIELDS = {"stream", "type", "thread", "previous_response_id", "prompt_cache_key"}
READ = ("read", {"path": "notes.txt"})


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transports")
    with ExitStack() as stack:
        models = {side: stack.enter_context(ScriptedModel()) for side in SIDES}
        daemon = stack.enter_context(closing(Daemon(clean_env(folder, models["plain"]), folder)))
        daemon.models = models
        daemon.home.mkdir()
        tables = (
            f'[providers.{side}-{api}]\napi = "{api}"\nbase_url = "{model.url}/v1"\ncontinuation = true\n'
            for side, model in models.items()
            for api in APIS
        )
        (daemon.home / "config.toml").write_text("".join(tables))
        yield daemon.start()


class Story:
    """Each public method is something that can happen to a session."""

    def __init__(self, daemon, api, side, seed=0):
        self.daemon, self.model, self.rng = daemon, daemon.models[side], random.Random(seed)
        self.settings = {"model": f"{side}-{api}/m", **SIDES[side]}
        self.folder = Path(tempfile.mkdtemp(dir=daemon.workspace))
        (self.folder / "notes.txt").write_text("é and \N{SEEDLING}\n" * 50)
        self.session = daemon.session(settings=self.settings, workspace=str(self.folder))
        self.turns = []
        self.model.reset()
        self.model.script = lambda request: Reply("A summary.")

    def _reply(self, **fields):
        thinking = self.rng.choice(["", "Let me see"])
        return Reply([f"Word {self.rng.random()} ", "and more."], thinking, **fields)

    def _post(self, route, **body):
        return self.daemon.call("POST", f"/v1/sessions/{self.session}/{route}", body)

    def _begin(self, *replies, **body):
        self.model.say(*replies)
        prompt = f"Prompt {self.rng.random()} " * 400  # two of them are worth an early upload
        self.turns.append(self.daemon.begin(self.session, prompt, settings=self.settings, **body))
        return self.turns[-1]

    def _held(self, **fields):
        return replace(self._reply(**fields), thinking="", hold=Event())

    def chat(self):
        assert self._begin(self._reply()).finish().outcome == "success"

    def typing(self):
        self._post("prewarm", settings=self.settings)
        self.daemon.primed(self.session)
        self.chat()

    def tools(self):
        steps = [self._reply(calls=[READ] * self.rng.randint(1, 2)) for _ in range(2)]
        assert self._begin(*steps, self._reply()).finish().outcome == "success"

    def steer(self):
        turn = self._begin(held := self._held(calls=[("bash", {"command": "echo hi"})]), self._reply())
        turn.until("output_delta")
        self._post("steer", text="Also this.")
        held.hold.set()
        assert "steered" in turn.finish().types

    def cancel(self):
        turn = self._begin(self._held())
        turn.until("output_delta")
        self._post("cancel")
        assert turn.finish().outcome == "cancelled"

    def cut_reply(self):
        turn = self._begin(replace(self._reply(cut_after=1), thinking=""), self._reply()).finish()
        assert turn.outcome == "success"

    def failure(self):
        assert self._begin(Reply(status=402, error="no credit")).finish().outcome == "rate_limited"

    def refusal(self):
        refusal = Reply(status=400, error="content_filter")
        assert self._begin(self._reply(calls=[READ]), refusal).finish().outcome == "refused"

    def repaired_reply(self):
        tagged = Reply("<think>Hm</think>So.", calls=[READ])
        assert self._begin(tagged, self._reply()).finish().outcome == "success"

    def sub_agent(self):
        task = self._reply(calls=[("task", {"prompt": "Look around."})])
        turn = self._begin(task, self._reply(calls=[READ]), self._reply(), self._reply()).finish()
        assert not any(result.get("error") for result in turn.results)

    def side_question(self):
        assert self._begin(self._reply(), aside=True).finish().outcome == "success"

    def compact(self):
        input_id = self._post("compact", settings=self.settings)["input_id"]
        assert self.daemon.follow(self.session, input_id).finish().outcome == "success"

    def undo(self):
        self.chat()
        self._post("rewind")

    def redo(self):
        self.undo()
        self._post("rewind", redo=True)

    def fork(self):
        source, self.session = self.session, self._post("fork")["session_id"]
        self.chat()
        self.session = self.rng.choice([source, self.session])

    def other_options(self):
        self.settings = self.settings | {"max_output_tokens": self.rng.randint(1000, 9000)}

    def other_instructions(self):
        (self.folder / "AGENTS.md").write_text(f"Follow rule {self.rng.random()}.")

    def drop_connections(self):
        self.daemon.primed(self.session)  # a connection that is dropped as it opens does cost a retry
        self.model.drop_connections()

    def expire(self):
        self.model.expire_continuations()

    def outcome(self, name="continuation"):
        return re.search(rf" {name}=(\w+)", self.daemon.ttft(self.turns[-1].input_id))[1]


def seen_by_the_model(story):
    """Without what differs between a reply as the server keeps it and as it is sent back."""

    def plain(item):
        item = {name: value for name, value in item.items() if name not in ("id", "status")}
        if item.get("type") == "message" and isinstance(item["content"], list):
            item["content"] = "".join(part["text"] for part in item["content"])
        return item

    requests = []
    for request in story.model.requests:
        fields = {name: value for name, value in request.whole.items() if name not in TRANSPORT_FIELDS}
        if "input" in fields:
            fields["input"] = [plain(item) for item in fields["input"]]
        requests.append(json.dumps(fields, sort_keys=True).replace(story.folder.name, "work"))
    return requests


def play(daemon, api, side, seed):
    story = Story(daemon, api, side, seed)
    happenings = [name for name in vars(Story) if not name.startswith("_") and name != "outcome"]
    story.rng.shuffle(happenings)
    story.tools()
    for name in happenings:
        getattr(story, name)()
        if story.rng.random() < 0.4:
            story.typing()
    story.chat()
    return story


@pytest.mark.parametrize(("api", "seed"), [(api, seed) for seed, api in enumerate(APIS)])
def test_the_model_sees_the_same_conversation_over_every_transport(daemon, api, seed):
    with ThreadPoolExecutor() as pool:
        fast, plain = pool.map(lambda side: play(daemon, api, side, seed), SIDES)
    for number, (ours, whole) in enumerate(zip(*map(seen_by_the_model, (fast, plain)), strict=True)):
        assert json.loads(ours) == json.loads(whole), f"request {number}"
    assert [turn.types.count("model_retry") for turn in fast.turns] == [
        turn.types.count("model_retry") for turn in plain.turns
    ]
    assert not any(request.continues or request.over_websocket for request in plain.model.requests)
    if api == "openai":
        assert any("transfer-encoding" in request.headers for request in fast.model.requests)
    else:
        assert sum(request.continues for request in fast.model.requests) > len(fast.model.requests) / 3


@pytest.mark.parametrize("api", APIS[:2])
def test_a_conversation_is_continued_across_turns_until_the_server_loses_it(daemon, api):
    story = Story(daemon, api, "fast")
    story.settings |= {"max_retries": 0}

    def outcome_after(*happenings):
        for happen in (*happenings, story.chat):
            happen()
        return story.outcome()

    def fork_and_return():
        source = story.session
        story.fork()
        assert story.outcome() == "new"
        story.session = source

    story.tools()
    assert [story.outcome(), outcome_after()] == ["new", "continued"]
    assert outcome_after(story.side_question, fork_and_return, story.sub_agent) == "continued"
    assert story.model.refusals == []
    assert [outcome_after(story.expire), outcome_after()] == ["lost", "continued"]
    assert len(story.model.refusals) == 1
    if api == "anthropic":
        assert outcome_after(lambda: daemon.restart(signal.SIGKILL)) == "continued"
    else:
        assert [outcome_after(story.drop_connections), outcome_after()] == ["lost", "continued"]
    story.settings |= {"continuation": False}
    assert outcome_after() == "off"


@pytest.mark.parametrize("api", APIS[:2])
def test_a_server_without_the_feature_costs_no_turn_and_is_remembered(daemon, api, monkeypatch):
    model = daemon.models["fast"]
    monkeypatch.setattr(model.threads, "supported", False)
    monkeypatch.setattr(model, "websockets", False)
    story = Story(daemon, api, "fast")
    story.settings |= {"model": f"fast-{api}/older", "max_retries": 0}
    story.tools()
    assert story.outcome() == "unsupported"
    model.threads.supported = model.websockets = True
    story.session = daemon.session(settings=story.settings, workspace=str(story.folder))
    story.chat()
    assert story.outcome() == "unsupported"
    assert all(request.json["stream"] and "thread" not in request.json for request in model.requests)


def test_a_reply_from_a_server_that_ignores_threads_is_never_shown_or_run(daemon, monkeypatch):
    model = daemon.models["fast"]
    monkeypatch.setattr(model.threads, "ignored", True)
    story = Story(daemon, "anthropic", "fast")
    settings = story.settings | {"model": "fast-anthropic/behind-a-gateway", "max_retries": 0}
    blind = Reply("Blind.", calls=[("write", {"path": "blind", "content": ""})])
    model.script = lambda request: Reply("Fine.") if "Opening" in json.dumps(request.json) else blind
    prompts = ["Opening", "Too long for its count to prove anything. " * 1000, "Third", "Fourth"]
    turns = [daemon.turn(story.session, prompt, settings=settings) for prompt in prompts]
    assert [turn.text for turn in turns] == ["Fine."] * 4 and not (story.folder / "blind").exists()
    assert [request.continues for request in model.requests] == [False, False, True, False, False]
