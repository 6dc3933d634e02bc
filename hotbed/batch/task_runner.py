"""Runs one task on this machine, for `hotbed batch` and for `hotbed worker` alike."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hotbed.batch import git
from hotbed.batch.check import run_check
from hotbed.batch.checkout import Checkout
from hotbed.batch.concurrency import Concurrency
from hotbed.batch.conversation import TaskConversation
from hotbed.batch.daemon_link import DaemonLink, DaemonUnavailable
from hotbed.batch.removal import remove_tree
from hotbed.batch.repositories import Repositories
from hotbed.batch.results import CheckResult, FileKind, Finished, TaskError, TaskResult
from hotbed.batch.scratch import abandoned_folders, scratch_folder
from hotbed.batch.tasks import Task
from hotbed.batch.user_settings import UserSettings
from hotbed.client.session import AsyncSession
from hotbed.content.redaction import redact
from hotbed.errors import HotbedError
from hotbed.policy.ceiling import held_to, own_caches
from hotbed.policy.policy import Policy
from hotbed.protocol.events import now
from hotbed.settings.ceiling import Ceiling

# A task has one turn, nobody to ask, and a patch in place of checkpoints. Its MCP servers serve no other folder.
_UNATTENDED = {
    "standby": False,
    "checkpoints": False,
    "git_status": False,  # a fresh checkout has no changes, and looking would take a sandbox
    "plan": False,
    "approvals": "connected",
    "ask_user": False,
    "mcp_idle_ms": 2000,
}
_CHECK_OUTPUT_IN_RESULT = 2000


class TaskRunner:
    def __init__(self, daemon: DaemonLink, scratch: Path, concurrency: int) -> None:
        self.name = scratch.name  # a worker's sessions start with it, so that they are found if it dies
        self.concurrency = Concurrency(concurrency)
        self._daemon, self._home = daemon, daemon.client.home
        self._scratch, self._repositories = scratch, Repositories(scratch)
        self._user = UserSettings(self._home)
        self._stopped: set[str] = set()  # and not discarded

    async def require_model(self, model: str | None) -> None:
        """So that a missing key is one error, and not one for each task."""
        client = self._daemon.client
        shown = await self._daemon.persist(
            lambda: client.effective_settings(workspace=self._scratch, model=model)
        )
        if problem := shown["problem"]:
            raise HotbedError(problem["type"], problem["message"])

    async def run(
        self, task: Task, session_id: str, batch: str, ceiling: Ceiling | None = None, *, is_new: bool = True
    ) -> Finished:
        """Unless `is_new`, it goes on from wherever an earlier call with that `session_id` got to.

        Cancelling stops its turn. The `ceiling` gets the checkout as its folder. The files last until `discard`.
        Raises DaemonUnavailable.
        """
        checkout, result = Checkout(self._home, session_id), TaskResult(task.id, "failed")
        ceiling = ceiling and replace(ceiling, folders=(str(checkout.workspace),))
        async with self.concurrency.slot():
            started = time.monotonic()
            try:
                if not is_new:
                    await self._require_earlier_work(checkout, session_id)
                session = await self._open(task, checkout, batch, ceiling)
                result = await self._converse(task, session, checkout)
                await checkout.make_patch()
                if task.check and result.status == "success":
                    result.check = await self._check(task, task.check, checkout, ceiling)
                    result.status = "success" if result.check.passed else "check_failed"
            except DaemonUnavailable:
                raise
            except HotbedError as error:
                await self.stop(session_id)
                result.status = "unknown" if error.type in ("checkout_lost", "session_lost") else "failed"
                result.error = TaskError(error.type, error.message)
            except asyncio.CancelledError:
                await self.stop(session_id)
                raise
        result.commit, result.duration_ms = checkout.commit or None, int((time.monotonic() - started) * 1000)
        files: dict[FileKind, Path] = {"patch": checkout.patch, "log": checkout.log}
        return Finished(result, {kind: path for kind, path in files.items() if path.exists()})

    async def stop(self, session_id: str) -> None:
        if await self._daemon.stop_session(session_id):
            self._stopped.add(session_id)

    def sync_stopped(self) -> None:
        """Blocking. So that the tasks that were stopped can go on even after the machine has restarted."""
        if self._stopped:
            os.sync()
        for session_id in self._stopped:
            with contextlib.suppress(OSError):
                Checkout(self._home, session_id).mark_synced()

    async def discard(self, session_id: str) -> None:
        """Remove what `run` has left on disk, except for the session."""
        self._stopped.discard(session_id)
        checkout = Checkout(self._home, session_id)
        caches = Path(own_caches(Ceiling((str(checkout.workspace),)), self._home.package_caches))
        await asyncio.to_thread(checkout.remove)
        if caches.exists():
            await asyncio.to_thread(remove_tree, caches)

    async def clean_up_after_crashes(self) -> None:
        """A dead worker's tasks were given up. A dead batch's are left for its rerun."""
        for folder in abandoned_folders(self._home):
            for private in folder.parent.glob(f"{folder.name}-*"):
                await self.stop(private.name)
                await self.discard(private.name)
            await asyncio.to_thread(remove_tree, folder)

    async def _require_earlier_work(self, checkout: Checkout, session_id: str) -> None:
        """Before a fresh checkout is made, which a later run would take for the one that the session had."""
        turns = await self._daemon.turns_in(session_id)
        if turns is None and checkout.log.exists():
            raise HotbedError("session_lost", f"Its session {session_id} had begun, but has been removed.")
        if checkout.is_whole:
            await asyncio.to_thread(checkout.reopen)
        elif turns:
            raise HotbedError(
                "checkout_lost",
                f"Its session {session_id} had begun, but its checkout is gone, "
                "or the machine stopped before that was safely on disk.",
            )

    async def _open(
        self, task: Task, checkout: Checkout, batch: str, ceiling: Ceiling | None
    ) -> AsyncSession:
        if not checkout.is_whole:
            async with self._repositories.fetched(batch, task.repo, task.ref) as fetched:
                await checkout.create(fetched)
        return await self._daemon.persist(
            lambda: self._daemon.client.session(
                checkout.workspace.name,
                workspace=checkout.workspace,
                settings=_UNATTENDED | self._user.chosen_by(task),
                ceiling=msgspec.to_builtins(ceiling),
                agent=msgspec.to_builtins(task.agent),
                metadata={"batch": batch, "task": task.id},
            )
        )

    async def _converse(self, task: Task, session: AsyncSession, checkout: Checkout) -> TaskResult:
        with checkout.log.open("wb") as log:
            conversation = TaskConversation(self._daemon, session, task, log, self.concurrency.rate_limited)
            result = await conversation.run()
        if conversation.made_calls:
            await self._daemon.persist(lambda: self._daemon.stop_jobs(session.id))
        result.session_id, result.usage = session.id, (await self._daemon.persist(session.info))["usage"]
        result.cost_usd = result.usage["cost_usd"]
        return result

    async def _check(
        self, task: Task, command: str, checkout: Checkout, ceiling: Ceiling | None
    ) -> CheckResult:
        settings, session_id = self._user.for_check(task), checkout.workspace.name
        policy = Policy(
            held_to(ceiling, settings) if ceiling else settings,
            str(checkout.workspace),
            self._home,
            spill=os.path.join(self._home.spill, session_id),
            session_id=session_id,
            env=lambda: self._user.tool_env,
            ceiling=ceiling,
        )
        status, output = await run_check(command, task.check_timeout_ms / 1000, policy, checkout.private)
        output = redact(output, self._user.secrets)
        payload = {"command": command, "exit_code": status, "output": output}
        with checkout.log.open("ab") as log:
            log.write(
                msgspec.json.encode({"event_type": "check", "timestamp": now(), "payload": payload}) + b"\n"
            )
        return CheckResult(status == 0, status, output[-_CHECK_OUTPUT_IN_RESULT:])


@contextlib.asynccontextmanager
async def open_task_runner(concurrency: int) -> AsyncIterator[TaskRunner]:
    """Raises HotbedError."""
    git.program()
    with contextlib.closing(DaemonLink()) as daemon, scratch_folder(daemon.client.home) as scratch:
        runner = TaskRunner(daemon, scratch, concurrency)
        await runner.clean_up_after_crashes()
        try:
            yield runner
        finally:
            runner.sync_stopped()
