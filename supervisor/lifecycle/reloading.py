"""A reload: read the config, the keys file and the token again. Running turns keep what they started with."""

import os

import structlog
from msgspec import structs

from hotbed.errors import HotbedError
from hotbed.settings.declared import TOKEN_VARIABLE, DaemonSettings
from hotbed.settings.home import Home
from hotbed.settings.keys import read_keys
from supervisor.api.tcp import TcpCheck, load_token
from supervisor.lifecycle.notify import Notifier
from supervisor.lifecycle.sockets import split_address
from supervisor.lifecycle.tls import Certificate
from supervisor.profiles.files import startup_settings
from supervisor.state import DaemonState

log = structlog.get_logger()
# These can change while the daemon runs. The others shaped something as the daemon started.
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
        daemon: DaemonState,
        tcp: TcpCheck | None,
        certificate: Certificate,
        notifier: Notifier,
    ) -> None:
        self._home, self._daemon = home, daemon
        self._tcp, self._certificate, self._notifier = tcp, certificate, notifier
        self._at_start = startup_settings(home)[0]  # as written, before any path was made absolute

    def load_keys(self) -> None:
        """Raises HotbedError or OSError, and then has changed nothing."""
        keys = read_keys(self._home)
        if self._tcp:
            self._certificate.load()
            self._tcp.token = keys[TOKEN_VARIABLE] = load_token(self._home, keys | dict(os.environ))
        self._daemon.profiles.use_keys(keys)

    def reload(self) -> list[str]:
        """Returns the changed settings that need a restart. Raises HotbedError, and then has changed nothing."""
        if self._daemon.queue.stopped:
            raise HotbedError("shutting_down", "The daemon is shutting down.")
        self._notifier.send("RELOADING=1")
        try:
            wanted = startup_settings(self._home)[0]
            if wanted.listen:
                split_address(wanted.listen)
            self.load_keys()
        except (HotbedError, OSError) as error:
            log.error("reload_refused", error=str(error))
            self._notifier.send("READY=1", "STATUS=Serving. The last reload was refused: see the log")
            raise HotbedError("bad_setting", f"Nothing was reloaded. {error}") from None
        live = {name: getattr(wanted, name) for name in _LIVE}
        self._apply(structs.replace(self._daemon.settings, **live))
        self._daemon.profiles.models.look_up_again()  # `hotbed models --update` may have saved new figures
        started = structs.asdict(self._at_start)
        needs_restart = [
            name for name in started if name not in live and getattr(wanted, name) != started[name]
        ]
        log.info("reloaded", needs_restart=needs_restart)
        self._notifier.send("READY=1", "STATUS=Serving")
        return needs_restart

    def _apply(self, settings: DaemonSettings) -> None:
        daemon = self._daemon
        daemon.settings = settings
        if self._tcp:
            self._tcp.use_settings(settings)
        daemon.profiles.use_settings(settings)
        daemon.pool.use_settings(settings)
        daemon.queue.use_settings(settings)  # last, since it starts turns
