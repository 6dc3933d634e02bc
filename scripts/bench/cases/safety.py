"""Targets that are counts of things that must never happen."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec

from hotbed.scripted import Reply
from scripts.bench.agent import Agent
from scripts.bench.crashes import measure
from scripts.bench.errors import require
from scripts.bench.instant_model import ANSWER
from scripts.bench.rig import Rig, started
from scripts.bench.scoreboard import Line, none_of

_TURNS = 20
_KILLS = 500


def stable_prefix(rig: Rig) -> Iterator[Line]:
    (rig.workspace / "notes.txt").write_text("Naïve text, with a\ttab.\n")
    ours, theirs = (_prefix_changes(rig, side) for side in (rig.hotbed(), rig.pi()))
    yield none_of("Prefix changes, 20 turns and a restart", ours, f"resident pi {theirs}")


def crashes(rig: Rig) -> Iterator[Line]:
    for what, count in measure(rig.folder(), kills=_KILLS).items():
        yield none_of(f"{_KILLS} SIGKILLs: {what.replace('_', ' ')}", count)


def _prefix_changes(rig: Rig, agent: Agent) -> int:
    replies = [Reply("Reading.", calls=[("read", {"path": "notes.txt"})]), ANSWER] * _TURNS
    rig.model.script(replies, keep_bodies=True)
    for _ in range(2):
        started(agent)
        for _ in range(_TURNS // 2):
            agent.turn()
        agent.stop()
    requests = [_pieces(served.body) for served in rig.model.served()]
    require(len(requests) == len(replies), f"{len(requests)} requests for {len(replies)} replies")
    return sum(later[: len(earlier)] != earlier for earlier, later in pairwise(requests))


def _pieces(body: bytes) -> list[bytes]:
    """The bytes of everything around the messages, then those of each message."""
    messages = msgspec.json.decode(body, type=dict[str, msgspec.Raw])["messages"]
    each = msgspec.json.decode(messages, type=list[msgspec.Raw])
    return [body.replace(bytes(messages), b""), *map(bytes, each)]
