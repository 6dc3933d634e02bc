"""One session of a daemon, pointed at the test's own model."""

from functools import cached_property

from hotbed.scripted import Reply
from hotbed.settings.config import config_digest
from tests.support.daemon import KEY

FORMATS = ["openai", "openai-responses", "anthropic"]
NOW = {"Retry-After": "0"}


def bash(command, **more):
    return "bash", {"command": command, **more}


def read(path):
    return "read", {"path": str(path)}


def write(path, content="x"):
    return "write", {"path": str(path), "content": content}


def task(prompt, **more):
    return "task", {"prompt": prompt, **more}


def asked(request):
    """The last prompt, without the note that goes ahead of it."""
    return request.prompt.rpartition("\n\n")[2]


def gate(name="go"):
    """A command that lasts until that file exists."""
    return f"until [ -e {name} ]; do sleep 0.01; done"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class User:
    def __init__(self, daemon, model, workspace):
        self.daemon, self.model, self.workspace, self.home = daemon, model, workspace, daemon.home
        self.settings = {}
        self.env = {
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": KEY,
        }

    @cached_property
    def session(self):
        return self.daemon.session(workspace=str(self.workspace), **self.caller)

    @property
    def caller(self):
        return {"env": self.env, "settings": self.settings}

    def begin(self, text="hello", **body):
        return self.daemon.begin(self.session, text, **{"can_answer": False, **self.caller, **body})

    def turn(self, text="hello", **body):
        return self.begin(text, **body).finish()

    def calling(self, *calls, **body):
        """Runs a turn with those calls in one reply. Returns their results as the model got them."""
        self.model.say(Reply(calls=calls))
        self.last = self.turn(**body)
        assert self.last.outcome == "success", self.last.events[-1]
        return self.model.requests[-1].tool_results

    def post(self, route, **body):
        return self.daemon.call("POST", f"/v1/sessions/{self.session}/{route}", body)

    def answer(self, turn, allow):
        request = turn.until("permission_request")["payload"]
        self.post(f"permissions/{request['request_id']}", allow=allow)
        return request

    def configure(self, text):
        (self.home / "config.toml").write_text(text)

    def trust(self):
        body = {"workspace": str(self.workspace), "digest": config_digest(None)}
        self.daemon.call("POST", "/v1/trust", body)

    @property
    def system(self):
        return self.model.requests[-1].json["messages"][0]["content"]

    @property
    def sent(self):
        return self.model.requests[-1].body.decode()
