"""A channel's bytes: cut at random, and held back for a moment."""

import asyncio
import random
import socket

from hotbed.protocol.channel import Channel
from tests.harness_host.model.rig import on_uvloop
from tests.support.fuzzing import SEEDS, pieces


@on_uvloop
async def test_a_channel_gives_every_whole_line_however_it_arrives():
    for seed in SEEDS:
        chance, lines, closed = random.Random(seed), [], asyncio.Event()
        data = bytes(chance.choices(b"\n\r\0\xff{a", k=chance.randrange(60)))
        ours, theirs = socket.socketpair()
        Channel(ours, lines.append, closed.set)
        with theirs:
            for piece in pieces(data, chance):
                theirs.sendall(piece)
                await asyncio.sleep(0)
        await closed.wait()
        assert lines == data.split(b"\n")[:-1], seed


@on_uvloop
async def test_corked_frames_leave_when_the_block_ends_or_lasts_or_one_cannot_wait():
    ours, theirs = socket.socketpair()
    channel, received = Channel(ours, print, list), asyncio.Queue()
    reader = Channel(theirs, received.put_nowait, list)
    with channel.corked():
        channel.send_line(b"until the end")
        await asyncio.sleep(0)
        assert not channel.flushed
    assert await received.get() == b"until the end"
    with channel.corked():
        channel.send_line(b"first")
        channel.send_line(b"urgent", at_once=True)
        assert channel.flushed
        channel.send_line(b"until the limit")
        assert [await received.get() for _ in range(3)] == [b"first", b"urgent", b"until the limit"]
    channel.close()
    reader.close()
