"""While a prompt is typed, has the server read all that will come before it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from time import monotonic_ns

from harness_host.builtin.context.conversation import Conversation
from harness_host.reporter import Reporter
from harness_host.supervisor_client import SupervisorClient
from hotbed.protocol.frames import BILLED_PREFILL_DELAY_S, PrefillEnded
from hotbed.protocol.records import Text, UserMessage

_STAND_IN = Text(".")  # for the prompt, since chat templates want the user to speak last


class Prefill:
    def __init__(
        self, conversation: Conversation, supervisor: SupervisorClient, note: Callable[[], Awaitable[str]]
    ) -> None:
        self._conversation, self._supervisor, self._note = conversation, supervisor, note
        self._task: asyncio.Task[PrefillEnded] | None = None
        self._billed = self._sent = False

    def start(self, *, billed: bool) -> None:
        """The supervisor gets one `PrefillEnded` for it."""
        self._billed, self._sent = billed, False
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(self._report)

    def stop(self) -> None:
        """One that is being paid for goes on, so that it is counted."""
        if self._task and not (self._billed and self._sent):
            self._task.cancel()

    def stop_if_unsent(self) -> None:
        if not self._sent:
            self.stop()

    async def join(self, reporter: Reporter) -> None:
        """A local server would give a second request another slot, and read everything again beside the first.

        A provider has the capacity for both, so there the turn does not wait.
        """
        if self._task and not self._task.done() and not self._billed:
            began_ns = monotonic_ns()
            await asyncio.wait([self._task])
            reporter.timed.setup["prefill"] = monotonic_ns() - began_ns

    async def _run(self) -> PrefillEnded:
        if self._billed:
            await asyncio.sleep(BILLED_PREFILL_DELAY_S)
        note, context = await self._note(), self._conversation.context
        content = (_STAND_IN,) if note == context.note else (Text(note), _STAND_IN)
        client = self._conversation.client_for([*context.steps, UserMessage("", 0, content)])
        with contextlib.closing(client):
            self._sent = True
            reply = await client.prefill(billed=self._billed)
        if reply is None:
            return PrefillEnded("unsupported")
        problem = reply.failure.message if reply.failure else ""
        return PrefillEnded("failed" if problem else "done", reply.message.usage, problem)

    def _report(self, task: asyncio.Task[PrefillEnded]) -> None:
        if task.cancelled():
            self._supervisor.send(PrefillEnded("stopped"))
        elif error := task.exception():
            self._supervisor.log_error("prefill_crashed", error)
            self._supervisor.send(PrefillEnded("failed"))
        else:
            self._supervisor.send(task.result())
