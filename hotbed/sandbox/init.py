"""The first process of a sandbox on Linux. It sets the sandbox up, starts its programs and reports their exits.

When its owner goes, it ends every process in the sandbox. It imports only the standard library, because a
turn's first command waits for it.
"""

import contextlib
import fcntl
import os
import select
import signal
import socket
import sys
import threading
from queue import SimpleQueue

from hotbed.sandbox import descendants, kernel, landlock, messages, mounts
from hotbed.sandbox.broker import Broker
from hotbed.sandbox.guard import Guard
from hotbed.sandbox.network.broker import NetworkBroker
from hotbed.sandbox.rules import Access, PathRules
from hotbed.sandbox.seccomp import NotificationListener

_FIRST_TO_BE_KILLED = b"1000"
_MOST_BLOCKED = 5  # paths reported for one program
# Root owns the disks' devices, and could read any file through them.
_DEVICES = {"/dev": Access.NONE} | dict.fromkeys(
    (*mounts.DEVICES, "/dev/ptmx", "/dev/pts"), Access.UNPROTECTED
)
_NAMESPACES = kernel.CLONE_NEWNS | kernel.CLONE_NEWIPC


def main() -> None:
    """Takes two sockets: one for requests and their replies, and one for exits."""
    requests, exits = (socket.socket(fileno=int(number)) for number in sys.argv[-2:])
    for sock in (requests, exits):
        sock.set_inheritable(False)
    with contextlib.suppress(ConnectionError):
        (entries, network, most_abi, may_mount), _ = messages.receive(requests)
        rules = PathRules({path: Access(access) for path, access in entries.items()})
        try:
            init = Init(rules, NetworkBroker(network), exits, min(landlock.kernel_abi(), most_abi), may_mount)
        except OSError as error:
            messages.send(exits, (str(error),))
        else:
            messages.send(exits, ("",))
            init.serve(requests)
    descendants.kill_all()
    os._exit(0)


def _enter_namespaces() -> bool:
    """Containers and AppArmor may refuse."""
    with contextlib.suppress(OSError):
        kernel.call("unshare", _NAMESPACES)
        return True
    # Tried in a child first, since a user namespace whose powers AppArmor withholds cannot be left again.
    if trial := os.fork():
        if os.waitpid(trial, 0)[1]:
            return False
        kernel.enter_user_namespace(_NAMESPACES)
        return True
    try:
        kernel.enter_user_namespace(_NAMESPACES)
        mounts.detach()
        os._exit(0)
    finally:
        os._exit(1)


def _need_landlock_to_serve(rules: PathRules, abi: int) -> None:
    if not abi:
        raise OSError("this machine allows no user namespaces, and has no Landlock")
    for folder in landlock.split_folders(rules):
        if rules.entries.get(folder) is Access.WRITE:
            raise OSError(
                f"this machine allows no user namespaces, without which nothing in {folder} can be hidden"
            )


class Init:
    def __init__(
        self, rules: PathRules, network: NetworkBroker, exits: socket.socket, abi: int, may_mount: bool
    ) -> None:
        self._network, self._exits = network, exits
        self._blocked: dict[int, list[str]] = {}  # for each program that runs
        self._temp_folders: dict[str, str] = {}  # those that cannot be used, each with its stand-in
        with open("/proc/self/oom_score_adj", "wb", 0) as file:
            file.write(_FIRST_TO_BE_KILLED)
        kernel.adopt_orphans()
        if has_mounts := may_mount and _enter_namespaces():
            mounts.enter_view(rules)
        else:
            _need_landlock_to_serve(rules, abi)
            self._replace_split_temp_folders(rules)
        kernel.set_inspectable(False)
        # Without mounts it is the machine's own, so it is as writable as the other shared temp folders.
        shm = Access.TEMP if has_mounts or Access.TEMP in rules.entries.values() else Access.READ
        rules = PathRules(_DEVICES | {"/dev/shm": shm} | rules.entries | {"/proc": Access.READ})
        self._guard = Guard(rules)
        network.start()
        listeners = SimpleQueue[NotificationListener]()
        # Started first, so that it is not confined itself.
        threading.Thread(target=self._run_broker, args=(listeners, self._guard), daemon=True).start()
        kernel.drop_privileges()
        if not has_mounts:
            landlock.restrict_reading(rules, abi)
        elif abi >= landlock.SIGNAL_ABI:
            landlock.restrict_signals(abi)
        listeners.put(
            NotificationListener(with_signals=abi < landlock.SIGNAL_ABI, with_metadata=not has_mounts)
        )

    def _replace_split_temp_folders(self, rules: PathRules) -> None:
        """With something hidden beneath a temp folder, new files directly in it could not be read."""
        for folder in landlock.split_folders(rules):
            if rules.entries.get(folder) is Access.TEMP:
                inner = self._temp_folders[folder] = f"{folder}/hotbed-{os.getuid()}"
                os.makedirs(inner, 0o700, exist_ok=True)
                if os.lstat(inner).st_uid != os.getuid() or os.path.islink(inner):
                    raise OSError(f"{inner} belongs to someone else")

    def serve(self, requests: socket.socket) -> None:
        # Never closed, since signals come until the exit.
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            ready = select.select([requests.fileno(), woken], [], [])[0]
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
            if requests.fileno() in ready:
                request, descriptors = messages.receive(requests)
                try:
                    reply = self._answer(request, descriptors)
                except OSError as error:
                    reply = (0, error.errno)
                finally:
                    for descriptor in descriptors:
                        os.close(descriptor)
                messages.send(requests, reply)

    def _answer(self, request: messages.Message, descriptors: list[int]) -> messages.Message:
        if isinstance(request[0], bool):
            self._guard.holds_writes = request[0]
            return ()
        return self._spawn(descriptors, *request)

    def _spawn(
        self, descriptors: list[int], argv: list[str], env: dict[str, str], cwd: str, numbers: list[int]
    ) -> messages.Message:
        for at, descriptor in enumerate(descriptors):  # out of the way of the numbers that they are to have
            descriptors[at] = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1)
            os.close(descriptor)
        if stand_in := self._temp_folders.get(os.path.realpath(env.get("TMPDIR") or "/tmp")):
            env["TMPDIR"] = stand_in
        os.chdir(cwd)
        os.environ["PATH"] = env.get("PATH", os.defpath)
        pid = os.posix_spawnp(
            argv[0],
            argv,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, *pair) for pair in zip(descriptors, numbers, strict=True)],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        self._blocked[pid] = []
        return pid, 0

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if (blocked := self._blocked.pop(reaped[0], None)) is not None:
                    messages.send(self._exits, (reaped[0], os.waitstatus_to_exitcode(reaped[1]), blocked))

    def _run_broker(self, listeners: SimpleQueue[NotificationListener], guard: Guard) -> None:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            kernel.call("unshare", kernel.CLONE_FS)
            kernel.drop_privileges(keep=kernel.CAP_SYS_PTRACE)
            Broker(listeners.get(), guard, self._network, self._note_blocked).serve()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            os._exit(1)  # or every command would wait for ever

    def _note_blocked(self, pid: int, path: str) -> None:
        with contextlib.suppress(ProcessLookupError, KeyError):
            blocked = self._blocked[os.getsid(pid)]
            # Programs try these in passing, and do not mind failing.
            is_noise = "/__pycache__" in path or path.startswith("/proc/")
            if len(blocked) < _MOST_BLOCKED and path not in blocked and not is_noise:
                blocked.append(path)
