"""Keeps recent sessions primed, and gives each turn the best runner there is."""

import asyncio
import random
from collections import Counter, OrderedDict, deque
from typing import NamedTuple

import msgspec

from cache.lru import LruCache
from hotbed.protocol.frames import (
    CatchUp,
    CheckFiles,
    ExpectPrompt,
    FromRunner,
    LiveRange,
    PrimeRunner,
    PromptCompiled,
    Ready,
    Reconnect,
    TurnConfig,
    WorkspacePrompt,
)
from hotbed.protocol.status import PoolStatus, ProcessStatus
from hotbed.settings.declared import DaemonSettings, TurnSettings
from hotbed.settings.experiment import Experiment
from hotbed.settings.home import Home
from hotbed.settings.profile import Profile
from supervisor.model_servers.relay import WebSocketRelay
from supervisor.processes.children import Children
from supervisor.profiles.resolved import Resolved
from supervisor.runners.blank_pool import BlankPool
from supervisor.runners.forking import ForkServer
from supervisor.runners.handle import Runner
from supervisor.runners.standby import PRIMING_DEADLINE_S, RunnerKind, Standby
from supervisor.sessions.session import LiveSession

_PROMPTS_KEPT, _PROMPTS_KEPT_BYTES = 64, 8 << 20
_REPRIMES = 3
_MAX_SUCCESSORS = 2  # sessions at once, so that a burst of turns does not take twice the memory


def _prompt_key(session: LiveSession, profile: Profile) -> object:
    return (
        session.stored.row.workspace,
        profile.ceiling,
        profile.trusted,
        profile.agent.instructions,
        profile.agent.memory,
    )


class Claim(NamedTuple):
    runner: Runner
    start: str  # one of ttft.STARTS
    miss: str  # why it is not primed
    env: dict[str, str] | None = None  # the one it was primed with
    was_ready: bool = True  # False for a primed one that the prompt followed at once


