"""The terminal chat beside pi's: its start, a key's echo during an answer, and the file picker."""

import os
import random
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from hotbed.scripted import Reply
from scripts.bench import histories
from scripts.bench.agent import PROMPT
from scripts.bench.daemon import Daemon
from scripts.bench.errors import require
from scripts.bench.install import installed_fd
from scripts.bench.instant_model import MARK
from scripts.bench.pi import Pi
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, p95
from scripts.bench.scoreboard import Line, Row, better, figure, within
from scripts.bench.terminal import Terminal

_PI_MODES = ("fullscreen", "regular")  # it is measured in both, and the better one counts
_START_ROUNDS, _PICKER_ROUNDS = 10, 3
_MESSAGES, _TOKENS_PER_S, _FILES = 2004, 200, 200_000
_ECHO_MS, _FIRST_RESULTS_MS = 16, 100
_KEY_PAUSES_S = (0.03, 0.09)  # of a very quick typist
_KEYS = [chr(code) for code in range(0x400, 0x482)]  # letters that nothing else on the screen has
_CLEAR_LINE, _BACKSPACE = "\x15", "\x7f"
_RARE_FILE, _RARE_QUERY = "quixotic_zebra.py", "quixo"
_SECTION = """\
## Step {number}

The function `load` reads **each** record and checks it before the cache sees it, so a bad line costs only itself.
That matters because the log may be cut short by a crash, and the reader must then go on from the last whole record.

- It opens the file once, and keeps the offset in `state.position`.
- It skips a record whose checksum is wrong, and counts it.
- It returns the records in order.

```python
def load(path: Path, state: State) -> list[Record]:
    records = []
    with path.open("rb") as file:
        file.seek(state.position)
        for line in file:
            if is_whole(line):  # a crash may have cut it
                records.append(decode(line))
    return records
```

| Case | Before | After |
|---|---|---|
| Whole | 12 ms | 3 ms |
| Cut | fails | 3 ms |

"""


def start(rig: Rig) -> Iterator[Line]:
    hotbed, pi = started(rig.hotbed()), rig.pi()

    def exec_to_echo(opening: Callable[[], Terminal]) -> float:
        with opening() as terminal:
            return terminal.exec_to_echo()

    openings = [partial(_chat, hotbed), *(partial(_pi, pi, "--tui-mode", mode) for mode in _PI_MODES)]
    sides = (partial(exec_to_echo, opening) for opening in openings)
    ours, *modes = alternate(min(rig.turns, _START_ROUNDS), *sides, warm_up=2)
    theirs = min(modes, key=median)
    yield better("Chat: exec to a prompt that echoes, p50", median(ours), "pi", median(theirs), times=2)
    yield f"p95 {figure(p95(ours))}, pi {figure(p95(theirs))}"


def echo(rig: Rig) -> Iterator[Line]:
    hotbed = rig.hotbed()
    histories.give_hotbed_history(hotbed, messages=_MESSAGES)
    with _chat(started(hotbed), "--session", hotbed.session_id) as terminal:
        ours = _echoes_while_streaming(rig, terminal)
    hotbed.stop()
    modes = []
    for mode in _PI_MODES:
        histories.give_pi_history(pi := rig.pi(), messages=_MESSAGES)
        with _pi(pi, "--tui-mode", mode, "--session", pi.session_file) as terminal:
            modes.append(_echoes_while_streaming(rig, terminal))
    theirs = min(modes, key=p95)
    yield _under("Chat: key to echo while streaming, p95", p95(ours), _ECHO_MS)
    yield within("The same", p95(ours), "pi", p95(theirs), times=1)
    yield f"p50 {figure(median(ours))}, pi {figure(median(theirs))}; {len(ours)} keys"


def picker(rig: Rig) -> Iterator[Line]:
    _fill(rig.workspace)
    hotbed, pi = started(rig.hotbed()), rig.pi()
    pi.give_program(installed_fd())  # which it would download
    sides = partial(_pick, partial(_chat, hotbed)), partial(_pick, partial(_pi, pi))
    rounds = alternate(min(rig.turns, _PICKER_ROUNDS), *sides, warm_up=1)
    first, rare = ([median(sample[0][index] for sample in side) for side in rounds] for index in (0, 1))
    echoes = [p95([ms for sample in side for ms in sample[1]]) for side in rounds]
    yield _under(f"Chat: @ in {_FILES:,} files, first results", first[0], _FIRST_RESULTS_MS, first[1])
    yield _under("Key to echo during the search, p95", echoes[0], _ECHO_MS, echoes[1])
    yield f"then one file of them all, by its name: {figure(rare[0])}, pi {figure(rare[1])}"


def _chat(hotbed: Daemon, *arguments: str) -> Terminal:
    return Terminal([hotbed.build.program, "chat", *arguments], hotbed.workspace, hotbed.variables)


def _pi(pi: Pi, *arguments: str | Path) -> Terminal:
    return Terminal([*pi.command, *arguments], pi.workspace, pi.variables)


def _under(label: str, ours: float, limit: float, pi: float | None = None) -> Row:
    return Row(
        label, figure(ours), "" if pi is None else f"pi {figure(pi)}", "", f"under {limit} ms", ours < limit
    )


def _empty_prompt(terminal: Terminal) -> None:
    terminal.exec_to_echo()
    terminal.wait(0.7)
    terminal.type(_CLEAR_LINE)
    terminal.wait(0.1)


def _echoes_while_streaming(rig: Rig, terminal: Terminal) -> list[float]:
    """The answer lasts longer than the typing. A token is a word, or four characters of a long one."""
    text = "".join(_SECTION.format(number=number) for number in range(40))
    rig.model.script([Reply([f"{MARK}\n\n", *re.findall(r"\s*\S{1,4}", text)], pace_s=1 / _TOKENS_PER_S)])
    _empty_prompt(terminal)
    terminal.type(PROMPT, until="done")
    terminal.type("\r", until=MARK)
    echoes, chance = [], random.Random(0)
    for key in _KEYS[: min(rig.turns * 2, 80)]:
        terminal.wait(chance.uniform(*_KEY_PAUSES_S))
        echoes.append(terminal.type(key, until=key))
    require(re.search(rb"[a-z]{3}", terminal.wait(0.5)), "the answer had ended before the last key")
    return echoes


def _pick(opening: Callable[[], Terminal]) -> tuple[tuple[float, float], list[float]]:
    """In a new process: the time to the first results and to a rare file, and the echoes of a query's keys."""
    with opening() as terminal:
        _empty_prompt(terminal)
        first = terminal.type("@m", until="module_")
        terminal.wait(0.06)
        rare = terminal.type(_BACKSPACE + _RARE_QUERY, until=_RARE_FILE[-8:])
        echoes = []
        for key in _KEYS[:15]:  # nothing matches, so no search can end early
            echoes.append(terminal.type(key, until=key))
            terminal.wait(0.06)
        return (first, rare), echoes


def _fill(workspace: Path) -> None:
    """Links to a few files, which are far quicker to make than files."""
    for package in range(_FILES // 2000):
        (original := workspace / f"package_{package}" / "README.md").parent.mkdir()
        original.touch()
        for part in range(20):
            (folder := original.parent / "src" / f"part_{part}").mkdir(parents=True)
            for module in range(100):
                os.link(original, f"{folder}/module_{package}_{part}_{module}.py")
    (workspace / "package_57" / "src" / "part_7" / _RARE_FILE).touch()
