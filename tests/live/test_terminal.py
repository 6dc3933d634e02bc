"""The chat in a real terminal emulator, tmux. With SCREENS=FOLDER, each screen is also saved there as pictures."""

import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from rich.cells import cell_len

from hotbed.scripted import Reply
from scripts.screens.picture import DARK, LIGHT, picture
from scripts.screens.tmux import Tmux
from tests.e2e.agent.user import put
from tests.e2e.clients.test_login import NO_MODEL
from tests.live import servers
from tests.support.daemon import HOTBED, KEY, alive, eventually, running_daemon
from tests.support.vendor_server import vendor_server

pytestmark = pytest.mark.live

WIDE = "日本語のテキスト 🎉 한국어"
ANSWER = f"""\
## Summary

The **discount** was wrong in `prices.py`; see [the docs](https://example.com/docs). {WIDE} {WIDE}

1. It took off an amount.
   - So 10 meant ten, and not a tenth, which is a long way of saying that it was wrong.
2. It now takes off a share.

```python
def discounted(price, percent):  # {WIDE}
    return price * (100 - percent) / 100 if percent else "none"
```

| Case | 価格 |
|---|---|
| 🎉 | 180 |

> A quote.
"""
FAILING = "seq 40; echo 'E   assert 190 == 180'; seq 20; printf '\\033]0;title\\007 1 failed\\n'; exit 1"
TODOS = [{"text": "Find it", "status": "completed"}, {"text": f"Fix {WIDE}", "status": "in_progress"}]
EDIT = {"path": "価格.py", "old_text": "price - percent", "new_text": f"price * share  # {WIDE}"}


def save(chat, name):
    if folder := os.environ.get("SCREENS"):
        for shade, theme in {"dark": DARK, "light": LIGHT}.items():
            picture(chat.styled(scrollback=True), chat.columns, theme).save(
                Path(folder, f"{name}-{shade}.png")
            )


def rules(chat):
    return [len(line) for line in chat.text().splitlines() if line.startswith("───")]


@pytest.mark.parametrize(("columns", "no_colour"), [(60, ""), (200, ""), (80, "1")])
def test_a_whole_session_fits_and_uses_only_the_terminals_own_colours(
    daemon, model, workspace, columns, no_colour
):
    put(
        workspace / "価格.py",
        "import math\n\n\ndef discounted(price, percent):\n    return price - percent\n",
    )
    subprocess.run(["git", "init", "-q", "-b", "main", workspace], check=True)
    model.say(
        Reply(
            "Looking.", "Where is the fault?", [("read", {"path": "価格.py"}), ("read", {"path": "価格.py"})]
        ),
        Reply(
            calls=[("todo", {"todos": TODOS}), ("task", {"prompt": "Find the callers", "read_only": True})]
        ),
        Reply(calls=[("grep", {"pattern": "discounted"})]),
        "There is one.",
        Reply(calls=[("bash", {"command": FAILING})]),
        Reply(calls=[("edit", EDIT)]),
        Reply(re.findall(r"(?s).{1,5}", ANSWER), pace_s=0.005),
    )
    command, name = [*HOTBED, "--permission-mode", "ask"], f"{columns}{no_colour and '-no-colour'}"
    with Tmux(command, workspace, daemon.env | {"NO_COLOR": no_colour}, columns, 30) as chat:
        chat.sees("ask mode").type(f"Fix {WIDE} @価").sees("▸ 価格.py").press("Enter").sees("@価格.py")
        assert chat.cursor()[0] == cell_len(f"> Fix {WIDE} @価格.py ")
        chat.press("Enter").sees("Allow?").type("y").press("Enter").sees("? edit").press("Down").sees("▸ y")
        save(chat, f"approval-{name}")
        chat.press("Enter").sees("first token").type("/").sees("/thinking")
        save(chat, f"session-{name}")
        text, styles = chat.text(), re.findall(r"\x1b\[([\d;]*)m", chat.styled(scrollback=True))
    for once in ("Looking.", "✓ task", "✓ grep", "✗ bash", "Summary", "2. It now", "A quote."):
        assert text.count(once) == 1, text
    assert "working" not in text and text.count("─" * columns) == 2
    colours = {int(code) for style in styles for code in style.split(";") if code} - {*range(30), 39, 49}
    assert colours <= {31, 32, 33, 34, 35, 36} and bool(colours) != bool(no_colour)


