import asyncio
import collections
import contextlib
import os
import random
import sys

import pytest

from tests.support.processes import KILL, SERVERS, error_of, hello, message, resident_mib, value_of
from tests.support.raw import Connection, encode_call, encode_post, encode_request

LEDGER = SERVERS / "ledger.py"
BROKEN = (OSError, asyncio.IncompleteReadError)


@pytest.mark.timeout(400)
async def test_keyed_writes_under_duplicates_disconnects_and_kills(serve, tmp_path):
    chance, ledger, writes = random.Random(5), tmp_path / "ledger", 10_000
    server = serve(LEDGER, "--workers", 2, env={"LEDGER": str(ledger)})
    plan = []
    for entry in range(writes):
        fault = chance.choices([None, "duplicate", "disconnect"], [6, 3, 1])[0]
        plan += [(entry, fault)] * (2 if fault == "duplicate" else 1)
        if entry % 1000 == 500:
            plan.append((None, "kill"))
    acknowledged, unknown, seen = set(), set(), collections.Counter()

    async def settle(connection, entry, fault):
        """Repeat a write under its key until the answer is final, as a client should."""
        request = encode_call("write", id=entry, entry=entry, idempotencyKey=f"{entry!s:>016}")
        while True:
            try:
                if fault == "kill":
                    os.kill(value_of(await connection.exchange(encode_call("pid"))), KILL)
                    return seen.update(["kill"])
                if fault == "disconnect":
                    fault = await connection.send(request)
                    await asyncio.sleep(entry % 7 / 1000)
                    connection.close()
                reply = await connection.exchange(request)
            except BROKEN:
                seen["broken"] += 1
                connection.close()
                continue
            if "isError" not in reply["result"]:
                assert reply["id"] == value_of(reply) == entry
                seen["replay"] += "_replay" in reply["result"]["structuredContent"]
                return acknowledged.add(entry)
            error = error_of(reply)
            seen[error["code"]] += 1
            if error["code"] == "OUTCOME_UNKNOWN":
                return unknown.add(entry)
            assert error["retryable"], error
            await asyncio.sleep(0.05)

    async def client(steps):
        with contextlib.closing(Connection(server.port)) as connection:
            for entry, fault in steps:
                await settle(connection, entry, fault)

    steps = iter(plan)
    await asyncio.gather(*(client(steps) for _ in range(48)))

    written = collections.Counter(
        int(n) for part in tmp_path.glob("ledger.*") for n in part.read_text().split()
    )
    print(f"{len(acknowledged)} acknowledged, {len(unknown)} unknown, {len(written)} written; {dict(seen)}")
    assert max(written.values()) == 1
    assert acknowledged <= written.keys()
    assert len(acknowledged | unknown) == writes
    assert 0 < len(unknown) <= 48 * seen["kill"]
    assert seen["kill"] == 10
    assert min(seen["replay"], seen["broken"], seen["IN_PROGRESS"]) > 0


async def test_at_ten_times_its_capacity_it_refuses_stays_flat_and_recovers(serve, connect):
    server = serve(LEDGER, "--max-calls", 40)
    connections = [connect(server.port) for _ in range(200)]
    holders, others = connections[:20], connections[20:]
    for connection in holders:
        await connection.send(encode_call("hold", seconds=50))
    await asyncio.sleep(0.5)

    async def flood(rounds):
        """Each refusal comes while all 20 slots are still held, so none waited for one."""
        for _ in range(rounds):
            replies = await asyncio.gather(
                *(each.exchange(encode_call("hold", seconds=0)) for each in others)
            )
            assert {(error_of(reply)["code"], error_of(reply)["retryAfter"]) for reply in replies} == {
                ("OVERLOADED", 1)
            }
        return resident_mib(server.process.pid)

    before = await flood(20)
    assert await flood(100) - before < 5
    assert value_of(await others[0].exchange(encode_call("pid"))) == server.process.pid
    for connection in holders:
        connection.close()
    await asyncio.sleep(0.5)
    replies = await asyncio.gather(
        *(each.exchange(encode_call("hold", seconds=0.05)) for each in others[:20])
    )
    assert [value_of(reply) for reply in replies] == [0.05] * 20


@pytest.mark.timeout(300)
async def test_abandoned_handshakes_leave_nothing_behind(serve):
    server, request = serve(LEDGER), encode_post(message("initialize", hello()), {})

    async def shake(count):
        with contextlib.closing(Connection(server.port)) as connection:
            for _ in range(count):
                assert "result" in await connection.exchange(request)

    await asyncio.gather(*(shake(200) for _ in range(25)))
    before = resident_mib(server.process.pid)
    await asyncio.gather(*(shake(4000) for _ in range(25)))
    after = resident_mib(server.process.pid)
    print(f"{before:.1f} MiB before and {after:.1f} MiB after 100,000 handshakes")
    assert after - before < 3


async def test_calls_are_served_beside_many_open_streams(serve, connect):
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    server = serve(LEDGER)
    listen = encode_request("subscriptions/listen", {"notifications": {}}, accept="text/event-stream")
    for _ in range(2000):
        stream = connect(server.port)
        await stream.send(listen)
        assert b"text/event-stream" in await stream.head()
    with contextlib.closing(Connection(server.port)) as connection:
        assert value_of(await connection.exchange(encode_call("hold", seconds=0))) == 0
