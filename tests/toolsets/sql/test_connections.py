import asyncio
import contextlib
import os
import random
import sqlite3

import psycopg
import pytest

from tests.support.library import until
from tests.support.processes import eventually
from tests.support.sql import ENDLESS, SLEEPERS, TIME_TO_CONNECT, TOOLS, on, query, rows
from tiebeam import Caller


@on("postgres", "mysql")
async def test_a_lost_connection(db):
    kill, sleep, sessions = {
        "postgres": (
            "SELECT pg_terminate_backend({}, 5000)",
            "pg_sleep(100)",
            "SELECT pid FROM pg_stat_activity WHERE usename = 'app'",
        ),
        "mysql": (
            "KILL {}",
            "SLEEP(100)",
            "SELECT id FROM information_schema.processlist WHERE user = 'app'",
        ),
    }[db.kind]
    slow = {"statement": f"UPDATE orders SET note = (SELECT {sleep})", "write": True}
    eventually(lambda: not db.run(sessions))
    async with db.client(tools=TOOLS | {"slow": slow}, query=False) as client:
        await client.call_tool("add", {"id": 4, "note": "d"})
        db.run(kill.format(*eventually(lambda: len(found := db.run(sessions)) == 1 and found[0])))
        assert (await client.call_tool("add", {"id": 5, "note": "e"})).data["affected"] == 1
        running = asyncio.create_task(client.call_tool("slow"))
        await until(lambda: db.run(SLEEPERS[db.kind]))
        db.run(kill.format(*db.run(SLEEPERS[db.kind])[0]))
        error = (await running).error
    assert (error["code"], error["retryable"]) == ("OUTCOME_UNKNOWN", False)


async def mixed_work(client, count):
    async def one(id):
        assert (await client.call_tool("add", {"id": id, "note": f"n{id}"})).data["affected"] == 1
        assert (await client.call_tool("add", {"id": id, "note": ""})).error["code"] == "CONFLICT"
        right = [{"id": id, "note": f"n{id}"}]
        assert (await client.call_tool("find", {"id": id})).data["rows"] == right
        assert await rows(client, f"SELECT * FROM orders WHERE id = {id}") == right

    await asyncio.gather(*map(one, range(10, 10 + count)))


async def test_calls_at_once_each_get_their_own_answer(db):
    async with db.client(connections=3) as client:
        await mixed_work(client, 40)


@on("sqlite", "postgres", "mysql")
async def test_a_loop_that_cannot_watch_sockets_as_on_windows(db, monkeypatch):
    def refuse(*_):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.get_running_loop(), "add_reader", refuse)
    async with db.client(connections=2, time_limit=1 + TIME_TO_CONNECT) as client:
        await mixed_work(client, 4)
        assert (await query(client, ENDLESS[db.kind])).error["code"] == "TIMEOUT"


@on("postgres", "mysql")
async def test_a_read_survives_the_loss_of_an_idle_connection(db):
    async with db.client() as client:
        for _ in range(2):
            assert (await client.call_tool("find", {"id": 1})).data["rows"]
            assert await rows(client, "SELECT 1 AS n")
            if db.kind == "postgres":
                db.run("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'app'")
                continue
            for (id,) in db.run("SELECT id FROM information_schema.processlist WHERE user = 'app'"):
                with contextlib.suppress(db.admin.OperationalError):  # An earlier test's may be ending.
                    db.run(f"KILL {id}")


@on("pgbouncer")
async def test_nothing_stays_in_a_poolers_sessions(db):
    async with db.client(url=f"{db.url}?schema=public", connections=3) as client:
        await mixed_work(client, 6)
    asked = "SELECT current_setting('statement_timeout'), current_setting('transaction_read_only'), count(*)"
    with psycopg.connect(db.url) as one, psycopg.connect(db.url) as other:
        for connection in one, other:
            assert connection.execute(f"{asked} FROM pg_prepared_statements").fetchall() == [("0", "off", 0)]


@on("postgres")
@pytest.mark.parametrize("options", ["", "?pgbouncer=true"])
async def test_a_call_is_one_round_trip_and_takes_no_thread(db, options, monkeypatch):
    directions = []

    async def relay(reader, writer):
        async def pump(source, sink, direction):
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(65536):
                    directions.append(direction)
                    sink.write(data)

        upstream = await asyncio.open_connection("127.0.0.1", db.server.port)
        await asyncio.gather(pump(reader, upstream[1], "out"), pump(upstream[0], writer, "in"))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as listener:
        url = db.url.replace(f":{db.server.port}/", f":{listener.sockets[0].getsockname()[1]}/") + options
        async with db.client(url=url) as client:
            for id in 10, 11:
                directions.clear()
                assert not (await client.call_tool("add", {"id": id, "note": "x"})).is_error
                assert (await client.call_tool("find", {"id": id})).data["rows"]
                assert await rows(client, "SELECT * FROM orders")
                monkeypatch.setattr("concurrent.futures.ThreadPoolExecutor.submit", None)
            monkeypatch.undo()
            assert directions.count("out") == 3


async def test_random_cancels_lose_no_turn_and_mix_up_no_answer(db):
    chance = random.Random(5)
    async with db.client(connections=2) as client:

        async def one(id):
            client.caller = Caller(chance.choice(["anonymous", "ann", "bob"]))
            if id % 3 == 0:
                assert (await client.call_tool("add", {"id": 10 + id, "note": "x"})).data["affected"] == 1
            elif id % 3 == 1:
                assert (await client.call_tool("find", {"id": 2})).data["rows"] == [{"id": 2, "note": "b"}]
            else:
                assert await rows(client, f"SELECT {id} AS n") == [{"n": id}]

        for start in range(0, 36, 6):
            calls = [asyncio.create_task(one(id)) for id in range(start, start + 6)]
            for each in chance.sample(calls, 2):
                await asyncio.sleep(chance.choice([0, 0, 0.0005, 0.003]))
                each.cancel()
            for outcome in await asyncio.gather(*calls, return_exceptions=True):
                assert not isinstance(outcome, Exception), outcome


@on("sqlite")
async def test_a_cut_result_keeps_no_lock_on_the_file(db):
    async with db.client(tools={"all": {"statement": "SELECT * FROM orders", "max_rows": 1}}) as client:
        for _ in range(3):
            assert (await client.call_tool("all")).data["truncated"]
            db.run("PRAGMA busy_timeout = 0", "BEGIN EXCLUSIVE", "COMMIT")


@on("sqlite")
async def test_a_file_that_is_replaced_is_read_anew(db, tmp_path):
    async with db.client() as client:
        for note in "a", "new":
            for _ in range(3):
                assert (await client.call_tool("find", {"id": 1})).data["rows"] == [{"id": 1, "note": note}]
            assert await rows(client, "SELECT note FROM orders WHERE id = 1") == [{"note": note}]
            with contextlib.closing(sqlite3.connect(tmp_path / "next.db")) as admin:
                admin.executescript("CREATE TABLE orders (id, note); INSERT INTO orders VALUES (1, 'new')")
            os.replace(tmp_path / "next.db", db.path)


@on("sqlite")
async def test_a_locked_file_does_not_hold_up_the_event_loop(db):
    async with db.client() as client:
        for _ in range(3):
            await client.call_tool("find", {"id": 1})
        db.run("BEGIN EXCLUSIVE")
        waiting = asyncio.create_task(client.call_tool("find", {"id": 1}))
        await asyncio.sleep(0.1)
        assert not waiting.done()
        db.run("COMMIT")
        assert (await waiting).data["rows"] == [{"id": 1, "note": "a"}]
