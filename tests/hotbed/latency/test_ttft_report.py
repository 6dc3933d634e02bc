"""`hotbed ttft` on lines that were made up here, so that the right answer is known."""

import json
import random
import signal
import subprocess
import tracemalloc
from functools import partial
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from hotbed.cli.ttft import ttft
from hotbed.errors import HotbedError
from hotbed.latency import page, text
from hotbed.latency.distribution import Distribution, Ranked, shift
from hotbed.latency.report import build
from hotbed.latency.tally import LineTally
from tests.support.daemon import HOTBED

USUAL = {
    "queue": 100,
    "ts_runner_load": 200,
    "bootstrap": 150,
    "harness_load": 50,
    "session_setup": 400,
    "model_ttft": 300_000,
    "relay": 100,
    "unattributed": 0,
}


def line(extra="", name="i", exit=0, **stages):
    us = USUAL | stages
    ms = {stage: round(value / 1000) for stage, value in us.items()}
    total = sum(us.values())
    return (
        f"[ttft] session=s exit={exit} ts_runner_load_ms={ms['ts_runner_load']} bootstrap_ms={ms['bootstrap']} "
        f"harness_load_ms={ms['harness_load']} in_process=true session_setup_ms={ms['session_setup']} "
        f"model_ttft_ms={ms['model_ttft']} total_ttft_ms={round(total / 1000)} input_tokens=900 cache_read=0 "
        f"input={name} status=success overhead_us={total - us['model_ttft']} "
        f"stages_us=[{','.join(f'{stage}={value}' for stage, value in us.items())}] {extra}"
    ).strip()


def whole_ms_line(bootstrap, cached=9000, setup=2):
    """As holaOS writes them: whole milliseconds, and none of Hotbed's keys."""
    return (
        f"[ttft] session=h exit=0 ts_runner_load_ms=200 bootstrap_ms={bootstrap} harness_load_ms=900 "
        f"session_setup_ms={setup} model_ttft_ms=5000 total_ttft_ms={6100 + bootstrap + setup} "
        f"input_tokens=10000 cache_read={cached} cache_hit=90% setup=[composio_inline={setup},mcp_connect=1]"
    )


def arm(label, seed, count=60, delay_us=0, model_us=300_000, **options):
    rng = random.Random(seed)
    return [
        line(
            f"arm=standby:{label}",
            session_setup=int(rng.lognormvariate(6, 0.5)) + delay_us,
            model_ttft=int(model_us * rng.lognormvariate(0, 0.3)),
            **options,
        )
        for _ in range(count)
    ]


def tallied(lines, by="arm"):
    tally = LineTally(by)
    tally.read(lines)
    return tally


def report(lines, by="arm"):
    return build(tallied(lines, by), None)


@pytest.fixture
def run(tmp_path):
    def invoke(content, *arguments):
        path = tmp_path / "log"
        path.write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
        return CliRunner().invoke(ttft, [str(path), *arguments], env={"HB_HOME": str(tmp_path)})

    return invoke


def test_json_gives_percentiles_and_keeps_our_overhead_apart(run):
    found = json.loads(run([whole_ms_line(ms) for ms in range(1, 101)], "--json").stdout)
    assert found["turns"] == 100
    assert found["stages"]["bootstrap_ms"] == {"turns": 100, "p50": 50, "p95": 95, "max": 100}
    assert (found["stages"]["overhead_ms"]["p50"], found["stages"]["model_ttft_ms"]["p50"]) == (1152, 5000)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: f"\ufeff{text}\r\n \r\n\r\n",
        lambda text: f"Jan 02 07:20:44 host hotbed[12]: {text}",
        lambda text: json.dumps({"_PID": "12", "MESSAGE": text}),
        lambda text: json.dumps({"MESSAGE": list(f"\x1b[2m{text}\x1b[0m".encode())}),
        lambda text: json.dumps({"MESSAGE": list(text.encode())}, separators=",:"),
        lambda text: json.dumps({"log": text + "\n", "stream": "stdout"}),
        lambda text: f'\t"MESSAGE" : "{text}",',
    ],
)
def test_a_record_reads_the_same_however_a_log_wraps_it(run, wrap):
    assert run([wrap(line())], "--json").stdout == run([line()], "--json").stdout


