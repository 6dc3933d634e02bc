"""Repositories, task files and a model for batches."""

import json
import subprocess

from hotbed.scripted import Reply
from tests.support.daemon import HOTBED
from tests.support.trees import git


def repository(folder, **files):
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    for name, text in (files or {"a": "one\n"}).items():
        (folder / name).write_text(text)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First")
    return folder


def write_tasks(path, *tasks):
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path


def results_in(out):
    lines = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
    by_id = {line["id"]: line for line in lines}
    assert len(by_id) == len(lines)
    return by_id


def prompt_of(request):
    """The last one, without what Hotbed adds to it."""
    return request.prompt.rpartition("</context>")[2].strip().partition("\n")[0]


def run_the_prompt(request):
    """A script: a prompt that starts with `$ ` is a command, and any other is its own answer."""
    if request.tool_results:
        return Reply(request.tool_results[-1] or "Done.")
    prompt = '{"n": 1}' if "JSON Schema" in request.prompt else prompt_of(request)
    return Reply(calls=[("bash", {"command": prompt[2:]})]) if prompt.startswith("$ ") else Reply(prompt)


def first_requests(model, prompt):
    return [each for each in model.requests if prompt_of(each) == prompt and not each.tool_results]


def checkouts_of(daemon):
    return daemon.home.with_name(f"{daemon.home.name}-checkouts")


def left_behind(daemon):
    return [*checkouts_of(daemon).glob("*"), *(daemon.home / "batches").glob("*")]


def start_command(daemon, *arguments):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*HOTBED, *arguments], env=daemon.env, cwd=daemon.workspace, text=True, **streams)
