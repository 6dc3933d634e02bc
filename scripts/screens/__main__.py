"""Makes the README's picture. The chat, the daemon and the tools are real, and the model is scripted."""

import os
import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import click

from hotbed.scripted import Reply, ScriptedModel
from scripts.screens.picture import picture
from scripts.screens.tmux import Tmux

_COLUMNS, _ROWS = 96, 60
_README_PICTURE = Path(__file__).parents[2] / "docs" / "images" / "chat.png"
_FILES = {
    "prices.py": "def discounted(price, percent):\n    return price - percent\n\n\n"
    "def total(prices):\n    return sum(prices)\n",
    "test_prices.py": "from prices import discounted\n\n\n"
    "def test_a_tenth_off():\n    assert discounted(200, 10) == 180\n",
    ".gitignore": "__pycache__\n.pytest_cache\n",
}
_RUN_TESTS = "bash", {"command": "pytest -q"}
_FIX = {"path": "prices.py", "old_text": "price - percent", "new_text": "price * (100 - percent) / 100"}
_ANSWER = "Fixed. `discounted` took the percentage off as an **amount**, and now takes off that share."
_REPLIES = (
    Reply(calls=[_RUN_TESTS]),
    Reply(calls=[("edit", _FIX)]),
    Reply(calls=[_RUN_TESTS]),
    Reply(re.findall(r"\s*\S+", _ANSWER)),
)


@click.command()
@click.argument("output", type=click.Path(path_type=Path), default=_README_PICTURE)
def main(output: Path) -> None:
    """Run a session in tmux, and draw its screen. It needs tmux, fontconfig and DejaVu Sans Mono."""
    with tempfile.TemporaryDirectory() as home, ScriptedModel() as model:
        env = {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "HOME": os.path.realpath(home),
            "HB_MODEL": "openai/scripted",
            "OPENAI_BASE_URL": f"{model.url}/v1",
        }
        model.say(*_REPLIES)
        try:
            with Tmux(["hotbed"], _project(Path(home, "shop")), env, _COLUMNS, _ROWS) as chat:
                chat.sees("workspace mode").type("The discount in @pri").sees("test_prices.py").press("Enter")
                chat.type("is wrong. Fix it.").sees("Fix it.").press("Enter").sees("first token")
                chat.type("Now add a case to @pr").sees("▸ prices.py")
                picture(chat.styled(), _COLUMNS).quantize(128).save(output, optimize=True)
        finally:
            subprocess.run(["hotbed", "stop"], env=env, capture_output=True)


def _project(folder: Path) -> Path:
    folder.mkdir()
    for name, text in _FILES.items():
        (folder / name).write_text(text)
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    return folder


if __name__ == "__main__":
    main()
