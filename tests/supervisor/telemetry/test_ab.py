"""`HB_AB` on a real daemon."""

import json
import re
from collections import Counter

import pytest

from hotbed.errors import HotbedError
from hotbed.latency.lines import parse
from hotbed.scripted import Reply
from hotbed.settings.declared import DaemonSettings, TurnSettings
from hotbed.settings.experiment import Experiment
from tests.support.daemon import eventually


def arms_of(text, **daemon):
    experiment = Experiment(DaemonSettings(ab=text, **daemon))
    experiment.require_fair(TurnSettings())
    return experiment.arms(TurnSettings())


def primed_for(daemon, session):
    return [s for s in daemon.status()["pool"]["standbys"] if s["session_id"] == session]


@pytest.mark.parametrize("between", [" ", ";", ", ", " ;\r\n"])
def test_several_switches_are_crossed_however_they_are_typed(between):
    arms = arms_of(f"standby = ON, off{between}HB_SESSION_CACHE=0,1")
    assert {label: (s.session_cache, s.standby) for label, s in arms.items()} == {
        f"session_cache:{cache}+standby:{standby}": (cache, standby) for cache in (0, 1) for standby in (0, 1)
    }


def test_the_same_value_twice_makes_an_a_a_run():
    assert arms_of("HB_STANDBY=1,1") == dict.fromkeys(["standby:1a", "standby:1b"], TurnSettings())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("HB_STANDBY", "two values"),
        ("HB_STANDBY=1", "two values"),
        ("HB_STANDBY=0,", "two values"),
        ("HB_STANDBY=0,maybe", "'maybe'"),
        ("HB_STANBY=0,1", "Did you mean standby"),
        ("HB_STANDBY_MAX=1,2", "HB_STANDBY_MAX is not a per-turn setting"),
        ("standby=0,1 HB_STANDBY=0,1", "twice"),
        ("standby=0,1 fork_server=0,1 session_cache=0,1 harness_in_process=0,1", "16 arms"),
        ("session_cache=0,1 harness_in_process=0,1", "HB_STANDBY_MAX is 3"),
    ],
)
def test_nonsense_is_refused_by_name(text, words):
    with pytest.raises(HotbedError, match=words) as raised:
        arms_of(text, standby_max=3)
    assert "HB_AB" in raised.value.message


def test_a_daemon_does_not_start_with_such_a_value(unstarted):
    result = unstarted(HB_AB="HB_MODEL=openai/a,nobody/b").cli("serve")
    assert result.returncode == 2 and "HB_AB" in result.stderr


def test_a_shell_that_auto_starts_the_daemon_cannot_test_permissions_on_other_callers(unstarted):
    daemon = unstarted()
    result = daemon.cli("run", "hello", env={"HB_AB": "standby=0,1 permission-mode=full,full"})
    assert daemon.cli("run", "hello", env={"HB_AB": "HB_STANDBY=1,1"}).returncode == 0
    (started,) = daemon.turn(daemon.session(), env=daemon.env).payloads("run_started")
    assert started["permission_mode"] == "workspace"
    assert result.returncode == 2 and "HB_PERMISSION_MODE" in result.stderr


@pytest.mark.parametrize("auto_started", [False, True])
def test_permissions_are_tested_under_serve_or_from_the_config(unstarted, auto_started):
    daemon, text = unstarted(), "HB_PERMISSION_MODE=ask,ask"
    if auto_started:
        daemon.home.mkdir()
        (daemon.home / "config.toml").write_text(f'ab = "{text}"')
        assert daemon.cli("run", "hello").returncode == 0
    else:
        daemon.env["HB_AB"] = text
        daemon.start()
    assert daemon.turn(daemon.session()).payloads("run_started")[0]["permission_mode"] == "ask"


