import json

import pytest

from hotbed.batch.fleet.ceiling import WorkerCeiling
from hotbed.batch.tasks import LINE_LIMIT, Task, read_tasks
from hotbed.batch.user_settings import UserSettings
from hotbed.errors import HotbedError
from hotbed.settings.agents import AgentDefinition
from hotbed.settings.home import Home

GOOD = {"id": "a", "repo": "r", "prompt": "Fix caf\u00e9\u2028now."}


def read(tmp_path, content):
    (path := tmp_path / "tasks.jsonl").write_bytes(content)
    return list(read_tasks(str(path)))


def test_a_bom_crlf_and_blank_lines_change_nothing(tmp_path):
    line = json.dumps(GOOD, ensure_ascii=False).encode()
    other = json.dumps(GOOD | {"id": 7, "ref": None}).encode()
    tasks = read(tmp_path, b"\xef\xbb\xbf" + line + b"\r\n \r\n\r\n" + other)
    assert tasks == [(1, Task(**GOOD)), (4, Task(**GOOD | {"id": "7"}))]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": "../b"}, "`id`"),
        ({"id": "b\n"}, "`id`"),
        ({"id": "A"}, "line 1 already has"),
        ({"repo": "--upload-pack=x"}, "`repo`"),
        ({"repo": "ext::sh -c x"}, "`repo`"),
        ({"repo": "helper://x"}, "`repo`"),
        ({"ref": "--output=x"}, "`ref`"),
        ({"ref": "main:other"}, "`ref`"),
        ({"prompt": " "}, "`prompt`"),
        ({"prompt": None}, "`prompt`"),
        ({"prompt": "x" * LINE_LIMIT}, "over"),
        ({"chek": "true"}, "`check`"),
        ({"output_schema": {"type": "nothing"}}, "`output_schema`"),
        ({"network_allow": ["https://x/"]}, "host"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, change, cause):
    lines = json.dumps(GOOD), json.dumps(GOOD | {"id": "b"} | change)
    with pytest.raises(HotbedError, match=f"line 2: .*{cause}"):
        read(tmp_path, "\n".join(lines).encode())


@pytest.mark.parametrize(
    ("own", "option", "expected"),
    [
        ({}, None, None),
        ({}, "full", "full"),
        ({"permission_mode": "full"}, None, "workspace"),
        ({"agent": AgentDefinition(permission_mode="full")}, None, "workspace"),
        ({"permission_mode": "workspace"}, "read-only", "read-only"),
        ({"permission_mode": "read-only"}, "full", "read-only"),
    ],
)
def test_a_task_can_only_narrow_the_mode(tmp_path, monkeypatch, own, option, expected):
    monkeypatch.delenv("HB_PERMISSION_MODE", raising=False)
    user = UserSettings(Home(str(tmp_path), str(tmp_path)))
    assert user.complete(Task(**GOOD | own), None, option).permission_mode == expected


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        ((), ()),
        (("a.test", "other.test"), ("a.test",)),
        (("x.b.test", "*.y.b.test:443", "x.b.test:80"), ("x.b.test:443", "*.y.b.test:443")),
        (("*",), ("a.test", "*.b.test:443")),
        (("[::1]:81",), ("localhost:81",)),
    ],
)
def test_a_workers_ceiling_has_only_the_hosts_that_the_task_names_too(named, expected):
    worker = WorkerCeiling("workspace", ("a.test", "*.b.test:443", "localhost"), (), ())
    assert worker.hold(Task(**GOOD, network_allow=named))[1].hosts == expected
