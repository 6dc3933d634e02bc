"""The editor Zed, from conda-forge, on a virtual screen, with `hotbed acp` set up as the manual says.

Run this file as a module to install Zed into `.live/` and, as root on Debian, the screen's packages.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hotbed.scripted import Reply
from tests.live import servers
from tests.support.daemon import Daemon, clean_env, eventually
from tests.support.manual import examples

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
_PATIENCE_S = 120  # it draws without a graphics card
_RETRY_S = 15
_DEBIAN = ("xvfb", "xdotool", "mesa-vulkan-drivers", "xkb-data", "fonts-dejavu-core")
_DRIVERS = Path("/usr/share/vulkan/icd.d")
_SETTINGS = {
    "telemetry": {"diagnostics": False, "metrics": False},
    "auto_update": False,
    "auto_install_extensions": {"html": False},
    "session": {"trust_all_worktrees": True},
    "cursor_blink": False,
}
_KEYS = {
    "f5": ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "Hotbed"}}}],
    "f6": "agent::AllowOnce",
}


def install():
    servers.install_package("zed")
    if not (shutil.which("Xvfb") and shutil.which("xdotool") and any(_DRIVERS.glob("lvp_icd*"))):
        if os.getuid() or not shutil.which("apt-get"):
            sys.exit(f"Zed needs these packages of Debian's, or their like: {' '.join(_DEBIAN)}")
        subprocess.run(["apt-get", "update"], check=True)
        subprocess.run(["apt-get", "install", "--yes", "--no-install-recommends", *_DEBIAN], check=True)


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Zed:
    def __init__(self, env):
        self.env = env

    def xdotool(self, *arguments):
        return subprocess.run(["xdotool", *arguments], env=self.env, capture_output=True, text=True).stdout

    def windows(self):
        return self.xdotool("search", "--name", "notes.txt").split()

    def press_until(self, condition, *keys):
        """Zed drops keys that come before it has drawn what they are for, and does not say when it has."""
        for _ in range(_PATIENCE_S // _RETRY_S):
            self.xdotool("key", *keys)
            with contextlib.suppress(AssertionError):
                return eventually(condition, _RETRY_S)
        pytest.fail(f"{keys} had no effect")

    def type(self, text):
        self.xdotool("type", "--delay", "30", text)


def soon(condition):
    return eventually(condition, _PATIENCE_S)


@pytest.fixture
def daemon(tmp_path, model, workspace):
    started = Daemon(clean_env(tmp_path, model), workspace).start()
    yield started
    started.close()


@pytest.fixture
def zed(daemon, tmp_path, workspace):
    config = tmp_path / "user/.config/zed"
    config.mkdir(parents=True)
    manual = json.loads(examples("editors.md", "json")[0])
    manual["agent_servers"]["Hotbed"]["command"] = str(Path(sys.executable).with_name("hotbed"))
    (config / "settings.json").write_text(json.dumps(_SETTINGS | manual))
    (config / "keymap.json").write_text(
        json.dumps([{"bindings": _KEYS}, {"context": "Editor", "bindings": _KEYS}])
    )
    (workspace / "notes.txt").write_bytes(b"saved line\r\n")
    # With Composite, Zed picks a 32-bit visual, on which Debian 12's Mesa draws nothing.
    screen = shlex.split(
        "Xvfb -displayfd 1 -noreset -nolisten tcp -extension Composite -screen 0 1280x800x24"
    )
    with running(*screen, stdout=subprocess.PIPE, text=True) as xvfb:
        env = daemon.env | {
            "DISPLAY": f":{xvfb.stdout.readline().strip()}",
            "XDG_RUNTIME_DIR": str(tmp_path),
            "VK_DRIVER_FILES": os.pathsep.join(map(str, _DRIVERS.glob("lvp_icd*"))),
            "ZED_ALLOW_EMULATED_GPU": "1",
            "ZED_ALLOW_ROOT": "true",
        }
        program = servers.FOLDER / "zed/lib/zed/zed-editor"
        with running(program, workspace, workspace / "notes.txt", env=env) as process:
            editor = Zed(env)
            soon(lambda: process.poll() is not None or editor.windows())
            assert process.poll() is None
            editor.xdotool("windowfocus", "--sync", editor.windows()[0])
            yield editor


def test_an_unsaved_buffer_is_read_edited_once_approved_and_kept_by_undo(zed, daemon, model, workspace):
    def approvals():
        return daemon.call("GET", "/v1/approvals")["approvals"]

    model.say(
        Reply(calls=[("read", {"path": "notes.txt"}), ("todo", {"todos": [{"text": "Edit the notes"}]})]),
        Reply(calls=[("edit", {"path": "notes.txt", "old_text": "typed", "new_text": "edited"})]),
        Reply(calls=[("read", {"path": "notes.txt"})]),
        "Done.",
    )
    zed.type("typed ")
    zed.press_until(lambda: daemon.call("GET", "/v1/sessions")["sessions"], "F5")
    zed.press_until(lambda: model.requests, "g", "o", "Return")
    session = f"/v1/sessions/{soon(approvals)[0]['session_id']}"
    assert model.requests[1].tool_results[0].startswith("typed saved line\r\n")
    assert (workspace / "notes.txt").read_bytes() == b"saved line\r\n"
    zed.press_until(lambda: not approvals(), "F6")
    soon(lambda: not daemon.call("GET", session)["active_turns"])
    assert (workspace / "notes.txt").read_bytes() == b"edited saved line\r\n"
    assert model.requests[3].tool_results[-1] == "edited saved line\r\n"  # with no word of unsaved changes
    daemon.call("POST", f"{session}/rewind", {})
    assert (workspace / "notes.txt").read_bytes() == b"typed saved line\r\n"


if __name__ == "__main__":
    install()
