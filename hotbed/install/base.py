"""What systemd and launchd have in common."""

import hashlib
import os
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass

from hotbed.errors import HotbedError
from hotbed.processes.search_path import safe_path
from hotbed.settings.home import Home

AFTER_GRACE_S = 15  # to store interrupted turns and end the children


@dataclass(frozen=True)
class DaemonCommand:
    """How the daemon is to be started. It holds no secret."""

    argv: list[str]
    env: dict[str, str]
    stop_timeout_s: int


class Service(ABC):
    name: str
    path: str  # of the service unit or the plist
    log_advice: str  # where a failure to start is explained
    waits_for_drain = True  # for the whole grace period, when it stops the daemon

    def __init__(self, home: Home) -> None:
        self.home = home

    def environment(self) -> dict[str, str]:
        """The variables in the installed file, if there is one."""
        try:
            with open(self.path, "rb") as file:
                return self._variables_in(file.read())
        except FileNotFoundError:
            return {}
        except ValueError as error:
            advice = "Mend it, or run `hotbed service uninstall` to start afresh."
            raise HotbedError(
                "service_failed", f"Cannot read the settings in {self.path}: {error}. {advice}"
            ) from None

    @abstractmethod
    def _variables_in(self, content: bytes) -> dict[str, str]:
        """Raises ValueError."""

    @abstractmethod
    def files(self, launch: DaemonCommand) -> dict[str, str]:
        """The text of each file, by its path."""

    @abstractmethod
    def install(self, launch: DaemonCommand) -> None:
        """Have it start at login or boot. Leaves nothing behind if the manager cannot be reached."""

    @abstractmethod
    def uninstall(self) -> None: ...

    @abstractmethod
    def start(self) -> None:
        """Does nothing to a daemon that runs."""

    @abstractmethod
    def stop(self) -> None:
        """Returns once the daemon has drained and gone."""

    @abstractmethod
    def restart(self) -> None: ...

    @abstractmethod
    def state(self) -> str:
        """`running`, `stopped`, or the manager's word for something between."""


def service_name(home: Home, *, shared: bool = False) -> str:
    """Each home has a service of its own. Only a user's usual one gets the plain name."""
    usual = ("~/.local/share/hotbed", "~/Library/Application Support/hotbed")
    state = os.path.realpath(home.state)
    if not shared and state in (os.path.realpath(os.path.expanduser(folder)) for folder in usual):
        return "hotbed"
    return f"hotbed-{hashlib.sha256(os.fsencode(state)).hexdigest()[:8]}"


def write_public(path: str, text: str) -> None:
    """Whole or not at all, since it may be the only copy of the service's settings."""
    from hotbed.settings.user_files import write_edited

    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_edited(path, text, 0o644)


def call(*argv: str, check: bool = True, given: str = "") -> subprocess.CompletedProcess[str]:
    env = os.environ | {"PATH": safe_path(os.environ)}
    try:
        done = subprocess.run(
            argv, env=env, input=given, capture_output=True, encoding="utf-8", errors="replace"
        )
    except FileNotFoundError:
        raise HotbedError("service_failed", f"{argv[0]} is not installed, or not on PATH.") from None
    if check and done.returncode:
        said = (done.stderr or done.stdout).strip().rstrip(".") or f"exit code {done.returncode}"
        raise HotbedError("service_failed", f"`{' '.join(argv)}` failed: {said}.")
    return done
