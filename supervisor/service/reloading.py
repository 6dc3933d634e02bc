"""SIGHUP: read the config, the keys file and the token again. Running turns keep what they started with."""

import os

import structlog
from msgspec import structs

from hotbed.errors import HotbedError
from hotbed.settings.declared import DaemonSettings
from hotbed.settings.home import Home
from hotbed.settings.keys import TOKEN, read_keys
from supervisor.api.tcp import TcpCheck, load_token
from supervisor.profiles import Profiles, startup_settings
from supervisor.service.notify import Notifier

log = structlog.get_logger()
# These are looked up each time they are used. The others shaped something as the daemon started.
_LIVE = (
    "queue_worker_concurrency",
    "queue_max",
    "harness_in_process_grace_ms",
    "standby_max",
    "standby_ttl_ms",
    "allowed_hosts",
)


class Reloader:
    def __init__(
        self,
        home: Home,
        settings: DaemonSettings,
        profiles: Profiles,
        tcp: TcpCheck | None,
        notifier: Notifier,
    ) -> None:
        self._home, self._settings, self._profiles = home, settings, profiles
        self._tcp, self._notifier = tcp, notifier
        self._at_start = startup_settings(home)[0]  # as written, before any path was made absolute

    def load_keys(self) -> None:
        """Raises HotbedError or OSError, and then has changed nothing."""
        keys = read_keys(self._home)
        if self._tcp:
            self._tcp.token = keys[TOKEN] = load_token(self._home, keys | dict(os.environ))
        self._profiles.use_keys(keys)

    def reload(self) -> None:
        self._notifier.send("RELOADING=1")
        try:
            wanted = startup_settings(self._home)[0]
            self.load_keys()
        except (HotbedError, OSError) as error:
            log.error("reload_refused", error=str(error))
            self._notifier.send("READY=1", "STATUS=Serving. The last reload was refused: see the log")
            return
        for name in _LIVE:  # in place, since every part of the daemon holds this one object
            structs.force_setattr(self._settings, name, getattr(wanted, name))
        changed = [
            name for name, old in structs.asdict(self._at_start).items() if getattr(wanted, name) != old
        ]
        log.info("reloaded", needs_restart=[name for name in changed if name not in _LIVE])
        self._notifier.send("READY=1", "STATUS=Serving")
