"""`hotbed login`, `models` and `logout`."""

import os
import stat
import subprocess

from hotbed import Client
from hotbed.scripted import Reply
from tests.support.daemon import HOTBED, KEY, running_daemon
from tests.support.fixtures import for_the_module
from tests.support.vendor_server import vendor_server

NO_MODEL = dict.fromkeys(["HB_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"])


shared = for_the_module(running_daemon, **NO_MODEL)


def test_a_key_is_checked_saved_privately_used_and_removed(shared):
    config, keys = shared.home / "config.toml", shared.home / "keys.env"
    typed = (
        "# Mine.\r\n[providers.anthropic.models.claude-haiku-4-5]\r\nprices = { input = 7, output = 9 }\r\n"
    )
    config.write_bytes(b"\xef\xbb\xbf" + typed.encode())
    with vendor_server(KEY) as server:
        names = ("claude-sonnet-4-5-20250929", "claude-sonnet-4-6", "claude-haiku-4-5")
        server.documents["/v1/models"] = {"data": [{"id": name, "max_tokens": 20_000} for name in names]}
        login = ("login", "anthropic", "--url", server.url, "--key-stdin", "--model", "sonnet")
        refused = shared.cli(*login, stdin=None, input="wrong\n")
        assert refused.returncode == 1 and "refuses ANTHROPIC_API_KEY" in refused.stderr
        unchecked = shared.cli(*login, "--no-check", stdin=None, input=KEY)
        assert unchecked.returncode == 2 and "anthropic/NAME" in unchecked.stderr
        assert not keys.exists()

        done = shared.cli(*login, stdin=None, input=f"\ufeff{KEY}\r\n")
        assert done.returncode == 0 and KEY not in done.stderr, done.stderr
        assert stat.S_IMODE(keys.stat().st_mode) == 0o600
        assert shared.turn(shared.session()).text == "Yes"
        assert [server.prompts[0].json[name] for name in ("model", "max_tokens")] == [names[1], 20_000]
        assert [line.split() for line in shared.cli("models").stdout.splitlines()[1:]] == [
            ["anthropic/claude-haiku-4-5", "200K", "$7", "-", "$9"],
            ["anthropic/claude-sonnet-4-5-20250929", "200K", "$3", "$0.3", "$15"],
            ["*", "anthropic/claude-sonnet-4-6", "1M", "$3", "$0.3", "$15"],
        ]

    shared.model.say(Reply(calls=[("bash", {"command": f"cat {keys}; env"})]), "Done.")
    env = {"HB_MODEL": "openai/m", "OPENAI_BASE_URL": f"{shared.model.url}/v1"}
    shared.turn(shared.session(), env=env)
    assert "ANTHROPIC_API_KEY" not in shared.model.requests[-1].tool_results[0]

    assert shared.cli("logout", "anthropic").returncode == 0
    assert keys.read_text() == "" and config.read_bytes().decode().strip().split() == typed.split()
    assert (
        shared.request("POST", "/v1/settings", {"workspace": "/", "settings": {"model": "anthropic/m"}})[1][
            "problem"
        ]["type"]
        == "no_key"
    )
    config.unlink()


def test_a_login_with_googles_shared_variable_holds_in_other_shells(shared):
    done = shared.cli("login", "gemini", "--url", shared.model.url, "--no-check", env={"GOOGLE_API_KEY": KEY})
    assert f"GEMINI_API_KEY={KEY}" in (shared.home / "keys.env").read_text(), done.stderr
    assert shared.cli("logout", "gemini").returncode == 0


def test_a_model_that_is_named_by_its_path_is_not_judged_by_its_folders(shared):
    names = ("/srv/audio/qwen3.gguf", "/srv/nomic-embed-text.gguf")
    with vendor_server() as server:
        server.documents["/v1/models"] = {"data": [{"id": name} for name in names]}
        asked = {"provider": "llama-server", "env": {"LLAMA_BASE_URL": server.url}}
        listed = shared.call("POST", "/v1/models", asked)["models"]
    assert [each["model"] for each in listed] == [f"llama-server/{names[0]}"]


def test_at_a_terminal_a_running_local_server_is_offered_first(shared):
    with vendor_server() as server:
        server.documents["/v1/models"] = {"data": [{"id": name, "max_model_len": 40_000} for name in "ab"]}
        ours, its = os.openpty()
        os.write(ours, b"1\n2\n")
        done = subprocess.run(
            [*HOTBED, "login"],
            env=shared.env | {"VLLM_BASE_URL": server.url},
            stdin=its,
            capture_output=True,
            text=True,
            timeout=30,
        )
        os.close(ours), os.close(its)
        assert "1. vLLM (running)" in done.stderr and "40K window, free" in done.stderr, done.stderr
        assert Client(env=shared.env).models(provider="vllm")["default"] == "vllm/b"
    assert server.url in (shared.home / "keys.env").read_text()
