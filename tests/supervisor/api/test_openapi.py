import inspect
import re
import socket
from unittest.mock import Mock

import hypothesis
import pytest
import requests
import schemathesis
import urllib3
from schemathesis.specs.openapi import checks

from hotbed.processes.unix_socket import at_short_path
from hotbed.scripted import ScriptedModel
from hotbed.settings.providers import BUILT_IN
from supervisor.api.app import build_app
from tests.support.daemon import Daemon, clean_env

ORIGIN = "http://hotbed.invalid"
EXAMPLES = 5
ENDS_THE_DAEMON = ("/v1/shutdown", "/v1/restart")
# A well-formed request may still name a folder, a model or a setting that does not exist, so
# `positive_data_acceptance` does not hold.
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
    checks.negative_data_rejection,
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    (folder / "workspace").mkdir()
    with ScriptedModel() as model:
        # Whichever provider a generated request names, it reaches the scripted model.
        urls = {provider.base_url_env: f"{model.url}/v1" for provider in BUILT_IN.values()}
        running = Daemon(urls | clean_env(folder, model), folder / "workspace").start()
        yield running
        running.close()


@pytest.fixture(scope="module")
def document(daemon):
    return daemon.call("GET", "/openapi.json")


def served_routes():
    parts = {name: Mock() for name in inspect.signature(build_app).parameters}
    routes = build_app(**parts).router.routes()
    return {
        (r.resource.canonical, r.method.lower()): r.handler.__self__.handler
        for r in routes
        if r.method != "HEAD"
    }


def test_the_schema_has_every_route_and_no_other(document):
    described = {(path, method): op for path, ops in document["paths"].items() for method, op in ops.items()}
    assert described.keys() == served_routes().keys()
    assert len({operation["operationId"] for operation in described.values()}) == len(described)


def test_each_route_is_described_by_the_types_that_its_handler_reads(document):
    for (path, method), handler in served_routes().items():
        operation = document["paths"][path][method]
        read = dict(re.findall(r"read_(body|query)\(request, ([\w.]+)\)", inspect.getsource(handler)))
        types = {part: eval(name, handler.__globals__) for part, name in read.items()}
        body = operation.get("requestBody", {}).get("content", {}).get("application/json")
        named = body and body["schema"]["$ref"].rpartition("/")[2]
        assert named == getattr(types.get("body"), "__name__", None), (method, path)
        query = tuple(p["name"] for p in operation["parameters"] if p["in"] == "query")
        assert query == getattr(types.get("query"), "__struct_fields__", ()), (method, path)


def test_the_schema_is_valid_openapi(document):
    schemathesis.openapi.from_dict(document).validate()
    schemas = document["components"]["schemas"]
    assert schemas["NewTurn"]["required"] == ["text"]
    assert schemas["NewTurn"]["additionalProperties"] is False


def over_socket(path):
    class Connection(urllib3.connection.HTTPConnection):
        def _new_conn(self):
            unix = socket.socket(socket.AF_UNIX)
            at_short_path(path, unix.connect)
            return unix

    class Pool(urllib3.HTTPConnectionPool):
        ConnectionCls = Connection

    adapter = requests.adapters.HTTPAdapter()
    adapter.poolmanager.pool_classes_by_scheme = {"http": Pool}
    client = requests.Session()
    client.trust_env = False
    client.adapters.clear()
    client.mount("http://", adapter)
    return client


def keep_at_home(case, daemon, session):
    """Point a generated request at a real session, and at no folder or server but the test's own."""
    endless = case.path.endswith("{session_id}/events")
    if case.path == "/v1/events":  # endless too, unless its position has expired
        case.headers = {"Last-Event-ID": "1"}
    if (
        re.fullmatch(r"\w{1,64}", str((case.path_parameters or {}).get("session_id", "")), re.ASCII)
        and not endless
    ):
        case.path_parameters["session_id"] = session
    if isinstance(case.body, dict):
        if isinstance(case.body.get("workspace"), str):
            case.body["workspace"] = str(daemon.workspace)
        if isinstance(servers := case.body.get("mcp_servers"), dict):
            servers |= {name: {} for name, entry in servers.items() if isinstance(entry, dict)}
        if isinstance(case.body.get("url"), str):
            case.body["url"] = daemon.env["OPENAI_BASE_URL"]
        if isinstance(case.body.get("env"), dict):
            for name in [name for name in case.body["env"] if re.search("URL|HOST|PROXY", name, re.I)]:
                del case.body["env"][name]


def test_generated_requests_get_answers_that_fit_the_schema(daemon, document):
    schema = schemathesis.openapi.from_dict(document)
    client, statuses = over_socket(str(daemon.home / "hotbed.sock")), set()

    def fuzz(operation, mode):
        session = daemon.session()

        @hypothesis.seed(7)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        def send(case):
            keep_at_home(case, daemon, session)
            response = case.call(base_url=ORIGIN, session=client)
            statuses.add(response.status_code)
            case.validate_response(response, checks=CHECKS)

        send()

    for path, methods in document["paths"].items():
        for method, described in methods.items() if path not in ENDS_THE_DAEMON else ():
            fuzz(schema[path][method], schemathesis.GenerationMode.POSITIVE)
            if "requestBody" in described or any(p["in"] == "query" for p in described["parameters"]):
                fuzz(schema[path][method], schemathesis.GenerationMode.NEGATIVE)
    assert {200, 201, 202, 400, 404} <= statuses
    assert not [line for line in daemon.stderr if '"level": "error"' in line.replace('":"', '": "')]
