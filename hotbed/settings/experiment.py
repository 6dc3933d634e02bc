"""`HB_AB`: the settings under test, and the arms that their values make.

A switch is drawn for each turn. Any other setting is drawn for each session, since it may shape the conversation or
the provider's cache, and a turn would then pay for the one before it.
"""

import hashlib
import itertools
import math
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple, NoReturn
from urllib.parse import quote

from msgspec import structs

from hotbed.errors import HotbedError
from hotbed.settings import parsing
from hotbed.settings.declared import DaemonSettings, TurnSettings

NO_ARM = "none"
ARM_LIMIT = 8
_KEPT_BY_SESSIONS = ("plan", "ask_user")
_SWITCHES = {name for name, field in parsing.TURN.items() if isinstance(field.default, bool)}
_BETWEEN_SETTINGS = re.compile(r"[ ;]|,(?=\w+=)")


class Level(NamedTuple):
    """One value of one setting."""

    label: str
    name: str
    value: object


Levels = tuple[Level, ...]


def values_of(levels: Iterable[Level]) -> parsing.Values:
    return {level.name: level.value for level in levels}


def _label(levels: Iterable[Level]) -> str:
    return "+".join(sorted(level.label for level in levels))


class Experiment:
    """Several settings are crossed, so that each combination is an arm. Without any, there are no arms."""

    def __init__(self, daemon: DaemonSettings) -> None:
        self._text = daemon.ab
        tight = re.sub(r" ?([=,]) ?", r"\1", " ".join(daemon.ab.split()))
        self._factors = [self._levels(clause) for clause in _BETWEEN_SETTINGS.split(tight) if clause]
        self._factors.sort(key=lambda levels: levels[0].name)
        self._names = {levels[0].name for levels in self._factors}
        if len(self._names) < len(self._factors):
            self._refuse("names a setting twice")
        if (count := math.prod(map(len, self._factors))) > ARM_LIMIT:
            self._refuse(f"makes {count} arms, and the limit is {ARM_LIMIT}")
        by_turn = _SWITCHES.difference(_KEPT_BY_SESSIONS)
        self._by_turn = [levels for levels in self._factors if levels[0].name in by_turn]
        self._by_session = [levels for levels in self._factors if levels[0].name not in by_turn]
        self._standby_max = daemon.standby_max

    def draw_for(self, session_id: str) -> Levels:
        """From its id alone, so that no restart changes it."""
        drawn = []
        for levels in self._by_session:
            digest = hashlib.sha256(
                f"{session_id} {sorted(level.label for level in levels)}".encode()
            ).digest()
            drawn.append(sorted(levels, key=lambda level: level.label)[int.from_bytes(digest) % len(levels)])
        return tuple(drawn)

    def is_overruled(self, chosen: Collection[str]) -> bool:
        """A caller that has `chosen` one of the settings itself is in no arm."""
        return not self._names.isdisjoint(chosen)

    def arms(
        self, settings: TurnSettings, chosen: Collection[str] = (), drawn: Levels = ()
    ) -> dict[str, TurnSettings]:
        """Those that a turn draws among, by label. `settings` has what was `drawn` for its session already."""
        if self.is_overruled(chosen):
            return {NO_ARM: settings}
        return {
            _label((*drawn, *levels)): structs.replace(settings, **values_of(levels))
            for levels in itertools.product(*self._by_turn)
            if drawn or levels
        }

    def labels(self) -> list[str]:
        """Every arm that a turn may be counted in. The empty one is for a turn that drew none."""
        return ["", *map(_label, itertools.product(*self._factors)), NO_ARM] if self._factors else [""]

    def variants(self, usual: TurnSettings) -> list[TurnSettings]:
        """The settings of every arm."""
        return [structs.replace(usual, **values_of(levels)) for levels in itertools.product(*self._factors)]

    def draws(self, switch: str, chosen: Collection[str]) -> bool:
        return switch in self._names and not self.is_overruled(chosen)

    def require_fair(self, usual: TurnSettings) -> None:
        primed = sum(settings.standby for settings in self.arms(usual).values())
        if 0 < self._standby_max < primed:
            self._refuse(f"needs {primed} standbys for a session, and HB_STANDBY_MAX is {self._standby_max}")
        if "fork_server" in self._names and sys.platform != "linux":
            self._refuse("names HB_FORK_SERVER, which is always off on this system")

    def require_no_permissions(self) -> None:
        """For an auto-started daemon, whose shell must not decide what other callers' tools may do."""
        if named := sorted(parsing.PERMISSION_VARIABLES.intersection(map(parsing.variable, self._names))):
            self._refuse(
                f"{named[0]} would then apply to other callers' tools too. "
                "If you mean that, start the daemon with `hotbed serve`, or set `ab` in config.toml"
            )

    def _levels(self, clause: str) -> list[Level]:
        key, _, listed = clause.partition("=")
        raws = listed.split(",")
        if len(raws) < 2 or not all(raws):
            self._refuse("must give each setting two values or more, as in HB_HARNESS_IN_PROCESS=0,1")
        parsed = [parsing.from_keys({key: raw}, "HB_AB").popitem() for raw in raws[: ARM_LIMIT + 1]]
        if (name := parsed[0][0]) not in parsing.TURN:
            self._refuse(f"{parsing.variable(name)} is not a per-turn setting")
        shown = [_shown(value) for _, value in parsed]
        levels, seen = [], Counter[str]()
        for text, (_, value) in zip(shown, parsed, strict=True):
            # The same value twice is an A/A run, which shows what noise alone looks like.
            mark = chr(ord("a") + seen[text]) if shown.count(text) > 1 else ""
            seen[text] += 1
            levels.append(Level(f"{name}:{text}{mark}", name, value))
        return levels

    def _refuse(self, problem: str) -> NoReturn:
        raise HotbedError("bad_setting", f"HB_AB is {self._text!r}, but {problem}.")


def _shown(value: object) -> str:
    text = (
        ":".join(value)
        if isinstance(value, tuple)
        else f"{value:d}"
        if isinstance(value, int)
        else str(value)
    )
    return quote(text, safe="/:@")
