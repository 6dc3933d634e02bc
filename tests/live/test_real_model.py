"""Turns against a real model server. `scripts/live.sh` starts one, and names it in the environment."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
HOTBED = Path(sysconfig.get_path("scripts")) / "hotbed"


@pytest.fixture
def hotbed(tmp_path):
    """Runs a command against a daemon of its own, and returns what it printed."""
    if "LIVE_BASE_URL" not in os.environ:
        pytest.fail("no model server was named: run `make test-live`")
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "HB_HOME": str(tmp_path / "home"),
        "HB_MODEL": f"openai/{os.environ['LIVE_MODEL']}",
        "HB_MAX_OUTPUT_TOKENS": "40",
        "OPENAI_BASE_URL": os.environ["LIVE_BASE_URL"],
        "OPENAI_API_KEY": "the-server-takes-any-key",
        "OLLAMA_HOST": os.environ["LIVE_BASE_URL"].removesuffix("/v1"),
    }

    def run(*arguments):
        done = subprocess.run(
            [HOTBED, *arguments], cwd=workspace, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    yield run
    run("stop")


def turn(hotbed, *arguments):
    printed = hotbed("run", "--json", *arguments)
    events = [json.loads(line) for line in printed.splitlines()]
    assert events[-1]["event_type"] == "run_completed", events[-1]
    return events


def test_the_answer_streams_in_several_deltas(hotbed):
    events = turn(hotbed, "What is the capital of France? Answer in one sentence.")
    deltas = [event["payload"]["delta"] for event in events if event["event_type"] == "output_delta"]
    assert len(deltas) > 1
    assert "".join(deltas).strip()
    assert events[-1]["payload"]["usage"]["output_tokens"] > 0


def test_a_second_turn_carries_the_first_and_each_logs_its_timing(hotbed):
    first = turn(hotbed, "My name is Ada. Greet me in one sentence.")[-1]
    second = turn(hotbed, "--session", first["session_id"], "What is my name?")[-1]
    before, after = (ending["payload"]["usage"] for ending in (first, second))
    assert after["input_tokens"] > before["input_tokens"] + before["output_tokens"] // 2

    hotbed("stop")  # so that the log is complete
    lines = [
        dict(re.findall(r" (\w+)=(\S+)", line)) for line in hotbed("logs").splitlines() if "[ttft]" in line
    ]
    assert [line["input"] for line in lines] == [first["input_id"], second["input_id"]]
    for line, usage in zip(lines, (before, after), strict=True):
        assert line["session"] == first["session_id"]
        assert line["status"] in ("success", "limit")
        assert int(line["input_tokens"]) == usage["input_tokens"]
        assert 0 < int(line["model_ttft_ms"]) <= int(line["total_ttft_ms"])
