"""Which turn runs next: one at a time in each session, sessions in rotation, and a limit over all."""

import asyncio
from collections import OrderedDict, deque
from typing import Protocol

from hotbed.errors import HotbedError
from hotbed.settings.declared import DaemonSettings

QUEUED_BYTES_LIMIT = 1 << 30


class Queueable(Protocol):
    lane: str  # those that share one run one at a time, in order
    size: int

    def admit(self) -> None: ...


class Queue:
    def __init__(self, settings: DaemonSettings) -> None:
        self._settings = settings
        self.running: set[Queueable] = set()
        self.waiting = 0
        self._without_slot: set[Queueable] = set()  # they wait for a person, and keep their lanes
        self._returning: dict[Queueable, asyncio.Future[None]] = {}  # those of them that want a slot again
        self.stopped = False  # the daemon is stopping, and will not start again by itself
        self.held = False  # during a drain: turns are taken, and none starts
        self._awaiting_release: list[asyncio.Future[None]] = []
        self._waiting_bytes = 0
        # The waiting turns of each session that has any, or is running. Keyed, so that one leaves at no cost.
        self._lanes: dict[str, OrderedDict[Queueable, None]] = {}
        self._free_lanes: deque[str] = deque()

    def use_settings(self, settings: DaemonSettings) -> None:
        self._settings = settings
        self._admit_what_may()

    def hold(self) -> None:
        self.held = True

    def release(self) -> None:
        self.held = False
        while self._awaiting_release:
            self._awaiting_release.pop(0).set_result(None)
        self._admit_what_may()

    def next_release(self) -> asyncio.Future[None]:
        self._awaiting_release.append(asyncio.get_running_loop().create_future())
        return self._awaiting_release[-1]

    @property
    def is_holding_up(self) -> bool:
        """Whether a turn would start if the queue were released."""
        has_slot = len(self.running) < self._settings.queue_worker_concurrency
        return has_slot and (bool(self._awaiting_release) or any(map(self._lanes.get, self._free_lanes)))

    def require_room(self) -> None:
        if self.waiting >= self._settings.queue_max or self._waiting_bytes > QUEUED_BYTES_LIMIT:
            raise HotbedError(
                "queue_full", f"{self.waiting} turns are waiting, which fills the queue (HB_QUEUE_MAX)."
            )

    def add(self, turn: Queueable) -> None:
        if turn.lane not in self._lanes:
            self._lanes[turn.lane] = OrderedDict()
            self._free_lanes.append(turn.lane)
        self._lanes[turn.lane][turn] = None
        self._count(turn, 1)
        self._admit_what_may()

    def add_without_slot(self, turn: Queueable) -> None:
        """After a restart, before any other turn of its lane."""
        self._lanes[turn.lane] = OrderedDict()
        self._without_slot.add(turn)

    def release_slot(self, turn: Queueable) -> None:
        self._stop_returning(turn)
        if turn in self.running:
            self.running.remove(turn)
            self._without_slot.add(turn)
            self._admit_what_may()

    def reclaim_slot(self, turn: Queueable) -> asyncio.Future[None]:
        """Resolves once it has a slot, which it gets ahead of any turn that has not begun, or has left."""
        admitted = asyncio.get_running_loop().create_future()
        if turn in self._without_slot:
            admitted = self._returning.setdefault(turn, admitted)
            self._admit_what_may()
        else:
            admitted.set_result(None)
        return admitted

    def leave(self, turn: Queueable) -> None:
        if turn in self.running or turn in self._without_slot:
            self.running.discard(turn)
            self._without_slot.discard(turn)
            self._stop_returning(turn)
            if self._lanes[turn.lane]:
                self._free_lanes.append(turn.lane)
            else:
                del self._lanes[turn.lane]
            self._admit_what_may()
        elif turn in self._lanes.get(turn.lane, ()):
            del self._lanes[turn.lane][turn]
            self._count(turn, -1)

    def _stop_returning(self, turn: Queueable) -> None:
        if returning := self._returning.pop(turn, None):
            returning.set_result(None)

    def _count(self, turn: Queueable, change: int) -> None:
        self.waiting += change
        self._waiting_bytes += change * turn.size

    def _admit_what_may(self) -> None:
        while self._returning and len(self.running) < self._settings.queue_worker_concurrency:
            turn = next(iter(self._returning))
            self._without_slot.remove(turn)
            self.running.add(turn)
            self._returning.pop(turn).set_result(None)
        while (
            self._free_lanes and len(self.running) < self._settings.queue_worker_concurrency and not self.held
        ):
            lane = self._free_lanes.popleft()
            if not self._lanes[lane]:  # its turns were cancelled while they waited
                del self._lanes[lane]
                continue
            turn, _ = self._lanes[lane].popitem(last=False)
            self._count(turn, -1)
            self.running.add(turn)
            turn.admit()


class Slot:
    """One turn's share of the limit, which it gives up while it waits for a person."""

    def __init__(self, queue: Queue, turn: Queueable) -> None:
        self._queue, self._turn = queue, turn

    def release(self) -> None:
        self._queue.release_slot(self._turn)

    def reclaim(self) -> asyncio.Future[None]:
        return self._queue.reclaim_slot(self._turn)
