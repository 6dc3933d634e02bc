"""Real MCP counterparts from npm and PyPI. `python -m tests.live.mcp_servers NAME` installs one."""

import subprocess
import sys

from scripts.bench.install import installed_node_command
from tests.live.servers import FOLDER

# Each one's package, its version, and the program in it.
_NPM = {
    "mcp-conformance": ("@modelcontextprotocol/conformance", "0.1.16", "conformance"),
    "mcp-everything": ("@modelcontextprotocol/server-everything", "2026.8.31", "mcp-server-everything"),
    "mcp-playwright": ("@playwright/mcp", "0.0.88", "playwright-mcp"),
}
_GIT = "mcp-server-git==2026.10.19"


def installed(name):
    """The command that runs it."""
    if name in _NPM:
        return installed_node_command(*_NPM[name])
    programs = FOLDER / name / "bin"
    if not (programs / "mcp-server-git").exists():
        subprocess.run([sys.executable, "-m", "venv", FOLDER / name], check=True)
        subprocess.run([programs / "pip", "install", "--quiet", _GIT], check=True)
    return [str(programs / "python"), "-m", "mcp_server_git"]


if __name__ == "__main__":
    installed(sys.argv[1])
