import random
import re

import pytest
from rich.cells import cell_len

from hotbed.ui.chat.blocks import RowRenderer, ScreenBlock
from hotbed.ui.chat.footer import SessionFacts, footer
from hotbed.ui.chat.markdown import Markdown, MarkdownStream
from hotbed.ui.chat.view import TurnView
from tests.e2e.clients.rig import event

STYLE = re.compile(r"\x1b\[[\d;]*m")
HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b1m\r\u202eb"


def ansi(blocks, columns=60):
    renderer = RowRenderer()
    blocks = [block if isinstance(block, ScreenBlock) else ScreenBlock(block) for block in blocks]
    return "\n".join(row.ansi for block in blocks for row in renderer.rows(block, columns))


def text(blocks, columns=60):
    return STYLE.sub("", ansi(blocks, columns))


class Turn:
    def __init__(self):
        self.shown = []
        self.view = TurnView(self.shown.append, SessionFacts())

    def take(self, event_type, **payload):
        self.view.take(event(event_type, **payload))
        self.view.settle()

    def start(self, name, arguments, call_id="c", **more):
        call = {"call_id": call_id, "tool_name": name, "tool_args": arguments, **more}
        self.take("tool_call", phase="started", **call)
        return call

    def end(self, call, result="", error=False, **more):
        self.take("tool_call", phase="completed", result=result, error=error, **call, **more)

    @property
    def live(self):
        return text(self.view.live_blocks(20))


def test_an_answer_looks_the_same_however_its_text_is_split():
    code = 'x = 1\n\ny = """\nfor\nin\nif\nelse\n"""\n' + "z = 2  # two\n" * 6
    source = "# Title\r\nwords\n\n" + "1. a\n   - b\n" * 11 + f"\n```py\n{code}```\n"
    source += "| a |\n|---|\n| 1 |\n\nUnder\n---\n- x\n- y\n\nend"
    whole = MarkdownStream()
    whole.add(source)
    expected = ansi(whole.take_settled(final=True))
    assert "11. a" in STYLE.sub("", expected)
    for seed in range(8):
        chance, stream, blocks, rest = random.Random(seed), MarkdownStream(), [], source
        while rest:
            size = chance.randint(1, 9 * (seed + 1))
            stream.add(rest[:size])
            rest = rest[size:]
            blocks += stream.take_settled(final=not rest)
        assert ansi(blocks) == expected


def test_a_long_fence_or_list_settles_while_it_is_written():
    for source in ("```py\n" + "x = 1\n" * 100, "- item\n" * 100):
        stream = MarkdownStream()
        stream.add(source)
        assert text(stream.take_settled()).count("\n") >= 95
        assert text([stream.unsettled(1000)]).count("\n") < 5


@pytest.mark.parametrize("arguments", ["rm -rf x", ["rm -rf x"], 7, None])
def test_a_call_and_its_approval_request_show_arguments_that_are_no_object(arguments):
    turn = Turn()
    call = turn.start("edit", arguments)
    turn.take("permission_request", request_id="r", reason="why", **call)
    assert str(arguments or "null").strip("[']") in text(turn.shown[-1:])
    turn.end(call, "no", error=True)
    assert "✗ edit" in text(turn.shown)


def test_folded_output_keeps_the_failure_and_the_summary_and_expands_to_all():
    turn, lines = Turn(), [f"line {number}" for number in range(200)]
    lines[50], lines[-1] = "E       assert 190 == 180", "1 failed in 0.02s"
    turn.end(turn.start("bash", {"command": "pytest"}), "\n".join(lines), error=True)
    folded = text(turn.shown)
    assert lines[50] in folded and folded.endswith(lines[-1]) and "… 50 more lines (Ctrl-O)" in folded
    assert folded.count("\n") < 12
    assert text([turn.shown[0].expanded()]).count("\n") == 201


def test_a_diff_has_line_numbers_context_and_colour_unless_colour_is_off(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    turn, hunk = Turn(), {"old_start": 9, "new_start": 9, "lines": [" a", "-x = 1", "+x = 2", "+y", " b"]}
    diff = {"path": "f", "created": False, "added": 2, "removed": 1, "hunks": [hunk], "omitted": 0}
    turn.end(turn.start("edit", {"path": "f"}), diff=diff)
    assert text(turn.shown) == "\n✓ edit f +2 -1\n   9   a\n  10 - x = 1\n  10 + x = 2\n  11 + y\n  12   b"
    assert "\x1b[31mx = " in ansi(turn.shown) and "\x1b[1;4;32m2" in ansi(turn.shown)
    monkeypatch.setenv("NO_COLOR", "1")
    assert not re.search(r"[\[;]3\d[;m]", ansi(turn.shown))


def test_each_sub_agents_calls_sit_under_it_while_it_runs_and_afterwards():
    turn = Turn()
    tasks = {name: turn.start("task", {"prompt": name}, name) for name in ("one", "two")}
    for name in ("two", "one"):
        turn.end(turn.start("read", {"path": f"{name}.py"}, "r", parent_call_id=name))
    assert re.search(r"task one\n  ✓ read one.py\n\n. task two\n  ✓ read two.py", turn.live)
    assert not turn.shown
    turn.end(tasks["two"], "Found it.")
    turn.take("run_completed", status="cancelled", usage={})
    assert text(turn.shown) == (
        "\n✓ task two\n  ✓ read two.py\n  Found it.\n\n✗ task one no result\n  ✓ read one.py\n\ncancelled"
    )


def test_nothing_from_a_model_or_a_command_acts_as_an_escape_sequence():
    turn, hunk = Turn(), {"old_start": 1, "new_start": 1, "lines": [f"+{HOSTILE}"]}
    diff = {"path": HOSTILE, "created": True, "added": 1, "removed": 0, "hunks": [hunk], "omitted": 0}
    turn.take("thinking_delta", delta=HOSTILE)
    turn.take("output_delta", delta=f"{HOSTILE} &#27;[2J [x](&#27;[2J)\n\n```{HOSTILE}\n{HOSTILE}\n```")
    turn.take("tool_input", tool_name=HOSTILE, path=HOSTILE, line=0, text=HOSTILE)
    drawn = turn.live
    call = turn.start(HOSTILE, {"command": HOSTILE, HOSTILE: HOSTILE})
    turn.take("tool_output", call_id="c", line=0, text=HOSTILE)
    turn.take("todos_changed", todos=[{"text": HOSTILE, "status": "in_progress"}])
    drawn += turn.live
    turn.take("permission_request", request_id="r", reason=HOSTILE, diff=diff, **call)
    turn.end(call, f"{HOSTILE}\n" * 50, error=True)
    expanded = [block.expanded() for block in turn.shown if isinstance(block, ScreenBlock) and block.expanded]
    drawn += text([*turn.shown, *expanded, Markdown(HOSTILE)])
    drawn += "".join(part for _, part in footer(SessionFacts(model=HOSTILE, branch=HOSTILE), 200))
    assert drawn.count(r"\x1b]0;title") > 60
    assert drawn.replace("\n", "").isprintable()


@pytest.mark.parametrize("columns", [59, 199])
def test_the_footer_keeps_every_part_at_any_width(columns):
    status = SessionFacts("anthropic/claude-sonnet-5-6", mode="workspace", branch="修正/" + "long-" * 8)
    status.tokens, status.window, status.jobs, status.cost = 50_000, 200_000, 2, "$1.50"
    line = "".join(part for _, part in footer(status, columns))
    assert cell_len(line) <= columns
    assert all(part in line for part in ("claude", "workspac", "修正", "25%", "2 jobs", "$1.50"))
