"""Runners that wait for a turn: blank ones, and ones primed with a session."""

import asyncio
import random
import sys
from collections import Counter, OrderedDict
from typing import NamedTuple

import structlog
from msgspec import Struct

from hotbed.processes.reaper import describe_exit
from hotbed.protocol.frames import FromRunner, Launch, Plan, Planned, Prime, Ready, Reconnect, Scope
from hotbed.settings.declared import DaemonSettings, TurnSettings
from hotbed.settings.experiment import Experiment
from hotbed.settings.home import Home
from hotbed.settings.profile import Profile
from supervisor.profiles import Resolved
from supervisor.runners.backoff import Backoff
from supervisor.runners.children import Children
from supervisor.runners.forking import ForkServer
from supervisor.runners.handle import Runner
from supervisor.store.session import Session

log = structlog.get_logger()
_REPLACE_AFTER_S = 0.01  # starting the next blank would compete with the turn that took this one
_PRIMING_DEADLINE_S = 60.0
_PLANS_KEPT = 64
_REPRIMES = 3


class Kind(NamedTuple):
    """What is fixed when a runner starts."""

    in_process: bool
    forked: bool

    @classmethod
    def of(cls, settings: TurnSettings) -> "Kind":
        return cls(settings.harness_in_process, settings.fork_server and sys.platform == "linux")


class Standby(Struct):
    runner: Runner
    kind: Kind
    expiry: asyncio.TimerHandle | None = None
    ready: bool = False
    # The fingerprint. The runner checks the workspace's files itself, when the turn arrives.
    session: Session | None = None
    revision: int = 0
    resolved: Resolved | None = None

    def miss(self, session: Session, profile: Profile) -> str:
        if self.session is not session or self.revision != session.revision:
            return "log_changed"
        return "" if self.resolved and self.resolved.profile == profile else "settings_changed"


class Claim(NamedTuple):
    runner: Runner
    start: str  # primed, blank, fork or exec
    miss: str  # why it is not primed
    env: dict[str, str] | None = None  # the one it was primed with


