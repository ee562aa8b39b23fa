"""Only Windows needs a pacer, but it works on any loop."""

import asyncio
import random
import socket

import pytest

from tiebeam.serve.pacing import Pacer

DATA = random.Random(1).randbytes(30 * 2**20)


class Sender(asyncio.Protocol):
    def __init__(self):
        self.pauses, self.is_lost = [], asyncio.Event()

    def connection_made(self, transport):
        self.transport = transport
        transport.writelines([b"head", DATA])
        transport.write(b"tail")

    def pause_writing(self):
        self.pauses.append("pause")

    def resume_writing(self):
        self.pauses.append("resume")

    def connection_lost(self, exc):
        self.is_lost.set()


@pytest.fixture
async def ends():
    near, far = socket.socketpair()
    sender = Sender()
    await asyncio.get_running_loop().connect_accepted_socket(lambda: Pacer(sender), near)
    reader, writer = await asyncio.open_connection(sock=far)
    yield sender, reader, writer
    writer.close()


@pytest.mark.parametrize("closer", ["sender", "reader"])
async def test_progress_shows_and_all_arrives_before_the_end(ends, closer):
    sender, reader, writer = ends
    sender.transport.close() if closer == "sender" else writer.write_eof()
    before = sender.transport.get_write_buffer_size()
    first = await reader.readexactly(len(DATA) // 2)
    assert 0 < sender.transport.get_write_buffer_size() < before
    assert (sender.transport.is_closing(), sender.pauses) == (True, ["pause"])
    is_whole = first + await reader.read() == b"head" + DATA + b"tail"
    assert is_whole
    await sender.is_lost.wait()


async def test_the_writer_resumes_once_all_has_gone(ends):
    sender, reader, _ = ends
    await reader.readexactly(len(DATA) + 8)
    sender.transport.close()
    await sender.is_lost.wait()
    assert sender.pauses == ["pause", "resume"]


async def test_aborting_frees_what_is_held(ends):
    sender, _, _ = ends
    sender.transport.abort()
    await sender.is_lost.wait()
    assert sender.transport.get_write_buffer_size() == 0
