"""Prometheus sees an increase only in a series that it has scraped before."""

import contextlib

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hotbed.scripted import Reply


def counters(daemon):
    connection, response = daemon.open("GET", "/metrics", None, None)
    with contextlib.closing(connection):
        families = text_string_to_metric_families(response.read().decode())
    counted = [sample for family in families if family.type != "gauge" for sample in family.samples]
    return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in counted}


@pytest.mark.parametrize("experiment", [None, "HB_STANDBY=0,1"])
def test_every_counter_is_there_at_zero_before_its_first_event(serve, model, experiment):
    daemon = serve(HB_AB=experiment)
    before = counters(daemon)
    assert set(before.values()) == {0}
    assert ("hotbed_sidecar_calls_total",) in before
    assert ("hotbed_prompt_cache_losses_total", ("reason", "idle")) in before
    session = daemon.session()
    model.say("fine", Reply(status=401))
    assert daemon.turn(session).outcome == "success"
    assert daemon.turn(session, settings={"standby": False}).types[-1] == "run_failed"
    # No list of models, or of the types of failure, is known beforehand.
    new = {series[:2] for series in counters(daemon).keys() - before.keys()}
    assert {(name, label) for name, label in new if label != ("model", "openai/scripted")} == {
        ("hotbed_turn_failures_total", ("type", "auth_failed"))
    }