class Pool:
    def __init__(self, home: Home, limits: DaemonSettings, usual: TurnSettings, children: Children) -> None:
        self._home, self._limits, self._children = home, limits, children
        arms = Experiment(limits).arms(usual).values() or [usual]
        self._forks = any(Kind.of(arm).forked for arm in arms)
        self._kept = {Kind.of(arm) for arm in arms if arm.standby}  # these always have a blank
        self._loop = asyncio.get_running_loop()
        self.fork_server = ForkServer(children, self._replace_blanks)
        self.runners: set[Runner] = set()
        self.starts, self.misses = Counter[str](), Counter[str]()
        self._blank: dict[Kind, Standby] = {}
        self._wanted = set(self._kept)
        self._primed: OrderedDict[str, list[Standby]] = OrderedDict()  # a session has one for each arm
        self._plans: OrderedDict[tuple[str, bool], Plan] = OrderedDict()
        self._backoff = Backoff()
        self._replacing: asyncio.TimerHandle | None = None
        self._closed = False

    def start(self) -> None:
        if self._forks:
            self.fork_server.start()
        self._replace_blanks()

    def close(self) -> None:
        self._closed = True
        for standby in self.standbys():
            standby.runner.kill()

    def standbys(self) -> list[Standby]:
        return [*self._blank.values(), *(standby for arms in self._primed.values() for standby in arms)]

    @property
    def warm(self) -> bool:
        ready = {kind for kind, blank in self._blank.items() if blank.ready}
        return (self.fork_server.ready or not self._forks) and self._kept <= ready

    def take(self, session: Session, profile: Profile, *, aside: bool = False) -> Claim:
        """A primed runner if one is provably current, else a blank one, else a new one. Raises OSError."""
        settings = profile.settings
        kind, miss = Kind.of(settings), "no_standby" if settings.standby else "standby_off"
        if settings.standby and not aside:
            miss, session.standby_lost, current = session.standby_lost or miss, "", None
            for standby in self._primed.pop(session.id, ()):
                if current is None and not (miss := standby.miss(session, profile)):
                    current = standby
                else:
                    self._loop.call_later(_REPLACE_AFTER_S, standby.runner.kill)
            if current:
                return self._claim(current.runner, "primed", "", current)
        if settings.standby and (blank := self._take_blank(kind)):
            return self._claim(blank.runner, "blank", miss, blank)
        return self.take_new(settings, miss)

    def take_new(self, settings: TurnSettings, miss: str) -> Claim:
        runner = self._spawn(Kind.of(settings), standby=False)
        return self._claim(runner, "fork" if runner.forked else "exec", miss)

    def prime(self, session: Session) -> None:
        """Have a standby ready for what the session's last caller asked for, in each arm that it may draw."""
        if self._closed or (asked := session.resolved) is None:
            return
        wanted = [arm for arm in asked.arms or (asked,) if arm.profile.settings.standby]
        if not 0 < len(wanted) <= self._limits.standby_max:
            return
        held = self._primed.get(session.id, [])
        if all(any(not standby.miss(session, arm.profile) for standby in held) for arm in wanted):
            for standby in held:
                standby.runner.send(Reconnect())
        else:
            self.discard(session)
            random.shuffle(wanted)  # whichever is primed first is ready first
            held = self._primed[session.id] = [
                new for arm in wanted if (new := self._prime_one(session, arm))
            ]
            if len(held) < len(wanted):
                self.discard(session)
                self._prime_after_backoff(session)
                return
            session.standby_lost = ""
        self._primed.move_to_end(session.id)
        for standby in held:
            self._expire_later(standby)
        while self._primed_count() > self._limits.standby_max:
            for standby in self._primed.popitem(last=False)[1]:
                assert standby.session is not None
                standby.session.standby_lost = "evicted"
                standby.runner.kill()

    def _prime_one(self, session: Session, resolved: Resolved) -> Standby | None:
        kind = Kind.of(resolved.profile.settings)
        if standby := self._take_blank(kind) or self._new_standby(kind):
            standby.session, standby.revision, standby.resolved = session, session.revision, resolved
            standby.ready = False
            standby.runner.log = log.bind(session_id=session.id)
            standby.runner.send(self.priming_for(session, resolved.profile, resolved.tool_env))
        return standby

    def _primed_count(self) -> int:
        return sum(map(len, self._primed.values()))

    def prime_if_idle(self, session: Session) -> None:
        if session.ready and not any(turn.holds_session for turn in session.turns.values()):
            self.prime(session)

    def refresh(self, session: Session) -> None:
        """Prime again, but only if the session has no standby that is current."""
        standbys = self._primed.get(session.id)
        if standbys[0].revision != session.revision if standbys else session.standby_lost != "evicted":
            self.prime_if_idle(session)

    def reprime(self, catalogue: str) -> None:
        """That tool catalogue has changed. The standbys that hold it read it again."""
        for standby in (each for standbys in self._primed.values() for each in standbys):
            session, resolved = standby.session, standby.resolved
            if session and resolved and any(source.rules.key == catalogue for source in resolved.sources):
                standby.ready = False
                standby.runner.send(self.priming_for(session, resolved.profile, resolved.tool_env))

    def recount_as_miss(self, reason: str) -> None:
        """The runner found its priming out of date."""
        self.starts.update(primed=-1, blank=1)
        self.misses[reason] += 1

    def priming_for(self, session: Session, profile: Profile, env: dict[str, str]) -> Prime:
        workspace = session.row.workspace
        scope = Scope(session.id, workspace, self._home.state, self._home.config, profile, env)
        return Prime(scope, session.live_range(), self._plans.get((workspace, profile.trusted)))

    def keep_plan(self, session: Session, profile: Profile, plan: Plan) -> None:
        key = (session.row.workspace, profile.trusted)
        self._plans[key] = plan
        self._plans.move_to_end(key)
        if len(self._plans) > _PLANS_KEPT:
            self._plans.popitem(last=False)

    def discard(self, session: Session) -> None:
        for standby in self._primed.pop(session.id, ()):
            standby.runner.kill()

    def status(self) -> dict[str, object]:
        standbys = [
            {
                "pid": s.runner.pid,
                "session_id": s.session and s.session.id,
                "ready": s.ready,
                **s.kind._asdict(),
            }
            for s in self.standbys()
        ]
        server = self.fork_server
        return {
            "blank": len(self._blank),
            "primed": self._primed_count(),
            "starts": self.starts,
            "misses": self.misses,
            "standbys": standbys,
            "fork_server": {"pid": server.pid, "ready": server.ready, "restarts": server.restarts},
        }

    def _claim(self, runner: Runner, start: str, miss: str, standby: Standby | None = None) -> Claim:
        self.starts[start] += 1
        if miss:
            self.misses[miss] += 1
        if standby and standby.expiry:
            standby.expiry.cancel()
        return Claim(runner, start, miss, standby.resolved.tool_env if standby and standby.resolved else None)

    def _spawn(self, kind: Kind, *, standby: bool) -> Runner:
        runner = Runner(
            Launch(kind.in_process, standby), self._children, self.fork_server if kind.forked else None
        )
        self.runners.add(runner)
        runner.gone.add_done_callback(lambda _: self._on_gone(runner))
        return runner

    def _new_standby(self, kind: Kind) -> Standby | None:
        if self._backoff.remaining() > 0.002:
            return None
        try:
            standby = Standby(self._spawn(kind, standby=True), kind)
        except OSError as error:
            log.warning("standby_not_started", error=str(error))
            self._replace_blanks_after(self._backoff.failed())
            return None
        standby.runner.on_frame = lambda frame: self._on_standby_frame(standby, frame)
        self._expire_later(standby)
        return standby

    def _prime_after_backoff(self, session: Session) -> None:
        if self._backoff.failures <= _REPRIMES:
            self._loop.call_later(self._backoff.remaining() + 0.005, self.prime_if_idle, session)

    def _on_standby_frame(self, standby: Standby, frame: FromRunner) -> None:
        if isinstance(frame, Ready):
            standby.ready = True
            self._expire_later(standby)
        elif isinstance(frame, Planned) and standby.session and standby.resolved:
            self.keep_plan(standby.session, standby.resolved.profile, frame.plan)

    def _expire_later(self, standby: Standby) -> None:
        if standby.expiry:
            standby.expiry.cancel()
        ttl_s = self._limits.standby_ttl_ms / 1000
        if not standby.ready:
            deadline_s = min(ttl_s, _PRIMING_DEADLINE_S) if standby.session else _PRIMING_DEADLINE_S
            standby.expiry = self._loop.call_later(deadline_s, self._expire, standby)
        elif standby.session or standby.kind not in self._kept:
            standby.expiry = self._loop.call_later(ttl_s, self._expire, standby)

    def _expire(self, standby: Standby) -> None:
        if standby.session is None and standby.ready:
            self._wanted.discard(standby.kind)
        elif standby.session and not standby.runner.killed:
            standby.session.standby_lost = "expired"
        standby.runner.kill()

    def _take_blank(self, kind: Kind) -> Standby | None:
        self._wanted.add(kind)
        self._replace_blanks_after(_REPLACE_AFTER_S)
        standby = self._blank.pop(kind, None)
        return standby if standby and not standby.runner.channel.closed else None

    def _replace_blanks_after(self, delay_s: float) -> None:
        if self._replacing is None:
            self._replacing = self._loop.call_later(delay_s, self._replace_blanks)

    def _replace_blanks(self) -> None:
        self._replacing = None
        if self._closed:
            return
        if wait_s := self._backoff.remaining():
            self._replace_blanks_after(wait_s + 0.002)
            return
        for kind in self._wanted - self._blank.keys():
            if standby := self._new_standby(kind):
                self._blank[kind] = standby

    def _on_gone(self, runner: Runner) -> None:
        self.runners.discard(runner)
        standby = next((s for s in self.standbys() if s.runner is runner), None)
        if standby is None:
            if runner.gone.result() == 0:
                self._backoff.succeeded()
            return
        if standby.expiry:
            standby.expiry.cancel()
        died = not runner.killed
        if standby.session:
            self.discard(standby.session)  # for all arms, so that none is favoured
        else:
            del self._blank[standby.kind]
        if died:
            runner.log.warning("standby_died", pid=runner.pid, how=describe_exit(runner.gone.result()))
            self._backoff.failed()
            if standby.session:
                standby.session.standby_lost = "standby_died"
                self._prime_after_backoff(standby.session)
        self._replace_blanks_after(0)
