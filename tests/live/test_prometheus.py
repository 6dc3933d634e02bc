"""Debian's Prometheus scrapes a daemon over TLS, with a token that can do nothing else.

The package is unpacked into `.live/`. Run this file as a module to do only that.
"""

import json
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

import pytest
import trustme

from tests.live.servers import FOLDER, Server, free_port, running
from tests.support.daemon import eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]
PROGRAMS = FOLDER / "prometheus" / "usr" / "bin"


def install():
    if not (PROGRAMS / "prometheus").exists():
        FOLDER.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["apt-get", "download", "--quiet", "prometheus"], cwd=folder, check=True)
            (package,) = Path(folder).glob("*.deb")
            subprocess.run(["dpkg-deb", "--extract", package, FOLDER / "prometheus"], check=True)


def test_prometheus_scrapes_with_a_metrics_token_until_that_is_revoked(unstarted, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "daemon.pem")
    daemon = unstarted(HB_LISTEN="127.0.0.1:0", HB_TLS_CERT=tmp_path / "daemon.pem").start()
    (tmp_path / "token").write_text(daemon.cli("token", "create", "prometheus", "--scope", "metrics").stdout)
    daemon.turn(daemon.session())
    connection, metrics = daemon.open("GET", "/metrics", None, None)
    checked = subprocess.run(
        [PROGRAMS / "promtool", "check", "metrics"], input=metrics.read(), capture_output=True
    )
    connection.close()
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")

    job = {
        "job_name": "hotbed",
        "scrape_interval": "1s",
        "scheme": "https",
        "tls_config": {"ca_file": str(tmp_path / "ca.pem")},
        "authorization": {"credentials_file": str(tmp_path / "token")},
        "static_configs": [{"targets": [f"127.0.0.1:{daemon.logged('listening')['port']}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    port, log = free_port(), tmp_path / "prometheus.log"
    command = [
        PROGRAMS / "prometheus",
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with running(command, {}, Server(port, log), log, "/api/v1/status/runtimeinfo") as prometheus:

        def values(query):
            found = prometheus.call(f"/api/v1/query?query={urllib.parse.quote(query)}")["data"]["result"]
            return [each["value"][1] for each in found]

        eventually(lambda: values('sum(hotbed_turns_total{status="success"})') == ["1"])
        daemon.cli("token", "revoke", "prometheus")
        eventually(lambda: values("up") == ["0"])
        assert "401" in prometheus.call("/api/v1/targets")["data"]["activeTargets"][0]["lastError"]


if __name__ == "__main__":
    install()
