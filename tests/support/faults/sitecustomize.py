"""Injects faults into Hotbed's processes, which have this folder on PYTHONPATH.

A prompt `FAULT at MOMENT` brings that fault about in its own turn, at `start` or just after an event of that
type. A file in the folder $FAULTS switches on a fault that comes before any prompt.
"""

import os
import signal
import sys
import time

PROGRAM = sys.orig_argv[3] if sys.orig_argv[1:3] == ["-P", "-m"] else ""


def switched_on(name):
    return os.path.exists(os.path.join(os.environ["FAULTS"], name))


def hang(_):
    import ctypes

    ctypes.PyDLL(None).sleep(60)  # holds the GIL, so no thread and no signal handler runs


def segfault(_):
    import ctypes
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def throw(_):
    raise RuntimeError("injected error")


def forged_failure():
    from hotbed.protocol.events import RunFailed
    from hotbed.protocol.frames import TurnFailed

    return TurnFailed(RunFailed("forged", "forged"))


def noise(_):
    import ctypes

    import msgspec

    line = msgspec.json.encode(forged_failure())
    print("stray print", line.decode(), sep="\n", flush=True)
    raw = b"stray write\n" + line + b"\nhalf a line"
    ctypes.CDLL(None).write(1, raw, len(raw))


def chatter(channel):
    """Signs of life that are not progress."""
    import asyncio

    from hotbed.protocol.frames import Ready

    channel.send(Ready())
    asyncio.get_running_loop().call_later(0.02, chatter, channel)


FAULTS = {
    "hang": hang,
    "segfault": segfault,
    "oom": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda _: os._exit(0),
    "exit_on_usr1": lambda _: signal.signal(signal.SIGUSR1, lambda *_: os._exit(0)),
    "throw": throw,
    "noise": noise,
    "chatter": chatter,
    "linger": lambda _: time.sleep(60),
    "second_ending": lambda channel: channel.send(forged_failure()),
}


planned = {}  # by moment and channel, since a warm-up that is cut short may still send to a channel of its own


def reach(moment, channel):
    if fault := planned.pop((moment, channel), None):
        channel.flush()
        fault(channel)


def turn_received(content, channel):
    name, _, moment = (content[0].text if content else "").partition(" at ")
    planned[moment, channel] = FAULTS.get(name)
    reach("start", channel)


def frame_sent(frame, channel):
    from hotbed.protocol.frames import EventFrame, TurnCompleted, TurnFailed

    if isinstance(frame, EventFrame):
        reach(frame.event_type, channel)
    elif isinstance(frame, TurnCompleted | TurnFailed):
        reach(frame.outcome.event_type, channel)


def priming():
    import asyncio

    if switched_on("endless_priming"):
        raise asyncio.CancelledError  # so it never reports that it is ready


def tool_running(name):
    if switched_on("crashing_tools"):
        throw(name)


def killed_if(switch):
    if switched_on(switch):
        os.kill(os.getpid(), signal.SIGKILL)


class FailedImport:
    def find_spec(self, name, path, target=None):
        if name == "harness_host.child" and switched_on("failed_import"):
            raise ImportError("injected import failure")


if PROGRAM.startswith(("runner", "harness_host")):
    import hotbed.failpoints

    if switched_on("failed_start"):
        with open(os.path.join(os.environ["FAULTS"], "starts"), "a") as starts:
            print(PROGRAM, time.monotonic(), file=starts)
        os._exit(1)
    if switched_on("other_build"):
        hotbed.__version__ = "0.0.0.other"
    if PROGRAM == "harness_host" and switched_on("banner"):
        os.write(1, b"a banner\nand half a line")
    if PROGRAM.startswith("runner"):
        sys.meta_path.insert(0, FailedImport())
    hotbed.failpoints.armed |= {
        "harness.turn_received": turn_received,
        "harness.frame_sent": frame_sent,
        "harness.compaction": lambda channel: reach("compaction", channel),
        "harness.priming": priming,
        "harness.tool_running": tool_running,
    }

if PROGRAM in ("hotbed", "supervisor"):
    import hotbed.failpoints

    hotbed.failpoints.armed |= {
        "store.migration": lambda number: killed_if(f"killed_in_migration_{number}"),
        "store.fork_rewritten": lambda: killed_if("killed_after_fork_rewrite"),
        "schedules.run_submitted": lambda: killed_if("killed_at_run_submitted"),
        "checkpoints.rewind_planned": lambda: killed_if("killed_at_rewind_planned"),
        "checkpoints.draft_written": lambda _: killed_if("killed_at_draft_written"),
        "checkpoints.file_restored": lambda _: killed_if("killed_at_file_restored"),
    }

if PROGRAM and switched_on("upgraded"):
    import hotbed

    hotbed.__version__ = "0.0.0.upgraded"
