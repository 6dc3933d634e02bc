"""The editor Zed, from conda-forge, on a virtual screen, with `hotbed acp` set up as the manual says.

Run this file as a module to install Zed into `.live/` and, as root on Debian, the screen's packages.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hotbed.scripted import Reply
from tests.live import servers
from tests.support.daemon import Daemon, clean_env, eventually
from tests.support.manual import examples, with_scripts

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
_PATIENCE_S = 120  # it draws without a graphics card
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
    "f7": "agent::ToggleFocus",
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

    def press(self, *keys):
        self.xdotool("key", *keys)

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
    (config / "settings.json").write_text(
        json.dumps(_SETTINGS | json.loads(examples("editors.md", "json")[0]))
    )
    (config / "keymap.json").write_text(
        json.dumps([{"bindings": _KEYS}, {"context": "Editor", "bindings": _KEYS}])
    )
    (workspace / "notes.txt").write_bytes(b"saved line\r\n")
    screen = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x800x24"]
    with running(*screen, stdout=subprocess.PIPE, text=True) as xvfb:
        env = with_scripts(daemon.env) | {
            "DISPLAY": f":{xvfb.stdout.readline().strip()}",
            "XDG_RUNTIME_DIR": str(tmp_path),
            "VK_DRIVER_FILES": os.pathsep.join(map(str, _DRIVERS.glob("lvp_icd*"))),
            "ZED_ALLOW_EMULATED_GPU": "1",
            "ZED_ALLOW_ROOT": "true",
            "SHELL": "/bin/true",  # it would take a login shell's PATH
        }
        with running(servers.FOLDER / "zed/lib/zed/zed-editor", workspace, workspace / "notes.txt", env=env):
            editor = Zed(env)
            window = soon(lambda: editor.xdotool("search", "--name", "notes.txt").split())[0]
            editor.xdotool("windowfocus", "--sync", window)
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
    zed.press("f5")
    (session,) = soon(lambda: daemon.call("GET", "/v1/sessions")["sessions"])
    soon(lambda: zed.type("go\n") or model.requests or approvals())
    soon(approvals)
    assert model.requests[1].tool_results[0].startswith("typed saved line\r\n")
    assert (workspace / "notes.txt").read_bytes() == b"saved line\r\n"
    soon(lambda: zed.press("f6") or not approvals())
    soon(lambda: not daemon.call("GET", f"/v1/sessions/{session['session_id']}")["active_turns"])
    assert (workspace / "notes.txt").read_bytes() == b"edited saved line\r\n"
    assert model.requests[3].tool_results[-1] == "edited saved line\r\n"  # with no word of unsaved changes
    daemon.call("POST", f"/v1/sessions/{session['session_id']}/rewind", {})
    assert (workspace / "notes.txt").read_bytes() == b"typed saved line\r\n"


if __name__ == "__main__":
    install()