def test_each_arm_has_its_standbys_and_a_callers_choice_is_in_no_arm(serve):
    daemon = serve(HB_AB="HB_HARNESS_IN_PROCESS=0,1", HB_STANDBY_MAX=3)
    assert sorted(s["in_process"] for s in daemon.status()["pool"]["standbys"]) == [False, True]
    session, drawn = daemon.session(), Counter()
    while len(drawn) < 2 or drawn.total() < 4:
        eventually(lambda: [s["ready"] for s in primed_for(daemon, session)] == [True, True])
        turn = daemon.turn(session)
        fields = parse(daemon.ttft(turn.input_id)).fields
        in_process = turn.payloads("run_started")[0]["harness_in_process"]
        assert (fields["arm"], fields["start"]) == (f"harness_in_process:{in_process:d}", "primed")
        assert ("warmup" in fields) == (in_process not in drawn)
        drawn[in_process] += 1

    # Three places hold one session's pair, and never half of another's.
    eventually(lambda: primed_for(daemon, session))
    other = daemon.session()
    assert (len(primed_for(daemon, session)), len(primed_for(daemon, other))) == (0, 2)
    assert parse(daemon.ttft(daemon.turn(session).input_id)).fields["miss"] == "evicted"

    for choice in ({"settings": {"harness_in_process": False}}, {"env": {"HB_HARNESS_IN_PROCESS": "0"}}):
        fields = parse(daemon.ttft(daemon.turn(session, **choice).input_id)).fields
        assert (fields["arm"], fields["in_process"]) == ("none", "false")
    daemon.stop()
    found = json.loads(daemon.cli("ttft", "--by", "in_process", "--json").stdout)
    assert (found["turns"], found["turns_in_no_arm"]) == (drawn.total() + 3, 2)
    assert list(found["arms"]) == ["false", "true"]


def test_a_model_and_a_cache_lifetime_are_drawn_by_session_and_compared_by_cost(unstarted, model, tmp_path):
    daemon = unstarted(
        HB_AB="HB_MODEL=openai/dear,openai/cheap HB_CACHE_TTL=5m,24h", HB_STANDBY=0, HB_MODEL=None
    )
    daemon.home.mkdir(exist_ok=True)
    prices = {"dear": 2000, "cheap": 100}
    (daemon.home / "config.toml").write_text(
        "".join(
            f"providers.openai.models.{n}.prices = {{input = {p}, output = 0}}\n" for n, p in prices.items()
        )
    )
    daemon.start()
    model.script = lambda _: Reply("ok", input_tokens=100, cache_read=25)
    experiment = Experiment(DaemonSettings(ab=daemon.env["HB_AB"]))  # in another process, as after a restart
    by_arm = {experiment.draw_for(f"s{number}"): f"s{number}" for number in range(40)}
    assert len(by_arm) == 4
    for (ttl, drawn), name in by_arm.items():
        session = daemon.session(session_id=name)
        for _ in range(2):
            fields = parse(daemon.ttft(daemon.turn(session).input_id)).fields
            assert (fields["arm"], fields["model"]) == (f"{ttl.label}+{drawn.label}", drawn.value)
            assert f"openai/{model.requests[-1].json['model']}" == drawn.value
            assert (b'"24h"' in model.requests[-1].body) == (ttl.value == "24h")
    own = daemon.turn(daemon.session(model="openai/unpriced"))
    assert parse(daemon.ttft(own.input_id)).fields["arm"] == "none"
    assert fields["build"] == daemon.call("GET", "/healthz")["build"]

    shown = daemon.cli("ttft", "--by", "model", "--html", str(tmp_path / "page.html")).stdout
    assert re.search(r"openai/dear .* 25% +\$0.2000 +4 of 4", shown), shown
    assert re.search(r"openai/unpriced .* 25% +n/a +0 of 1", shown), shown
    assert "$0.0100" in (tmp_path / "page.html").read_text()


def test_a_turns_session_cache_switch_decides_how_its_history_is_read(daemon):
    session = daemon.session()
    for switch in (False, True):
        assert "warning" not in daemon.turn(session, settings={"session_cache": switch}).types
        daemon.call("GET", f"/v1/sessions/{session}/history")
        assert daemon.status()["session_cache"]["entries"] == switch
