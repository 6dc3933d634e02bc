"""The supervisor starts this with a build id and three descriptors: control, listener and lifeline."""

import os
import socket
import sys
import traceback

from hotbed.processes.lifetime import Lifetime, require_build


def main() -> None:
    require_build(sys.argv[1])
    control, listener, lifeline = map(int, sys.argv[2:])
    lifetime = Lifetime(lifeline, ends_descendants=True)
    os.environ["OTEL_SDK_DISABLED"] = "true"  # the MCP SDK's spans go nowhere, whatever is installed
    os.environ["OTEL_PROPAGATORS"] = "none"
    try:
        from hotbed.processes.threads import new_event_loop
        from sidecar_mcp.sidecar import serve

        new_event_loop().run_until_complete(
            serve(socket.socket(fileno=control), socket.socket(fileno=listener))
        )
    except BaseException:
        traceback.print_exc()
        lifetime.exit(1)
    lifetime.exit(0)


main()