def test_a_resize_in_mid_answer_loses_nothing_and_leaves_nothing_behind(daemon, model, workspace):
    words = " ".join(f"word{number}" for number in range(60))
    settled = "Settled.\n\n" * 30  # which fills the window, or tmux would push the live rows out of it
    model.say(reply := Reply([f"{settled}{words}\nand {WIDE}", " end."], hold=threading.Event()))
    with Tmux(HOTBED, workspace, daemon.env, 200, 50) as chat:
        chat.sees("workspace mode").type("go").press("Enter").sees(WIDE).type("draft " * 25).sees("draft", 25)
        for columns in (60, 120, 80):
            chat.resize(columns, 50)
            eventually(lambda columns=columns: rules(chat) == [columns] * 2)
        reply.hold.set()
        text = chat.sees("first token").text()
        save(chat, "resized")
    assert re.findall(r"word\d+", text) == words.split()
    assert (text.count("> go"), text.count("Settled."), text.count("> draft")) == (1, 30, 1)


def test_escape_cancels_and_the_shell_gets_a_clean_terminal_back(daemon, model, workspace):
    model.say(Reply(["Begun", "."], hold=threading.Event()))
    with Tmux(["bash", "--norc"], workspace, daemon.env | {"PS1": "$ "}, 80, 24) as shell:
        shell.type(" ".join(HOTBED)).press("Enter").sees("workspace mode").type("go").press("Enter")
        shell.sees("Begun").press("C-z").sees("Stopped").type("fg").press("Enter").sees("Esc cancels")
        shell.press("Escape").sees("cancelled").type("/exit").press("Enter")
        eventually(lambda: shell.text().endswith("$"))
        text = shell.type("echo $((6 * 7))nd").press("Enter").sees("42nd").text()
    assert text.count("Begun") == 1 and "──" not in text and "workspace mode" not in text


def test_with_no_model_the_chat_logs_in_sends_its_prompt_and_then_offers_the_others(tmp_path, workspace):
    with running_daemon(tmp_path, **NO_MODEL) as daemon, vendor_server(KEY) as server:
        names = ("claude-sonnet-4-6", "claude-haiku-4-5")
        server.documents["/v1/models"] = {"data": [{"id": name} for name in names]}
        env = {name: value for name, value in daemon.env.items() if value} | {
            "ANTHROPIC_BASE_URL": server.url
        }
        with Tmux([*HOTBED, "chat", "fix it"], workspace, env, 80, 50) as chat:
            chat.sees("There is no model to use yet")
            save(chat, "no-model")
            chat.press("Enter").sees("Provider").type("anthropic").press("Enter").sees("API key")
            chat.type(KEY).press("Enter").sees("Model, by number").type(names[0]).press("Enter")
            chat.sees("first token").type("/model").press("Enter").sees("current · 1M window, $3 in")
            save(chat, "models")
            chat.type("haiku").press("Enter").sees(f"anthropic/{names[1]} · workspace mode")
            assert KEY not in chat.text()
        assert server.prompts[0].json["model"] == names[0] and b"fix it" in server.prompts[0].body


def test_closing_the_window_ends_the_chat_and_its_command_whose_output_keeps_the_session(daemon, workspace):
    with Tmux(HOTBED, workspace, daemon.env, 80, 24) as chat:
        chat.sees("workspace mode").type("!echo pids=$PPID,$$,; sleep 600").press("Enter").sees("pids=", 2)
        pids = eventually(lambda: re.search(r"pids=(\d+),(\d+),", chat.text())).groups()
    eventually(lambda: not any(alive(int(pid)) for pid in pids))
    assert len(daemon.call("GET", "/v1/sessions")["sessions"]) == 1


if __name__ == "__main__" and not shutil.which("tmux"):
    servers.install_package("tmux")