def test_skipped_lines_are_counted_by_reason(run):
    quoted = line('compaction_failed="bootstrap_ms=9 [ttft] x"')
    garbled = [line()[:60], line()[:-9], line() + line(), whole_ms_line(1).replace("=200", "=nan")]
    found = json.loads(run(["hello", quoted, "x" * 200_000, "see [ttft] lines", *garbled], "--json").stdout)
    assert found["turns"] == 1
    assert found["skipped_by_reason"] == {"other": 2, "malformed": 4, "too_long": 1}


def test_a_file_that_is_not_utf8_is_refused_by_name(run):
    error = run(line().encode("utf-16")).exception
    assert isinstance(error, HotbedError) and "not UTF-8" in error.message


def test_mangled_lines_are_each_read_or_skipped_and_always_render():
    rng = random.Random(6)
    seeds = [line("arm=a:1 miss=expired cache_lost=idle"), whole_ms_line(7), json.dumps({"MESSAGE": line()})]
    pieces = [*'=[],"\\ -{}\x1b\x00²٣', "n/a", "1e999", "9" * 5000, "[ttft]", "", "-5", "0"]
    for _ in range(30):
        lines = [rng.choice(seeds) for _ in range(100)]
        for index in rng.choices(range(100), k=150):
            at = rng.randrange(len(lines[index]) + 1)
            lines[index] = lines[index][:at] + rng.choice(pieces) + lines[index][at + rng.randrange(9) :]
        tally = tallied(lines)
        found = build(tally, None)
        assert found.turns + found.skipped == 100
        assert text.render(found) and page.render(found, tally)


def test_memory_does_not_follow_the_number_of_values():
    rng, times = random.Random(1), Distribution()
    tracemalloc.start()
    for _ in range(40):
        times.add([rng.randrange(10**7) for _ in range(2000)])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1 << 20
    assert Ranked([times]).percentile(0.95) == pytest.approx(0.95e7, rel=0.01)


def test_the_shift_is_the_median_of_all_differences():
    rng = random.Random(2)
    for _ in range(20):
        lists = [[rng.randrange(50) for _ in range(size)] for size in (11, 15)]
        parts = [Distribution(), Distribution()]
        for part, values in zip(parts, lists, strict=True):
            part.add(values)
        differences = sorted(b - a for a in lists[0] for b in lists[1])
        middle, low, high = shift(*(Ranked([part]) for part in parts), 0.05)
        # 44 is the tables' critical U for these sizes.
        assert (middle, low, high) == (differences[82], differences[43], differences[-44])


def test_a_a_runs_find_nothing():
    verdicts = [report(arm(0, seed) + arm(1, -seed)).comparisons[0].verdict for seed in range(1, 41)]
    assert set(verdicts) == {"no difference"}


def test_a_planted_delay_is_found_in_its_stage():
    (found,) = report(arm(0, 1) + arm(1, 2, delay_us=300), by="HB_STANDBY").comparisons
    assert (found.arm, found.baseline, found.verdict) == ("1", "0", "slower")
    assert found.stages["session_setup_ms"].low < 0.3 < found.stages["session_setup_ms"].high
    assert found.stages["bootstrap_ms"].difference == 0


def test_a_faster_model_is_not_credited_to_us():
    (found,) = report(arm(0, 1) + arm(1, 2, model_us=100_000)).comparisons
    assert found.verdict == "no difference" and "not counted" in found.summary


