"""`hotbed serve`. With `--auto`, a daemon that a client started, which has no terminal to write to."""

import fcntl
import math
import os
import resource
import sys
from typing import NoReturn

from hotbed.errors import HotbedError
from hotbed.processes.collector import long_lived
from hotbed.processes.programs import command
from hotbed.settings.home import EXIT_ALREADY_RUNNING, Home
from supervisor.lifecycle.inheritance import Descriptors, Role, inherited, replace_process
from supervisor.telemetry.logs import is_journal, with_priority


def _lock(home: Home) -> int:
    """Before the slow imports, so that the losers of a race to start leave at once."""
    if held := inherited()[Role.LOCK]:
        return held[0]
    os.makedirs(home.state, 0o700, exist_ok=True)
    os.chmod(home.state, 0o700)
    descriptor = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        _fail(f"A daemon is already running for {home.state}. `hotbed stop` ends it.", EXIT_ALREADY_RUNNING)
    return descriptor


def _allow_many_files() -> None:
    """Each turn holds a few descriptors, and macOS starts a process with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 10_240)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _serve(home: Home, auto_started: bool) -> Descriptors | None:
    with long_lived():
        import structlog
        from msgspec.structs import replace

        from hotbed.processes.threads import new_event_loop
        from supervisor.lifecycle.startup import Startup
        from supervisor.profiles.files import startup_settings
        from supervisor.telemetry import logs

    settings, usual = startup_settings(home, auto_started=auto_started)
    if settings.status_file:
        settings = replace(settings, status_file=os.path.abspath(os.path.expanduser(settings.status_file)))
    os.chdir("/")  # so that it pins no folder, and no child finds modules in one
    stderr = os.dup(sys.stderr.fileno())

    async def run() -> Descriptors | None:
        if auto_started:  # its stderr goes to the client, and is only for explaining a failure to start
            os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
        if "--quiet" in sys.argv:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        logs.configure(home.log)
        startup = Startup(home, settings, usual, auto_started=auto_started)
        with long_lived():
            from supervisor.daemon import Daemon

        daemon = Daemon(home, settings, usual, startup)
        try:
            return await daemon.run(_signal_grace_s())
        except Exception:
            structlog.get_logger().exception("daemon_failed")
            raise

    try:
        return new_event_loop().run_until_complete(run())
    finally:
        logs.close()
        os.dup2(stderr, sys.stderr.fileno())


def _signal_grace_s() -> float:
    if "--launchd" not in sys.argv:
        return math.inf
    from hotbed.install.base import AFTER_GRACE_S

    return int(sys.argv[sys.argv.index("--launchd") + 1]) - AFTER_GRACE_S


def _fail(message: str, code: int) -> NoReturn:
    """For a failure that starting again at once would only repeat."""
    text = f"hotbed: {message}"
    print(with_priority(text, "error") if is_journal(sys.stderr) else text, file=sys.stderr)
    if code != EXIT_ALREADY_RUNNING:
        from supervisor.lifecycle.sockets import refuse_waiting

        refuse_waiting(HotbedError("bad_setting" if code == 2 else "daemon_not_started", message))
    sys.exit(0 if "--launchd" in sys.argv else code)  # launchd restarts after any other code


def main() -> None:
    home, env = Home.from_environment(), dict(os.environ)
    try:
        lock = _lock(home)
        _allow_many_files()
        if (inheritance := _serve(home, auto_started="--auto" in sys.argv)) is not None:
            if "HB_HOME" in env:  # it may have been relative to the folder that the daemon has left
                env["HB_HOME"] = env["HB_HOME"].strip() and home.state
            argv = command("supervisor", *sys.argv[1:])
            replace_process(argv, env, inheritance | {Role.LOCK: [lock]})
    except HotbedError as error:
        _fail(error.message, 2 if error.type == "bad_setting" else 1)
    except OSError as error:
        _fail(f"Cannot run in {home.state}: {error}", 1)
    os._exit(0)  # without waiting for a thread that is stuck on a full pipe or a dead disk


main()
