"""Keeps the context inside the model's window: prune old tool output, and summarise if that is not enough.

Steps are the unit, so a boundary never falls between a call and its result.
"""

import contextlib
from itertools import groupby

from harness_host.builtin.context.conversation import Conversation
from harness_host.builtin.context.overflow import Overflows
from harness_host.builtin.context.pruning import pruned, size_of
from harness_host.model.completion import Rejected, complete
from harness_host.reporter import Reporter
from harness_host.tools.todo import todo_reminder
from hotbed.errors import HotbedError
from hotbed.protocol.context import Context
from hotbed.protocol.events import CompactionEnded, CompactionStarted
from hotbed.protocol.frames import ClaimCompaction, FindWindows, ReleaseCompaction
from hotbed.protocol.records import Compaction, Step, StepKey, Text, UserMessage
from hotbed.protocol.tokens import bytes_in

# Shares of the window.
AFTER_TURN_FROM = 0.75
FITS_UP_TO = 0.9
PRUNING_SUFFICES_AT = 0.6
TAIL = 0.15
PROMPT_STAYS_WHOLE_UP_TO = 0.6

_TERSE_PROMPT = 8000  # characters, for a summary request that fits no other way

_SUMMARISE = """Stop here and summarise this conversation for an agent who will carry on with only your summary \
and the last few messages. Do not call tools. Give, as far as they apply: what the user asked for, with \
their constraints in their own words; what is done, with the files changed; what was learnt, and what was \
tried and failed; what remains. Keep exact paths, names, commands and errors. Include any earlier summary."""


class CompactionFailed(HotbedError):
    def __init__(self, message: str) -> None:
        super().__init__("compaction_failed", message)


