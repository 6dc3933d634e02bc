"""A Debian system under systemd-nspawn. `python -m tests.live.container` installs it, and needs root."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.daemon import eventually

CHECKOUT = Path(__file__).parents[2]
ROOT = CHECKOUT / ".live" / "systemd"
USER = "dev"
_PACKAGES = "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,python3-venv,sudo"
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# The sandbox needs pidfd_getfd, which the default filter of systemd-nspawn leaves out.
_BOOT = r"""
for group in "$@"; do echo $$ > "$group/cgroup.procs"; done
mount -t tmpfs tmpfs /run
exec systemd-nspawn --quiet --boot --register=no --keep-unit --console=passive \
    --system-call-filter=pidfd_getfd --directory "$0" > /dev/null
"""


def install():
    if os.geteuid():
        sys.exit("A container needs root.")
    if not (shutil.which("debootstrap") and shutil.which("systemd-nspawn")):
        subprocess.run(["apt-get", "install", "-y", "-qq", "debootstrap", "systemd-container"], check=True)
    if not (ROOT / "etc/os-release").exists() or (ROOT / "debootstrap").exists():
        shutil.rmtree(ROOT, ignore_errors=True)
        ROOT.parent.mkdir(exist_ok=True)
        subprocess.run(
            ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "bookworm", ROOT], check=True
        )
    pip, wheels = [sys.executable, "-m", "pip", "--quiet"], ROOT / "wheels"
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, CHECKOUT], check=True)
    for_debian = [
        "--python-version=3.11",
        "--only-binary=:all:",
        "--constraint",
        CHECKOUT / "constraints.txt",
    ]
    subprocess.run([*pip, "download", *for_debian, "--dest", wheels, *wheels.glob("hotbed-*")], check=True)


class Container:
    """It shares the caller's network, which scripts/live.sh has cut down to loopback."""

    def __init__(self, init):
        self._init = init

    def as_root(self, script, **options):
        return self._run(["sh", "-ec", script], **options)

    def as_user(self, script, env=None, **options):
        return self._run(self._user_command(script, env), **options)

    def start_as_user(self, script, env=None):
        command = self._entering(self._user_command(script, env))
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env={"PATH": _PATH}, text=True, **pipes)

    def _user_command(self, script, env):
        variables = {"PATH": f"/home/{USER}/venv/bin:/usr/bin:/bin", "LANG": "C.UTF-8", **(env or {})}
        variables["XDG_RUNTIME_DIR"] = "/run/user/1000"
        assignments = [f"{name}={value}" for name, value in variables.items()]
        return ["runuser", "-u", USER, "--", "env", *assignments, "sh", "-ec", f"cd ~/project; {script}"]

    def _entering(self, command):
        return ["nsenter", "--all", "--target", str(self._init), *command]

    def _run(self, command, check=True):
        done = subprocess.run(
            self._entering(command),
            env={"PATH": _PATH},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done


@contextlib.contextmanager
def booted():
    """With a new ordinary user, whose manager runs without a login."""
    with contextlib.ExitStack() as stack:
        groups = [stack.enter_context(_new_cgroup(parent)) for parent in _own_cgroups()]
        nspawn = stack.enter_context(
            subprocess.Popen(["unshare", "--mount", "sh", "-ec", _BOOT, ROOT, *groups])
        )
        stack.callback(nspawn.terminate)  # which has systemd shut the container down

        def find_init():
            assert nspawn.poll() is None, "the container did not start"
            with contextlib.suppress(psutil.NoSuchProcess):
                return next(
                    (c.pid for c in psutil.Process(nspawn.pid).children() if c.name() == "systemd"), None
                )

        container = Container(eventually(find_init))
        state = lambda: container.as_root("systemctl is-system-running", check=False).stdout.strip()  # noqa: E731
        eventually(lambda: state() in ("running", "degraded"), 120)
        container.as_root(f"""
            rm -rf /home/{USER} /etc/systemd/system/hotbed-* /etc/systemd/system/*.wants/hotbed-*
            id {USER} || useradd --uid 1000 --shell /bin/bash {USER}
            install -d -o {USER} -g {USER} /home/{USER} /home/{USER}/project
            echo '{USER} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/{USER}
            loginctl enable-linger {USER}
            systemctl start user@1000.service
        """)
        stack.callback(container.as_root, f"loginctl disable-linger {USER}", check=False)
        yield container


def _own_cgroups():
    """In the hierarchies that systemd keeps track of processes with."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    mounts = {"": "unified", "name=systemd": "systemd"} if "name=systemd" in paths else {"": ""}
    found = (Path("/sys/fs/cgroup", mount, paths.get(name, "").lstrip("/")) for name, mount in mounts.items())
    return [path for path in found if path.is_dir()]


@contextlib.contextmanager
def _new_cgroup(parent):
    (group := parent / f"hotbed-live-{os.getpid()}").mkdir()
    try:
        yield group
    finally:
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


if __name__ == "__main__":
    install()
