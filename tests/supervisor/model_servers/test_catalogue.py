"""The export of the catalogue says what the genai-prices package itself says."""

import datetime
import random

import genai_prices
import msgspec
import pytest
from genai_prices.data_snapshot import get_snapshot

from hotbed.protocol.records import Usage
from hotbed.settings import models_dev
from hotbed.settings.declared import TurnSettings
from hotbed.settings.home import Home
from hotbed.settings.prices import cost_usd
from hotbed.settings.providers import endpoint_for
from hotbed.settings.short_names import matching
from hotbed.settings.vendors import UNKNOWN_WINDOW, VENDORS
from supervisor.model_servers.capabilities import ModelCapabilities
from supervisor.model_servers.catalogue import Export, ModelCatalogue
from supervisor.model_servers.catalogue_export import export

SELLERS = {vendor.catalogue_id for vendor in VENDORS.values()}


@pytest.fixture(scope="module")
def exported():
    return msgspec.json.decode(msgspec.json.encode(export("")), type=Export)


@pytest.fixture
def home(tmp_path):
    return Home(str(tmp_path), str(tmp_path))


@pytest.fixture
def catalogue(exported, home):
    return ModelCatalogue(exported, ModelCapabilities(home))


def facts(catalogue, label, **env):
    vendor = VENDORS[label.partition("/")[0]]
    env = {vendor.provider.api_key_env: "key", "AWS_REGION": "r", "GOOGLE_CLOUD_PROJECT": "p"} | env
    endpoint = endpoint_for(label, {"AZURE_OPENAI_ENDPOINT": "a.openai.azure.com"} | env, {}, TurnSettings())
    return catalogue.facts(endpoint, endpoint.model)


def test_names_are_matched_and_requests_priced_as_the_package_does(catalogue):
    chance, snapshot = random.Random(1), get_snapshot()
    models = [(p, m.id) for p in snapshot.providers if p.id in SELLERS for m in p.models]
    varying = [(p, name) for p, name in models if len(getattr(catalogue.find(p.id, name), "rates", "")) > 1]
    priced = 0
    for provider, name in chance.sample(models, 150) + varying:
        name += chance.choice(["", "", "-20260101"])
        theirs = provider.find_model(name, all_providers=snapshot.providers)
        ours = catalogue.find(provider.id, name.lower())
        assert (ours and ours.name) == (theirs and theirs.id)
        tokens = chance.choice([9000, 200_000, 200_001, 272_001, 600_000])
        used = Usage(tokens, 700, tokens // 2, tokens // 4)
        at = datetime.datetime(chance.choice([2025, 2027]), 3, 1, chance.randrange(24), tzinfo=datetime.UTC)
        if ours and (cost := cost_usd(ours.rates, used, at=at.timestamp())) is not None:
            usage = genai_prices.Usage(
                input_tokens=tokens,
                output_tokens=700,
                cache_read_tokens=used.cache_read,
                cache_write_tokens=used.cache_write,
            )
            price = theirs.calc_price(usage, provider, genai_request_timestamp=at)
            by_request = theirs.get_prices(at).requests_kcount or 0
            assert cost == pytest.approx(
                float(price.total_price - by_request / 1000 if by_request else price.total_price)
            ), name
            priced += 1
    assert priced > 100


def test_every_default_model_has_a_window_and_prices(catalogue):
    for name, vendor in VENDORS.items():
        if vendor.default_model:
            found = facts(catalogue, f"{name}/{vendor.default_model}")
            assert found.rates, name
            assert (
                found.window > UNKNOWN_WINDOW or name == "mistral"
            )  # whose server gives its aliases' windows


def test_prices_are_those_of_the_server_that_is_called(catalogue):
    own = facts(catalogue, "deepseek/deepseek-flash")
    assert facts(catalogue, "openai/deepseek-flash", OPENAI_BASE_URL="https://api.deepseek.com") == own
    at_home = facts(catalogue, "vllm/deepseek-ai/deepseek-flash")
    assert (at_home.window, at_home.rates) == (own.window, ())


def test_a_window_leaves_out_what_openai_keeps_for_the_reply(catalogue):
    assert facts(catalogue, "openai/gpt-5").window == 272_000


NAMES = """
    claude-3-5-sonnet-20241022 claude-sonnet-4-20250514 claude-sonnet-4-5 claude-sonnet-4-5-20250929 claude-sonnet-4-10
    claude-opus-4-1 gemini-2.5-flash gemini-3-flash-preview gemini-3.1-flash-lite qwen3:8b qwen3:32b llama3:latest
    llama3:70b
""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("short", "meant"),
    [
        ("sonnet", ["claude-sonnet-4-10"]),
        ("Sonnet-4.5", ["claude-sonnet-4-5"]),
        ("claude", ["claude-opus-4-1"]),
        ("flash", ["gemini-3-flash-preview"]),
        ("llama3", ["llama3:latest"]),
        ("qwen3", ["qwen3:32b", "qwen3:8b"]),
        ("sonn", []),
        ("-", []),
    ],
)
def test_a_short_name_means_the_newest_of_one_family(short, meant):
    assert matching(short, NAMES, default="claude-opus-4-1") == meant


def test_models_dev_fills_the_gaps_for_the_provider_that_it_describes(exported, home):
    def provider(name, output, **fields):
        return {
            "models": {name: {"limit": {"context": 50_000, "output": output}, "tool_call": True}},
            **fields,
        }

    database = {
        "google-vertex": provider("claude-sonnet-4-6@default", 1),
        "xai": provider("Grok-Next", 2),
        "other": provider("grok-next", 3, api="https://other.example/v1"),
    }
    models_dev.save(home, msgspec.json.encode(database))
    catalogue = ModelCatalogue(exported, ModelCapabilities(home))
    priced = facts(catalogue, "vertex/claude-sonnet-4-6")
    assert (priced.max_output_tokens, priced.tools) == (1, True) and priced.rates and priced.window > 50_000
    assert facts(catalogue, "xai/grok-next").window == 50_000
    assert facts(catalogue, "xai/grok-next").max_output_tokens == 2
    assert (
        facts(catalogue, "openai/grok-next", OPENAI_BASE_URL="https://other.example").max_output_tokens == 3
    )
    assert facts(catalogue, "groq/grok-next").max_output_tokens == 0