class Compactor:
    def __init__(self, conversation: Conversation, reporter: Reporter, *, stored: bool) -> None:
        self._conversation, self._reporter = conversation, reporter
        self._stored = stored  # the session's own context, and not a sub-agent's or a side question's
        self._futile = False
        self._instructions = ""  # the user's, for the summary
        self._earlier: Context | None = None  # the other turns, as they were before this one compacted them
        self.overflows = Overflows(conversation)

    def _over(self, share: float) -> bool:
        return self._conversation.tokens > share * self._conversation.window

    async def _surely_over(self, share: float) -> bool:
        """A turn does not wait for its window to be looked up, but nothing is compacted before that is done."""
        if not self._over(share):
            return False
        if self._conversation.late_windows is None:
            self._conversation.late_windows = (await self._reporter.supervisor.ask(FindWindows())).windows
        return self._over(share)

    async def make_room(self) -> None:
        """Before each request. While the context fits, this waits for nothing."""
        if not await self._surely_over(FITS_UP_TO):
            return
        # A window that was only guessed from the model's name is for the provider to enforce.
        window = self._conversation.settings.context_window
        if window and size_of(self._conversation.context.kept[-1]) > 4 * window:
            raise self._too_large()  # no summary would help, so keep the history as it is
        problems = []
        if not self._futile or self._over_the_set_window():
            try:
                await self._compact("threshold", FITS_UP_TO)
            except CompactionFailed as error:
                problems.append(error.message)
        self._futile = self._over(FITS_UP_TO)
        if self._over_the_set_window():
            raise self._too_large(*problems)

    def _over_the_set_window(self) -> bool:
        conversation = self._conversation
        is_set = bool(conversation.settings.context_window)
        return is_set and conversation.tokens > conversation.full_window

    async def after_overflow(self, message: str) -> HotbedError | None:
        """Returns the error to give up with, if nothing could be compacted."""
        before, problems = self._conversation.context.boundary, [message]
        try:
            await self._compact("overflow", 0)
        except CompactionFailed as error:
            problems.append(error.message)
        return self._too_large(*problems) if self._conversation.context.boundary == before else None

    async def after_turn(self) -> None:
        if self._stored and await self._surely_over(AFTER_TURN_FROM):
            with contextlib.suppress(CompactionFailed):  # the next turn tries again if it has to
                await self._compact("after_turn", AFTER_TURN_FROM)

    async def on_request(self, instructions: str) -> None:
        self._instructions = instructions
        if self._conversation.context.kept:
            await self._compact("manual", 0)

    async def undo(self) -> None:
        """For a withdrawn turn, which its own compactions have mixed with the earlier ones."""
        if earlier := self._earlier:
            context = self._conversation.context
            restoring = Compaction(
                self._reporter.input_id,
                context.boundary,
                context.kept[-1].key,
                earlier.summary,
                tuple(earlier.steps),
                earlier.seen_before(),
                context.window,
                earlier.todos_before(),
            )
            await self._reporter.supervisor.ask(ClaimCompaction(context.boundary, wait=True))
            try:
                await self._store(restoring)
            finally:
                self._reporter.supervisor.send(ReleaseCompaction(None))

    async def _store(self, compaction: Compaction) -> None:
        if refusal := (await self._reporter.supervisor.ask(ReleaseCompaction(compaction))).refusal:
            raise HotbedError("compaction_rejected", refusal)

    def _too_large(self, *problems: str) -> HotbedError:
        conversation = self._conversation
        message = (
            f"The context (about {conversation.tokens} tokens) does not fit the window of "
            f"{conversation.model.label} ({conversation.window}) and cannot be compacted "
            f"further. Shorten the prompt or AGENTS.md, or correct HB_CONTEXT_WINDOW."
        )
        return HotbedError("context_overflow", " ".join((message, *problems)))

    async def _compact(self, trigger: str, share: float) -> None:
        """Raises CompactionFailed."""
        if not self._stored:
            await self._shrink(trigger)
            return
        supervisor, conversation = self._reporter.supervisor, self._conversation
        claim = await supervisor.ask(
            ClaimCompaction(conversation.context.boundary, wait=trigger != "after_turn")
        )
        if claim.refusal:
            raise CompactionFailed(claim.refusal)
        try:
            if claim.compaction:
                conversation.apply(claim.compaction)
                if not self._over(share or FITS_UP_TO):
                    return
            await self._shrink(trigger)
        finally:
            supervisor.send(ReleaseCompaction(None))

    async def _shrink(self, trigger: str) -> None:
        conversation, reporter = self._conversation, self._reporter
        cut = self._tail_start()
        if not any(
            trigger == "after_turn" or not self._is_prompt(s) for s in conversation.context.steps[:cut]
        ):
            if self._instructions:
                reporter.warn(
                    "The conversation is too short to summarise, so the instructions were not used."
                )
            return
        reporter.emit(CompactionStarted(trigger, conversation.tokens))
        summary = conversation.context.summary
        try:
            compaction = await self._build(cut, mid_turn=trigger != "after_turn")
            if self._stored:
                await self._store(compaction)
                self._earlier = self._earlier or conversation.context.without({reporter.input_id})
        except HotbedError as error:
            reporter.emit(CompactionEnded(trigger, error.message))
            raise CompactionFailed(f"Compaction failed: {error.message}") from error
        conversation.apply(compaction)
        summarised = compaction.summary != summary
        reporter.emit(CompactionEnded(trigger, error=None, tokens=conversation.tokens, summarised=summarised))

    def _is_prompt(self, step: Step) -> bool:
        return step.key == StepKey(self._reporter.input_id, 0)

    def _room(self, share: float) -> float:
        """That share of the window in characters, or of the context if the provider has called that too much."""
        conversation = self._conversation
        characters = bytes_in(conversation.client.estimated_tokens)
        return share * characters * min(1, conversation.window / conversation.tokens)

    def _tail_start(self) -> int:
        """The tail stays word for word. It is at least one step, and only steps that are in the log."""
        context = self._conversation.context
        start = len(context.kept) - 1
        room = self._room(TAIL) - size_of(context.kept[start])
        while start > 1 and (room := room - size_of(context.kept[start - 1])) >= 0:
            start -= 1
        return len(context.carried) + start

    async def _build(self, cut: int, *, mid_turn: bool) -> Compaction:
        conversation, context = self._conversation, self._conversation.context
        steps = context.steps
        prompt_limit = int(PROMPT_STAYS_WHOLE_UP_TO * bytes_in(conversation.full_window))
        old = [pruned(step, prompt_limit) for step in steps[:cut]]
        saved = sum(map(size_of, steps[:cut])) - sum(map(size_of, old))
        summary, todos = context.summary, context.todos_before(cut)
        left = bytes_in(conversation.client.estimated_tokens) - saved
        if self._instructions or left > self._room(PRUNING_SUFFICES_AT):
            summary = await self._summarise(steps[:cut], old)
            summary = "\n\n".join(filter(None, (summary, todo_reminder(todos))))
            old = [step for step in old if mid_turn and self._is_prompt(step)]
        seen = context.seen_before(cut)
        return Compaction(
            self._reporter.input_id,
            context.boundary,
            steps[cut].key,
            summary,
            tuple(old),
            seen,
            context.window,
            todos,
        )

    async def _summarise(self, exact: list[Step], shortened: list[Step]) -> str:
        """Send the session's own bytes, which the provider has cached. Send less only if they do not fit."""
        conversation = self._conversation
        terse = [pruned(step, _TERSE_PROMPT) for step in exact]
        attempts = [conversation.context.steps, exact, shortened, terse]
        while len(attempts[-1]) > 1:
            attempts.append(attempts[-1][len(attempts[-1]) // 2 :])
        attempts = [steps for steps, _ in groupby([*attempts, []])]  # one reply alone may be too large
        wishes = self._instructions and f"\n\nThe user's instructions for this summary: {self._instructions}"
        for steps in attempts:
            request = [*steps, UserMessage("", 0, (Text(_SUMMARISE + wishes),))]
            with contextlib.closing(conversation.client_for(request)) as client:
                if steps and client.estimated_tokens >= 0.95 * conversation.full_window:
                    continue
                try:
                    summary = await complete(client, conversation.settings.max_retries)
                except Rejected as error:
                    if steps and await self.overflows.confirm(error.failure, client, request):
                        continue
                    raise
            lost = len(exact) - len(steps)
            return f"({lost} earlier messages did not fit this summary.)\n{summary}" if lost > 0 else summary
        raise AssertionError("the last attempt returns or raises")
