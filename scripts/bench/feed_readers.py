"""Readers of the feed, in a process of their own. They only note what arrives and when, and parse it afterwards."""

import bisect
import json
import selectors
import socket
import time
from datetime import datetime
from multiprocessing.connection import Connection
from typing import NamedTuple

from hotbed.processes.unix_socket import at_short_path

# HTTP/1.0, so that the body has no chunks to take apart.
_REQUEST = b"GET /v1/events HTTP/1.0\r\n\r\n"
_QUIET_S = 1.0


class Reading(NamedTuple):
    delays_ms: list[float]  # of each delta, from its runner to this reader
    answers: dict[str, str]  # of the turns that succeeded, by session
    out_of_order: int  # events whose position or sequence was not the next


class _Reader:
    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        at_short_path(path, self.socket.connect)
        self.socket.sendall(_REQUEST)
        self._received, self._ends, self._times = bytearray(), list[int](), list[float]()
        self.receive()

    def receive(self) -> None:
        if not (piece := self.socket.recv(1 << 20)):
            raise ConnectionResetError("the daemon ended the feed")
        self._times.append(time.time())
        self._received += piece
        self._ends.append(len(self._received))

    def reading(self) -> Reading:
        delays, said, answers, sequences = [], dict[str, str](), {}, dict[str, int]()
        offset = position = out_of_order = 0
        for line in bytes(self._received).splitlines(keepends=True):
            offset += len(line)
            if line.startswith(b"id: "):
                out_of_order += position not in (0, int(line[4:]) - 1)
                position = int(line[4:])
            elif line.startswith(b"data: ") and (event := json.loads(line[6:]))["input_id"]:
                session, payload = event["session_id"], event["payload"]
                out_of_order += event["sequence"] != sequences.get(session, 0) + 1
                sequences[session] = event["sequence"]
                if event["event_type"] == "output_delta":
                    said[session] = said.get(session, "") + payload["delta"]
                    arrived = self._times[bisect.bisect_left(self._ends, offset)]
                    delays.append(1000 * (arrived - datetime.fromisoformat(event["timestamp"]).timestamp()))
                elif payload.get("status") == "success":
                    answers[session] = said.get(session, "")
        return Reading(delays, answers, out_of_order)


def follow(path: str, count: int, parent: Connection) -> None:
    """Says when all are connected. Once told that the turns are over, it sends their readings."""
    readers = [_Reader(path) for _ in range(count)]
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader.socket, selectors.EVENT_READ, reader)
        parent.send(None)
        while (ready := selector.select(_QUIET_S)) or not parent.poll():
            for key, _ in ready:
                key.data.receive()
    parent.send([reader.reading() for reader in readers])
