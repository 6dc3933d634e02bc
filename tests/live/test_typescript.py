"""A TypeScript client, generated from `/openapi.json` by openapi-typescript, compiles and runs a turn.

Its packages are installed into `.live/`. Run this file as a module to do only that.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from hotbed.scripted import Reply
from tests.e2e.agent.user import write
from tests.live.servers import FOLDER

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]
MODULES = FOLDER / "typescript" / "node_modules"
PACKAGES = (
    "typescript@5.9.3",
    "openapi-typescript@7.13.0",
    "openapi-fetch@0.17.0",
    "eventsource-parser@3.1.2",
    "@types/node@20.19.43",
)
OPTIONS = ("--strict", "--target", "es2022", "--module", "nodenext", "--lib", "es2022,dom,dom.asynciterable")


def install():
    if not (MODULES / ".bin" / "tsc").exists():
        MODULES.parent.mkdir(parents=True, exist_ok=True)
        options = ("--prefix", MODULES.parent, "--no-audit", "--no-fund", "--no-package-lock")
        subprocess.run(["npm", "install", *options, *PACKAGES], check=True)


def test_a_generated_client_compiles_strictly_and_runs_a_turn_with_an_approval(
    unstarted, model, workspace, tmp_path
):
    daemon, project = unstarted(HB_LISTEN="127.0.0.1:0").start(), tmp_path / "project"
    shutil.copytree(Path(__file__).parent / "typescript", project)
    (project / "node_modules").symlink_to(MODULES)
    (project / "package.json").write_text('{"type": "module"}')
    (project / "openapi.json").write_text(json.dumps(daemon.call("GET", "/openapi.json")))

    def run(*command):
        done = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(MODULES / ".bin" / "openapi-typescript", "openapi.json", "--output", "hotbed.ts")
    run(MODULES / ".bin" / "tsc", *OPTIONS, "turn.ts")
    token = daemon.cli("token", "create", "app", "--scope", "run", "--folder", ".").stdout.strip()
    model.say(Reply(calls=[write("made")]), Reply(["It is ", "written."]))
    printed = run(
        "node", "turn.js", f"http://127.0.0.1:{daemon.logged('listening')['port']}", token, workspace
    )
    assert json.loads(printed) == {"answer": "It is written.", "status": "success"}
    assert (workspace / "made").exists()


if __name__ == "__main__":
    install()
