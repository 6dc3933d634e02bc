"""Addresses as people paste them."""

import pytest

from hotbed.errors import HotbedError
from hotbed.settings.declared import TurnSettings
from hotbed.settings.providers import BUILT_IN, endpoint_for
from tests.support.daemon import KEY, running_daemon
from tests.support.fixtures import for_the_module


def base_url(provider, pasted):
    known = BUILT_IN[provider]
    env = {known.base_url_env: pasted, known.api_key_env: KEY}
    return endpoint_for(f"{provider}/m", env, {}, TurnSettings()).base_url


@pytest.mark.parametrize(
    ("provider", "pasted", "expected"),
    [
        ("openai", "https://h.test/v1/chat/completions", "https://h.test/v1"),
        ("openai", ' "https://h.test/v1/chat/completions/"\r', "https://h.test/v1"),
        ("openai", "<https://h.test//v1//>", "https://h.test/v1"),
        ("openai", "\ufeff“https://h.test/v1/models#top”", "https://h.test/v1"),
        ("openai", "https://h.test/d/chat/completions?api-version=1/", "https://h.test/d?api-version=1/"),
        ("openai", "https://h.test/models/chat/completions", "https://h.test/models"),
        ("openai", "https://h.test/models", "https://h.test/models"),
        ("openai", "https://h.test/v1/v1", "https://h.test/v1"),
        ("openai", "localhost:8080/v1", "http://localhost:8080/v1"),
        ("openai", "192.168.1.4:8080/v1", "http://192.168.1.4:8080/v1"),
        ("openai", "h.example.com/v1", "https://h.example.com/v1"),
        ("openai", "https://api.openai.com", "https://api.openai.com/v1"),
        ("openai", "http://localhost:11434/api/chat", "http://localhost:11434/v1"),
        ("openrouter", "https://openrouter.ai/api/", "https://openrouter.ai/api/v1"),
        ("openai-responses", "https://h.test/v1/responses", "https://h.test/v1"),
        ("openai-responses", "https://h.test/v1/chat/completions", "https://h.test/v1"),
        ("anthropic", "https://h.test/v1/messages?beta=true", "https://h.test?beta=true"),
        ("anthropic", "'https://h.test/anthropic/v1/'", "https://h.test/anthropic"),
        ("anthropic", "https://h.test/v1/team/anthropic", "https://h.test/v1/team/anthropic"),
        ("ollama", "0.0.0.0", "http://127.0.0.1:11434/v1"),
        ("ollama", ":8000", "http://127.0.0.1:8000/v1"),
        ("ollama", "[::]:8000", "http://[::1]:8000/v1"),
        ("ollama", "::1", "http://[::1]:11434/v1"),
        ("ollama", "box.example.com/", "http://box.example.com:11434/v1"),
        ("ollama", '"box:8000/api"', "http://box:8000/v1"),
        ("ollama", "https://h.test/llm/api/generate?t=1", "https://h.test/llm/v1?t=1"),
        ("ollama", "http://box:11434/v1/chat/completions", "http://box:11434/v1"),
    ],
)
def test_a_pasted_address_becomes_the_apis_base(provider, pasted, expected):
    assert base_url(provider, pasted) == expected


@pytest.mark.parametrize("pasted", ["not a url", "ftp://h.test", "http://[", "h.test:port", "/v1", "word"])
def test_what_is_no_address_is_refused_by_its_variables_name(pasted):
    with pytest.raises(HotbedError, match="OPENAI_BASE_URL"):
        base_url("openai", pasted)


shared = for_the_module(running_daemon)


@pytest.mark.parametrize("ending", ["", "/v1/", "/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic", "ollama"])
def test_a_turn_reaches_the_server_however_its_address_ends(shared, provider, ending):
    env = {"HB_MODEL": f"{provider}/m", BUILT_IN[provider].base_url_env: shared.model.url + ending}
    assert shared.turn(shared.session(env=env), env=env).outcome == "success"
