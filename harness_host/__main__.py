"""The harness host as a fresh interpreter: `BUILD LIFELINE_FD STANDBY`."""

import sys

from harness_host import child
from hotbed.processes.lifetime import require_build

build, lifeline, standby = sys.argv[1:]
require_build(build)
child.run(int(lifeline), standby=standby == "1")
