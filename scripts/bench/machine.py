"""The hardware and versions that the figures belong to."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil

import hotbed
from scripts.bench.install import (
    CHECKOUT,
    CODEX_VERSION,
    OPENCODE_VERSION,
    PI_VERSION,
    installed_pi,
    node_version,
)


def describe() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    node = ".".join(map(str, node_version(installed_pi().node)))
    return (
        f"{_processor()}, {os.cpu_count()} cores, {memory_gib:.0f} GiB, {platform.platform()}, "
        f"load average {os.getloadavg()[0]:.2f} at the start\n"
        f"Hotbed {hotbed.__version__} ({_commit()}) on Python {platform.python_version()}; "
        f"pi {PI_VERSION} on Node {node}; codex {CODEX_VERSION}; opencode {OPENCODE_VERSION}"
    )


def _processor() -> str:
    if sys.platform == "darwin":
        return subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def _commit() -> str:
    command = "git describe --always --dirty"
    described = subprocess.run(command, shell=True, cwd=CHECKOUT, capture_output=True, text=True)
    return described.stdout.strip() or "no commit"
