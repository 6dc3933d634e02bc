"""An open sandbox: where and how confined processes are started."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness_host.tools.base import Processes


class Sandbox:
    def __init__(self, processes: Processes) -> None:
        self.wrapper: Sequence[str] = ()  # a program that confines the rest of its command line
        self.before_exec: Callable[[], None] | None = None  # confines a child, at the cost of a full fork
        self._processes = processes
        self._thread: ThreadPoolExecutor | None = None
        self._scratch = ""

    def confine_thread(self, restrict: Callable[[], None]) -> None:
        """Start processes from a thread that has run `restrict`. They inherit its limits at no cost."""
        loop = asyncio.get_running_loop()  # lent to the thread, which only ever runs while the loop waits
        thread = ThreadPoolExecutor(1, "sandbox", asyncio._set_running_loop, (loop,))
        try:
            thread.submit(restrict).result()
        except BaseException:
            thread.shutdown()
            raise
        self._thread = thread

    def scratch(self) -> str:
        """A temp folder of this sandbox's own, which from now on is its commands' TMPDIR."""
        self._scratch = self._scratch or os.path.realpath(tempfile.mkdtemp(prefix="hotbed-"))
        return self._scratch

    def spawn(
        self, argv: Sequence[str], *, env: Mapping[str, str], **options: Any
    ) -> tuple[int, asyncio.Future[int]]:
        env = {**env, "TMPDIR": self._scratch} if self._scratch else env
        if self.wrapper:
            argv, env = self._wrapped(argv, env)
        if self.before_exec:
            options["preexec_fn"] = self.before_exec
        if self._thread is None:
            return self._processes.spawn(argv, env=env, **options)
        # The loop waits, as it does for any vfork. So `spawn` has it to itself, and no exit is reaped early.
        return self._thread.submit(self._processes.spawn, argv, env=env, **options).result()

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _wrapped(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The wrapper starts unconfined, so it must not load libraries from where the caller says."""
        loader = {name: value for name, value in env.items() if name.startswith(("LD_", "DYLD_"))}
        restore = ["/usr/bin/env", *map("=".join, loader.items())] if loader else []
        return [*self.wrapper, *restore, *argv], {name: env[name] for name in env if name not in loader}
