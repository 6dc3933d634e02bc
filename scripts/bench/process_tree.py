"""The memory and CPU time of a process with all its descendants."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

MEMORY = "PSS" if sys.platform == "linux" else "RSS"  # macOS has no proportional figure
_QUIET_S = 0.25
_SAMPLE_EVERY_S = 0.01


def members(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def cpu_ms(pid: int) -> float:
    """User and system time, with that of children that have exited and were reaped."""
    return _total(pid, lambda process: sum(process.cpu_times()[:4])) * 1000


def wait_until_idle(pid: int) -> None:
    before = -1.0
    while (now := cpu_ms(pid)) != before:
        before = now
        time.sleep(_QUIET_S)


def memory_mib(pid: int) -> float:
    return _total(pid, _memory) / 2**20


def idle_memory_mib(pid: int) -> float:
    wait_until_idle(pid)
    return memory_mib(pid) + _shared_with_the_benchmark(pid) / 2**20


def peak_memory_mib(pid: int, work: Callable[[], object]) -> float:
    peak = memory_mib(pid)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not running.done():
            peak = max(peak, memory_mib(pid))
            time.sleep(_SAMPLE_EVERY_S)
    running.result()
    return peak


def _total(pid: int, amount: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in members(pid):
        with suppress(psutil.NoSuchProcess):
            total += amount(process)
    return total


def _memory(process: psutil.Process) -> float:
    if sys.platform == "linux":
        return process.memory_full_info().pss
    return process.memory_info().rss


def _shared_with_the_benchmark(pid: int) -> float:
    """PSS splits a library's pages among all who map it, so a benchmark in Python would flatter Hotbed."""
    if sys.platform != "linux":
        return 0
    tree = members(pid)
    files = {mapped.path for process in tree for mapped in process.memory_maps() if mapped.path[:1] == "/"}
    return sum(
        mapped.pss - mapped.private_clean - mapped.private_dirty
        for process in set(members(os.getpid())) - set(tree)
        for mapped in process.memory_maps()
        if mapped.path in files
    )
