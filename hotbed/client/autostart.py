"""Starts a daemon in the background. Any number of clients may try at once: the home's lock picks one."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Mapping

from hotbed.errors import HotbedError
from hotbed.install.control import start_service
from hotbed.processes.programs import command
from hotbed.settings.home import EXIT_ALREADY_RUNNING, Home

START_LIMIT_S = 300.0  # the last daemon may still be draining, or this one rebuilding its index
_POLL_S, _TRY_AGAIN_S = 0.002, 0.25


def start_daemon(
    is_up: Callable[[], bool], home: Home | None = None, env: Mapping[str, str] | None = None
) -> None:
    if start_service(home or Home.from_environment(), is_up):
        return
    deadline, next_try = time.monotonic() + START_LIMIT_S, 0.0
    daemon: subprocess.Popen[bytes] | None = None
    with contextlib.ExitStack() as pipes:
        while not is_up():
            if time.monotonic() > deadline:
                raise HotbedError("daemon_not_started", "The daemon did not come up. See `hotbed logs`.")
            if daemon is None and time.monotonic() >= next_try:
                daemon = subprocess.Popen(
                    command("supervisor", "--auto"),
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,  # a file would need room on a disk that may be full
                    start_new_session=True,
                )
                assert daemon.stderr is not None
                complaints = pipes.enter_context(daemon.stderr)
            elif daemon is not None and (status := daemon.poll()) is not None:
                if status != EXIT_ALREADY_RUNNING:
                    said = complaints.read().decode(errors="replace").strip().removeprefix("hotbed: ")
                    kind = "bad_setting" if status == 2 else "daemon_not_started"
                    raise HotbedError(kind, said or "The daemon stopped as it started. See `hotbed logs`.")
                daemon, next_try = None, time.monotonic() + _TRY_AGAIN_S
            time.sleep(_POLL_S)
    if daemon is not None:
        daemon.returncode = 0  # it is meant to outlive this process, so Popen should not warn of it
