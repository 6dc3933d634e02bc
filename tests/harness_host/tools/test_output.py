import re
import subprocess
import sys
from pathlib import Path

from harness_host.tools.output import OutputBudget
from hotbed.protocol.records import Image, Text, text_of


def sizes(budget, count):
    return [len(text_of(budget.fit("x" * 80_000))) for _ in range(count)]


def test_small_results_are_only_made_well_formed(rig):
    assert OutputBudget(rig.context).fit("a\ud83d") == (Text("a\ufffd"),)
    assert not Path(rig.context.spill_folder).exists()


def test_the_budget_covers_the_whole_message_and_always_leaves_a_preview(rig):
    results = sizes(OutputBudget(rig.context), 6)
    assert all(45_000 < size <= 50_000 for size in results[:3])
    assert all(1_000 < size <= 1_500 for size in results[3:])
    assert max(sizes(OutputBudget(rig.context, context_window=8_000), 2)) <= 3_200


def test_read_goes_on_exactly_where_the_preview_stops(make_rig):
    rig = make_rig(context_window=8_000)
    whole, image = "first\n\0" + "".join(f"{n}€" for n in range(3_000)), Image("image/png", "AA==")
    preview, kept = OutputBudget(rig.context, 8_000).fit((Text(whole), image))
    note = re.search(r"\n\n\[.*read (\S+) with (.*)\.\]", preview.text)
    path, seen, position = note[1], preview.text[: note.start()], note[2]
    assert kept == image and preview.text.endswith("2999€")
    assert Path(path).stat().st_mode & 0o777 == 0o600
    while position:
        page = rig("read", path=path, **dict(pair.split("=") for pair in position.split()))
        assert OutputBudget(rig.context, 8_000).fit(page) == (Text(page),)
        text, _, position = page.removesuffix(".]").partition("\n[Part of line 2. Read on with ")
        seen += text
    assert seen == f"{whole}\n[Lines 2-2 of 2" and not rig.asked


def test_a_spill_that_fails_still_gives_a_preview(rig, tmp_path):
    (tmp_path / "home").write_text("not a folder")
    preview = text_of(OutputBudget(rig.context).fit("head" + "x" * 80_000 + "tail"))
    assert preview.startswith("head") and preview.endswith("tail") and "could not be saved" in preview


FAILING_SUITE = """
import pytest

@pytest.mark.parametrize("n", range(30))
def test_noisy(n):
    print("ERROR: retrying\\n" * 150)
    if n == 17:
        raise KeyError("the odd one")
    assert n < 0, "the usual one"
"""


def test_a_failed_test_run_keeps_each_kind_of_failure_and_the_summary(rig, project):
    (project / "test_it.py").write_text(FAILING_SUITE)
    command = [sys.executable, "-m", "pytest", "-r", "N"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    log = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True).stdout
    for failed in (True, False):  # as after `| cat`
        shown = text_of(OutputBudget(rig.context).fit_log((Text(log),), failed=failed))
        assert len(shown) < 8000 < 50_000 < len(log)
        assert all(part in shown for part in ("KeyError: 'the odd one'", "the usual one", "30 failed in"))
        assert Path(re.search(r"grep (\S+)]", shown)[1]).read_text() == log


def test_long_output_that_tells_of_no_failure_stays_whole(rig):
    listing = (Text("+ a changed line\n" * 2000),)
    assert OutputBudget(rig.context).fit_log(listing, failed=True) == listing
