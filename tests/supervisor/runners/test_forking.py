import asyncio
import socket
from unittest.mock import Mock

import msgspec

from hotbed.protocol.frames import Forked, Launch
from supervisor.runners import forking


def test_a_fork_server_is_ended_for_silence_and_not_for_a_backlog(monkeypatch):
    async def main():
        server, started, killed = forking.ForkServer(Mock()), [], asyncio.Event()
        monkeypatch.setattr(server, "_spawn", lambda: ours)
        server.ready, server.kill = True, killed.set
        for _ in range(7):
            assert server.fork(Launch(True, False), [], lambda process: started.append(process))
        for pid in range(6):
            await asyncio.sleep(0.1)
            theirs.send(msgspec.json.encode(Forked(pid)))
        assert not killed.is_set()
        await asyncio.wait_for(killed.wait(), 30)
        assert len(started) == 6

    monkeypatch.setattr(forking, "_FORK_LIMIT_S", 0.45)
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    with ours, theirs:
        asyncio.run(main())
