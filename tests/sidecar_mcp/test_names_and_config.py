import json
import random
import re

import pytest

from harness_host.outside.aliases import alias
from hotbed.settings.declared import TurnSettings
from supervisor.outside.config import configure


def configured(content, **env):
    content = content if isinstance(content, bytes) else json.dumps({"mcpServers": {"s": content}}).encode()
    return configure({"mcp.json": content}, "/project", env, TurnSettings())


def test_aliases_are_valid_and_never_collide():
    rng = random.Random(5)
    word = lambda: "".join(rng.choices("a_.é", k=rng.choice([1, 2, 3, 4, 70])))  # noqa: E731
    pairs = {(word(), word()) for _ in range(5000)}
    aliases = {alias(*pair) for pair in pairs}
    assert len(aliases) == len(pairs) and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in aliases)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"mcpServers": {', "not valid JSON"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"s": {"command": "x"}}', "mcpServers"),
        ({"url": "ftp://x"}, "http://"),
        ({"type": "ws", "url": "http://x"}, "'ws'"),
        ({"command": "x", "args": "y"}, "args"),
        ({"command": "${input:x}"}, "VS Code"),
        ({"url": "http://x", "headers": {"A": "b\r\nC: d"}}, "header 'A'"),
    ],
)
def test_bad_config_names_its_cause(content, cause):
    found = configured(content)
    assert not found.sources and cause in found.warnings()[0]


def test_secrets_are_told_from_ordinary_values():
    env = {"ROOT": "${DIR}", "KEY_FILE": "/a/key", "API_KEY": "one", "DB": "postgres://me:two@db/x"}
    entry = {"command": "x", "args": ["--token", "three", "--api-key=four", "${GH_PAT}", "plain"], "env": env}
    assert configured(entry, DIR="src", GH_PAT="five").secrets() == {"one", "two", "three", "four", "five"}


def test_a_url_implies_its_transport_and_keeps_its_slashes():
    for url, transport in (("http://x/mcp", "http"), ("https://x/sse?a=/*,]", "sse")):
        address = configured({"url": url}).sources[0].address
        assert (address.url, address.transport) == (url, transport)
