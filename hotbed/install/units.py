"""The text of the systemd units."""

import os
import re
import shlex

from hotbed.install.base import DaemonCommand

_SERVICE = """\
# Written by `hotbed service install`, which keeps only its variables. `systemctl edit` makes changes that last.
[Unit]
Description=Hotbed agent daemon
# A daemon that cannot start is given up on, however long each try takes.
StartLimitIntervalSec=120
StartLimitBurst=10
{needs}
[Service]
Type=notify
ExecStart={start}
ExecReload={reload}
{settings}
SyslogIdentifier=hotbed
Restart=on-failure
RestartSec=1
# A bad setting, which no restart cures.
RestartPreventExitStatus=2
TimeoutStartSec=300
WatchdogSec=60
# A core dump would hold keys.
WatchdogSignal=SIGKILL
# SIGTERM goes to the supervisor alone, which lets turns and compactions finish.
KillMode=mixed
TimeoutStopSec={stop_timeout_s}
# During a restart, systemd holds the daemon's sockets and what its callers brought.
FileDescriptorStoreMax=4096
# A runner or a tool that runs out of memory costs one turn, not the daemon.
OOMPolicy=continue

[Install]
WantedBy={target}
"""

_SOCKET = """\
# Written by `hotbed service install`. While the daemon restarts, clients wait here.
[Unit]
Description=Hotbed agent daemon's socket

[Socket]
ListenStream={path}
SocketMode=0600
DirectoryMode=0700
RemoveOnStop=yes
{owner}
[Install]
WantedBy=sockets.target
"""


def service_unit(launch: DaemonCommand, socket_name: str, user: str) -> str:
    """`user` is for a system unit, and `socket_name` may be empty."""
    needs = [f"Requires={socket_name}", f"After={socket_name}"] if socket_name else []
    needs += ["After=network.target"] if user else []
    settings = [f"User={user}"] if user else []
    settings += [f"Environment={_quoted(f'{name}={value}')}" for name, value in launch.env.items()]
    return _SERVICE.format(
        needs="".join(line + "\n" for line in needs),
        start=_command_line(launch.argv),
        reload=_command_line([*launch.argv[:-1], "reload"]),
        settings="\n".join(settings),
        stop_timeout_s=launch.stop_timeout_s,
        target="multi-user.target" if user else "default.target",
    )


def socket_unit(path: str, user: str) -> str:
    # This setting knows specifiers, but neither quotes nor escapes.
    return _SOCKET.format(path=path.replace("%", "%%"), owner=f"SocketUser={user}\n" if user else "")


def variables_in(unit: str) -> dict[str, str]:
    """What its `Environment=` lines set. Raises ValueError."""
    lines = [line.strip() for line in unit.split("\n") if not line.lstrip().startswith(("#", ";"))]
    specifiers = {"%%": "%", "%h": os.path.expanduser("~")}
    variables: dict[str, str] = {}
    for line in "\n".join(lines).replace("\\\n", " ").split("\n"):
        key, _, assignments = line.partition("=")
        if key.strip() != "Environment":
            continue
        if not assignments.strip():
            variables.clear()
        for word in shlex.split(assignments):
            name, _, value = re.sub("%[%h]", lambda found: specifiers[found[0]], word).partition("=")
            variables[name] = value
    return variables


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _command_line(argv: list[str]) -> str:
    # systemd refuses quotes and backslashes in a program's path, and expands a $ in argv[0] alone.
    if set(argv[0]) & set("\"'\\$"):
        argv = ["/bin/sh", "-c", 'exec "$0" "$@"', *argv]
    return " ".join(
        word if word.replace("-", "a").isalpha() else _quoted(word.replace("$", "$$")) for word in argv
    )
