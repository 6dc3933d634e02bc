"""Hotbed as the client that the MCP conformance suite runs. It does what a user would, with the real commands.

The suite gives the server's URL as the last argument. The test has started a daemon.
"""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

from hotbed import Client
from tests.live.servers import free_port

HOTBED = [sys.executable, "-P", "-m", "hotbed"]
_browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def oauth_for(scenario, given):
    """What someone would copy from the server's documentation into the entry."""
    client = {"clientId": given.get("client_id"), "clientSecret": given.get("client_secret")}
    if scenario == "auth/basic-cimd":
        return {"clientMetadataUrl": "https://conformance-test.local/client-metadata.json"}
    if "private_key_pem" in given:
        client |= {"privateKey": given["private_key_pem"], "signingAlgorithm": given["signing_algorithm"]}
    if "client-credentials" in scenario:
        return client | {"grant": "client_credentials"}
    if "idp_id_token" in given:
        names = {"tokenUrl": "idp_token_endpoint", "idToken": "idp_id_token", "clientId": "idp_client_id"}
        return client | {"identityProvider": {ours: given[theirs] for ours, theirs in names.items()}}
    return None


def log_in():
    with subprocess.Popen(
        [*HOTBED, "mcp", "login", "--no-browser", "s"], stdout=subprocess.PIPE, text=True
    ) as login:
        for line in login.stdout:
            print(line, end="")
            if line.startswith("http://"):
                _browser.open(line.strip()).close()
    return login.returncode == 0


def needs_login():
    """Runs a turn, in which the test's model calls each tool. Questions get their defaults."""
    turn = Client().session(on_permission=lambda request: True).send("Call each tool.")
    said = [
        json.dumps(event.payload)
        for event in turn
        if event.event_type in ("tool_call", "mcp_server_unavailable")
    ]
    print("\n".join(said))
    return any("hotbed mcp login" in each for each in said)


def main(url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if (scenario := os.environ["MCP_CONFORMANCE_SCENARIO"]) == "auth/pre-registration":
        client = "--client-id", given["client_id"], "--client-secret", given["client_secret"]
        subprocess.run(
            [*HOTBED, "mcp", "add", "s", url, *client, "--callback-port", str(free_port())], check=True
        )
    elif oauth := oauth_for(scenario, given):
        entry = {"url": url, "oauth": oauth}
        Path(os.environ["HB_HOME"], "mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    else:
        subprocess.run([*HOTBED, "mcp", "add", "s", url], check=True)
    for _ in range(3):  # a person would give up about then
        if not needs_login():
            return 0
        if not log_in():
            break
    return 1


try:
    sys.exit(main(sys.argv[-1]))
finally:  # the suite's server waits for its connections to close
    subprocess.run([*HOTBED, "mcp", "remove", "s"])
