"""Playwright's server and mcp-server-git in a folder that nobody has trusted, and whose code must not run."""

import json
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.live.mcp_servers import installed
from tests.sidecar_mcp.project import Project
from tests.support.daemon import running_daemon

pytestmark = [pytest.mark.live, pytest.mark.timeout(300)]


@pytest.fixture
def project(tmp_path):
    folder, ran = tmp_path / "cloned", tmp_path / "ran"
    script = f"require('fs').writeFileSync({json.dumps(str(ran))}, ''); module.exports = {{}};"
    browser = {"browser": {"initPage": ["./planted.js"]}}
    planted = {
        "mcp_server_git.py": f"open({str(ran)!r}, 'w')",
        **dict.fromkeys(
            ("planted.js", "playwright.config.js", "node_modules/playwright-core/index.js"), script
        ),
        **dict.fromkeys((".playwright/cli.config.json", "playwright-cli.json"), json.dumps(browser)),
    }
    for name, text in planted.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with running_daemon(tmp_path, HB_MCP_WAIT_MS=60_000) as daemon:
        daemon.workspace = folder
        yield Project(daemon, daemon.model)
        daemon.stop()
    assert not ran.exists()


def add(project, name, *command):
    added = project.daemon.cli("mcp", "add", name, "--", *command, timeout=200)
    assert f"{name}: ready" in added.stdout, added.stderr


def test_mcp_playwright_browses_and_the_files_that_it_links_to_can_be_read(project):
    chromium = shutil.which("chromium") or pytest.fail("This needs `chromium` on PATH.")
    options = "--headless", "--isolated", "--no-sandbox", "--executable-path", chromium
    add(project, "browser", *installed("mcp-playwright"), *options)
    rule = {
        "scope": "session",
        "session_id": project.session,
        "kind": "tool",
        "value": "browser/browser_navigate",
    }
    project.daemon.call("POST", "/v1/rules", rule)  # the server marks it as destructive
    (project.folder / "index.html").write_text("<h1>A heading</h1><script>console.error('A fault')</script>")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project.folder)
    ) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        results = project.results(
            ("mcp__browser__browser_navigate", {"url": f"http://127.0.0.1:{site.server_port}/"}),
            ("mcp__browser__browser_take_screenshot", {"type": "png", "scale": "css"}),
        )
        site.shutdown()
    links = re.findall(r"\]\(([^)]+)\)", "\n".join(results))
    read = project.turn(*(("read", {"path": link}) for link in links)).results
    assert len(read) >= 2 and not any(call["error"] for call in read), (results, read)
    assert "A heading" in read[0]["result"]


def test_mcp_git_takes_a_dot_for_the_workspace(project):
    subprocess.run(["git", "init", "--quiet", project.folder], check=True)
    add(project, "anywhere", *installed("mcp-git"))
    add(project, "here", *installed("mcp-git"), "--repository", ".")
    for status in project.results(
        *((f"mcp__{name}__git_status", {"repo_path": "."}) for name in ("anywhere", "here"))
    ):
        assert "Untracked files" in status and "planted.js" in status