def test_warm_up_turns_and_chosen_settings_stay_out_of_the_arms():
    warming = [line("arm=standby:1 warmup=true", bootstrap=90_000)] * 70
    found = report(arm(0, 1) + arm(1, 2) + warming + [line("arm=none")])
    assert (found.warm_up_turns, found.turns_in_no_arm) == (70, 1)
    assert found.comparisons[0].verdict == "no difference"


@pytest.mark.parametrize(
    ("lines", "arguments", "status", "words"),
    [
        (arm(0, 1, delay_us=500) + arm(1, 2), ["--gate"], 0, "faster"),
        (arm(0, 1, delay_us=500) + arm(1, 2), ["--gate", "--baseline", "standby:1"], 1, "slower"),
        (arm(0, 1) + arm(1, 2) + arm(1, 3, 20, exit=1), ["--gate"], 1, "fails more"),
        (arm(0, 1, 4) + arm(1, 2, 4, delay_us=9000), ["--gate"], 3, "not enough turns"),
        ([], ["--gate"], 3, "No [ttft] lines"),
        ([line()], ["--budget", "0.9"], 1, "Over budget"),
        ([line()], ["--budget", "1"], 0, "our overhead"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_exit_status_gates_a_rollout(run, lines, arguments, status, words):
    result = run(lines, *arguments)
    assert result.exit_code == status and words in result.output


def test_outliers_are_given_their_likely_cause():
    slow = {
        "cold_sidecar": line("setup=[mcp_connect=800]", session_setup=800_400),
        "missed_standby": line("miss=evicted", harness_load=6000),
        "busy_machine": line(**{stage: us * 8 for stage, us in USUAL.items() if stage != "model_ttft"}),
        "queued": line(queue=2_000_000),
        "warm_up": line("warmup=true", bootstrap=9000),
        "slow_stage": line(bootstrap=50_000),
        "lost_prompt_cache": line("cache_lost=idle", model_ttft=4_000_000),
        "slow_model": line(model_ttft=5_000_000),
    }
    found = report([line()] * 50 + [text.replace("input=i", f"input={name}") for name, text in slow.items()])
    assert {outlier.input: outlier.cause for outlier in found.outliers} == {name: name for name in slow}
    assert "HB_STANDBY_MAX" in next(o.detail for o in found.outliers if o.cause == "missed_standby")


def test_lines_without_our_keys_still_show_a_cold_sidecar_and_a_lost_cache():
    found = report([whole_ms_line(9, setup=600), whole_ms_line(9), whole_ms_line(9, cached=100)])
    assert found.signs == {"cold_sidecar": 1, "lost_prompt_cache": 1}


def test_the_page_is_self_contained_and_log_text_stays_text(run, tmp_path):
    result = run(arm("<script>\x9b", 1) + arm("<img>", 2), "--html", str(tmp_path / "page.html"))
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "page.html").read_text())
    names = [tag for tag, _ in tags]
    assert (names.count("svg"), names.count("g")) == (2, 120)
    assert not {"script", "img", "link"} & set(names)
    assert not any({"src", "href"} & attributes.keys() for _, attributes in tags)
    assert "\x9b" not in result.stdout


def test_follow_reads_half_written_lines_and_a_rotated_file(tmp_path):
    path = tmp_path / "log"
    path.write_text(f"{line()}\n{line()[:70]}")
    command = [*HOTBED, "ttft", str(path), "--follow", "--json"]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    env = {"HB_HOME": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env, preexec_fn=heed_ctrl_c) as follower:
        try:
            reports = map(json.loads, follower.stdout)
            next(found for found in reports if found["turns"] == 1)
            with path.open("a") as file:
                file.write(line()[70:] + "\n")
            path.rename(tmp_path / "log.1")
            path.write_text(line() + "\n")
            assert next(found for found in reports if found["turns"] == 3)["skipped"] == 0
        finally:
            follower.send_signal(signal.SIGINT)
            follower.communicate()
    assert follower.returncode == 0