class Pool:
    def __init__(
        self,
        home: Home,
        daemon_settings: DaemonSettings,
        usual: TurnSettings,
        children: Children,
        fork_server: ForkServer,
    ) -> None:
        self._home, self.daemon_settings = home, daemon_settings
        self.relay = WebSocketRelay(home)
        arms = list(Experiment(daemon_settings).arms(usual).values()) or [usual]
        self._blank_pool = BlankPool(arms, daemon_settings, children, fork_server, self._prime_postponed)
        self.fork_server, self.runners = self._blank_pool.fork_server, self._blank_pool.runners
        self.starts, self.misses = Counter[str](), Counter[str]()
        self._primed: OrderedDict[str, list[Standby]] = OrderedDict()  # a session has one for each arm
        self._postponed: deque[LiveSession] = deque()
        self._workspace_prompts = LruCache[object, WorkspacePrompt](_PROMPTS_KEPT, _PROMPTS_KEPT_BYTES)

    def start(self) -> None:
        self._blank_pool.start()

    def use_settings(self, settings: DaemonSettings) -> None:
        self.daemon_settings = self._blank_pool.daemon_settings = settings
        self._evict_excess()

    def close(self) -> None:
        self._blank_pool.closed = True
        for standby in self.standbys():
            standby.runner.kill()

    @property
    def warm(self) -> bool:
        return self._blank_pool.warm

    def standbys(self) -> list[Standby]:
        return [*self._blank_pool.blanks, *(standby for arms in self._primed.values() for standby in arms)]

    def roles(self) -> dict[int | None, str]:
        """What each of the pool's processes is for, by pid."""
        roles = dict.fromkeys((runner.pid for runner in self.runners), "runner")
        roles |= dict.fromkeys((standby.runner.pid for standby in self.standbys()), "standby")
        return roles | {self.fork_server.pid: "fork_server"}

    def take(self, session: LiveSession, profile: Profile, *, aside: bool = False) -> Claim:
        """A primed runner if one is provably current, else a blank one, else a new one. Raises OSError."""
        settings = profile.settings
        if not settings.standby:
            return self.take_new(settings, "standby_off")
        miss = "no_standby"
        if not aside:
            miss, session.standby_lost, current = session.standby_lost or miss, "", None
            for standby in self._primed.pop(session.id, ()):
                if current is None and not (miss := standby.miss(session, profile)):
                    current = standby
                else:
                    standby.dismiss()
            if current and current.resolved:
                current.keep()
                return Claim(current.runner, "primed", "", current.resolved.tool_env, current.ready)
        if blank := self._blank_pool.take_blank(RunnerKind.of(settings)):
            return self._counted(Claim(blank.runner, "blank", miss))
        return self.take_new(settings, miss)

    def take_new(self, settings: TurnSettings, miss: str) -> Claim:
        runner = self._blank_pool.new_runner(RunnerKind.of(settings))
        return self._counted(Claim(runner, "fork" if runner.forked else "exec", miss))

    def count_start(self, start: str, miss: str) -> None:
        """A primed one is counted once its runner has checked its files, since a counter must never fall."""
        self.starts[start] += 1
        if miss:
            self.misses[miss] += 1

    def prime_if_idle(self, session: LiveSession, *, imminent: bool = False) -> None:
        """Have a standby ready for what the session's last caller asked for, in each arm that it may draw."""
        wanted = self._arms_to_prime(session)
        if not wanted or session.pending_turns or not session.stored.ready:
            return
        held = self._primed.get(session.id, [])
        if all(any(not standby.miss(session, arm.profile) for standby in held) for arm in wanted):
            self._primed.move_to_end(session.id)
            for standby in held:
                standby.runner.send(Reconnect())
                self._renew(standby)
        elif (
            self._blank_pool.under_pressure
            and not (imminent or held)
            and self._count() + len(wanted) > self.daemon_settings.standby_max
        ):
            # More sessions are busy than the pool holds. Each would only push out another, unused.
            if session not in self._postponed:
                self._postponed.append(session)
            if len(self._postponed) > self.daemon_settings.standby_max:
                self._postponed.popleft()
        else:
            self._prime(session, wanted, session.stored.live_range())

    def prime_successor(
        self, session: LiveSession, before_turn: LiveRange | None, *, back_to_back: bool
    ) -> bool:
        """Prime for the next turn, if there is room. Unless `back_to_back`, only with a spare blank."""
        wanted, blanks = self._arms_to_prime(session), self._blank_pool
        if (
            not wanted
            or any(arm.profile.harness for arm in wanted)  # its agent would resume a session that is in use
            or not (back_to_back or blanks.can_spare(RunnerKind.of(wanted[0].profile.settings)))
            or self._count() + len(wanted) > self.daemon_settings.standby_max
            or sum(held[0].is_successor for held in self._primed.values()) >= _MAX_SUCCESSORS
        ):
            return False
        self._prime(session, wanted, before_turn)
        for standby in self._primed.get(session.id, ()):
            standby.is_successor = True
        if back_to_back:  # the forks would otherwise compete with a later first token
            blanks.restock()
        return True

    def catch_up(self, session: LiveSession, *, turn_over: bool) -> None:
        """Have the session's successors read on. The end of a turn must have raised the revision, by one."""
        stored = session.stored
        successors = [standby for standby in self._primed.get(session.id, ()) if standby.is_successor]
        if turn_over and successors and not (stored.ready and stored.revision == successors[0].revision + 1):
            return  # they stay a miss, and are replaced as any other
        for standby in successors:
            standby.runner.send(CatchUp(stored.live_range(), turn_over))
            self._renew(standby)
            if turn_over:
                standby.is_successor, standby.revision = False, stored.revision

    def expect_prompt(self, session: LiveSession) -> None:
        """Tell one standby, so that the session holds one request open. Its arms are in random order."""
        held = [] if session.pending_turns else self._primed.get(session.id, [])
        uploading = [each for each in held if each.resolved and each.resolved.profile.settings.early_upload]
        for standby in (uploading or held)[:1]:
            standby.runner.send(ExpectPrompt())

    def check_files(self, session_id: str) -> None:
        """For a prompt that has begun to arrive. A successor waits, since the running turn may yet change files."""
        for standby in self._primed.get(session_id, ()):
            if not standby.is_successor:
                standby.runner.send(CheckFiles())

    def standby_for(self, session: LiveSession, profile: Profile) -> Standby | None:
        """The one that a turn with that profile would get now."""
        return next(
            (each for each in self._primed.get(session.id, ()) if not each.miss(session, profile)), None
        )

    def refresh(self, session: LiveSession) -> None:
        """Prime again, but only if the session has no standby that is current."""
        standbys = self._primed.get(session.id)
        if standbys[0].revision != session.stored.revision if standbys else session.standby_lost != "evicted":
            self.prime_if_idle(session)

    def reprime(self, catalogue: str) -> None:
        """That tool catalogue has changed. The standbys that hold it read it again."""
        for standby in self.standbys():
            if standby.is_successor:  # it checks when it catches up
                continue
            if standby.resolved and any(source.rules.key == catalogue for source in standby.resolved.sources):
                assert standby.session
                self._send_priming(standby, standby.session.stored.live_range())

    def discard(self, session: LiveSession) -> None:
        for standby in self._primed.pop(session.id, ()):
            standby.dismiss()

    def priming_for(self, session: LiveSession, profile: Profile, env: dict[str, str]) -> PrimeRunner:
        workspace = session.stored.row.workspace
        home, relay = self._home, self.relay
        config = TurnConfig(
            session.id, workspace, home.state, home.config, profile, env, relay.path, relay.token
        )
        return PrimeRunner(
            config, session.stored.live_range(), self._workspace_prompts.get(_prompt_key(session, profile))
        )

    def keep_workspace_prompt(self, session: LiveSession, profile: Profile, prompt: WorkspacePrompt) -> None:
        self._workspace_prompts.put(_prompt_key(session, profile), prompt, len(msgspec.json.encode(prompt)))

    def status(self) -> PoolStatus:
        server = self.fork_server
        return PoolStatus(
            blank=len(self._blank_pool.blanks),
            primed=self._count(),
            starts=self.starts,
            misses=self.misses,
            standbys=[standby.status() for standby in self.standbys()],
            fork_server=ProcessStatus(server.pid, server.ready, server.restarts),
        )

    def _arms_to_prime(self, session: LiveSession) -> list[Resolved]:
        asked = session.resolved
        if self._blank_pool.closed or asked is None:
            return []
        arms = [arm for arm in asked.arms or (asked,) if arm.profile.settings.standby]
        return arms if len(arms) <= self.daemon_settings.standby_max else []

    def _prime(self, session: LiveSession, arms: list[Resolved], live: LiveRange | None) -> None:
        self.discard(session)
        random.shuffle(arms)  # whichever is primed first is ready first
        held = self._primed[session.id] = [
            new for arm in arms if (new := self._prime_one(session, arm, live))
        ]
        if len(held) < len(arms):
            self._prime_after_backoff(session)
            return
        session.standby_lost = ""
        self._evict_excess()

    def _evict_excess(self) -> None:
        while self._count() > self.daemon_settings.standby_max:
            self._lose(next(iter(self._primed.values()))[0], "evicted")

    def _prime_one(self, session: LiveSession, resolved: Resolved, live: LiveRange | None) -> Standby | None:
        kind = RunnerKind.of(resolved.profile.settings)
        standby = self._blank_pool.take_blank(kind) or self._blank_pool.new_standby(kind)
        if standby is not None:
            standby.session, standby.revision, standby.resolved = session, session.stored.revision, resolved
            self._send_priming(standby, live)
            standby.runner.serves = {"session_id": session.id}
            standby.runner.on_frame = lambda frame: self._on_frame(standby, frame)
            standby.runner.gone.add_done_callback(lambda _: self._on_gone(standby))
        return standby

    def _send_priming(self, standby: Standby, live: LiveRange | None) -> None:
        assert standby.session and standby.resolved
        standby.ready = standby.prefilled = False
        priming = self.priming_for(standby.session, standby.resolved.profile, standby.resolved.tool_env)
        standby.runner.send(msgspec.structs.replace(priming, live=live))
        self._renew(standby)

    def _prime_postponed(self) -> None:
        sessions, self._postponed = self._postponed, deque()
        for session in sessions:
            self.prime_if_idle(session)

    def _prime_after_backoff(self, session: LiveSession) -> None:
        self.discard(session)  # in all arms, so that none is favoured
        backoff = self._blank_pool.backoff
        if backoff.failures <= _REPRIMES:
            asyncio.get_running_loop().call_later(backoff.remaining() + 0.005, self.prime_if_idle, session)

    def _renew(self, standby: Standby) -> None:
        ttl_s = self.daemon_settings.standby_ttl_ms / 1000
        life_s = ttl_s if standby.ready else min(ttl_s, PRIMING_DEADLINE_S)
        standby.expire_in(life_s, lambda: self._lose(standby, "expired"))

    def _lose(self, standby: Standby, reason: str) -> None:
        assert standby.session
        standby.session.standby_lost = reason
        self.discard(standby.session)

    def _holds(self, standby: Standby) -> bool:
        return standby.session is not None and standby in self._primed.get(standby.session.id, ())

    def _on_frame(self, standby: Standby, frame: FromRunner) -> None:
        if isinstance(frame, Ready) and self._holds(standby):
            standby.ready = True
            self._renew(standby)
        elif isinstance(frame, PromptCompiled) and standby.session and standby.resolved:
            self.keep_workspace_prompt(standby.session, standby.resolved.profile, frame.workspace_prompt)

    def _on_gone(self, standby: Standby) -> None:
        if standby.session and self._holds(standby) and not standby.runner.killed:
            self._blank_pool.note_death(standby)
            self._lose(standby, "standby_died")
            self._prime_after_backoff(standby.session)

    def _count(self) -> int:
        return sum(map(len, self._primed.values()))

    def _counted(self, claim: Claim) -> Claim:
        self.count_start(claim.start, claim.miss)
        return claim
