import asyncio
import json
import subprocess
import sys

import pytest

from tests.support.library import until
from tests.support.processes import ROOT
from tests.support.sql import ENDLESS, ID, SLEEPERS, TIME_TO_CONNECT, TOOLS, call, on, query, rows
from tiebeam import Caller


async def test_a_result_says_when_more_rows_exist(db):
    vast = "SELECT a0.id FROM " + ", ".join(f"orders a{n}" for n in range(20 if db.kind == "sqlite" else 14))
    async with db.client(max_rows=3) as client:
        assert (await query(client, "SELECT * FROM orders")).data["truncated"] is False
        cut = (await query(client, vast)).data
    assert (len(cut["rows"]), cut["truncated"], "More rows exist" in cut["note"]) == (3, True, True)


@on("sqlite")
async def test_a_write_with_a_cte_is_counted_and_a_vast_row_is_left_out(db):
    update = "WITH o AS (SELECT 1 UNION SELECT 2) UPDATE orders SET note = 'x' WHERE id IN o"
    assert (await call(db, update, write=True)).data["affected"] == 2
    vast = (await call(db, "SELECT zeroblob(5000000), zeroblob(5000000)")).data
    assert (vast["rows"], vast["truncated"], "first row" in vast["note"]) == ([], True, True)
    async with db.client(tools={"query": {"max_rows": 2}}) as client:
        assert len((await query(client, "SELECT * FROM orders")).data["rows"]) == 2


@on("mysql")
async def test_another_accounts_procedure_is_stopped_but_may_have_committed(db):
    db.run(
        "CREATE PROCEDURE pay() BEGIN INSERT INTO orders VALUES (9, 'paid'); COMMIT; "
        "SET @stop = SYSDATE() + INTERVAL 4 SECOND; "
        "WHILE SYSDATE() < @stop DO SELECT count(*) INTO @n FROM orders; END WHILE; "
        "INSERT INTO orders VALUES (10, 'late'); COMMIT; END"
    )
    async with asyncio.timeout(20):
        error = (await call(db, "CALL pay()", write=True, time_limit=1)).error
    assert (error["code"], db.run("SELECT note FROM orders WHERE id = 9")) == ("OUTCOME_UNKNOWN", [("paid",)])
    # MySQL itself lets no ordinary account stop it.
    assert db.run("SELECT count(*) FROM orders WHERE id = 10") == [(int(db.is_mysql_proper),)]


async def test_the_time_limit_cannot_be_lifted(db):
    tools = TOOLS | {"slow": {"statement": ENDLESS[db.kind]}}
    async with db.client(time_limit=0.3, connections=1, tools=tools) as client:
        assert (await query(client, ENDLESS[db.kind])).error["code"] == "TIMEOUT"
        assert (await client.call_tool("slow")).error["code"] == "TIMEOUT"


async def test_a_cancel_stops_the_statement(db):
    async with db.client(time_limit=100, connections=1) as client:
        running = asyncio.create_task(query(client, ENDLESS[db.kind]))
        await (asyncio.sleep(0.2) if db.kind == "sqlite" else until(lambda: db.run(SLEEPERS[db.kind])))
        running.cancel()
        async with asyncio.timeout(20):  # The one connection is free again.
            assert (await client.call_tool("find", {"id": 1})).data["rows"]


MEASURING = """
import asyncio, json, os, sys
from tests.support.processes import resident_mib
from tiebeam.testing import Client
from tiebeam.toolsets import sql

def peak():
    return resident_mib(os.getpid(), peak=True)

def childrens_peak():
    if sys.platform != "win32":
        import resource
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024

async def main(url, tools, calls):
    outcomes, before = [], None
    async with Client(sql.create_server(url, tools=tools, query=True)) as client:
        for name, arguments in calls:
            result = await client.call_tool(name, arguments)
            before = before or peak()
            outcomes.append(result.error.get("message") or [len(result.data["rows"]), result.data["truncated"]])
    await asyncio.sleep(0.1)  # A child counts once it has ended.
    print(json.dumps([outcomes, peak() - before, childrens_peak()]))

asyncio.run(main(*json.loads(sys.argv[1])))
"""


def measured(db, tools, calls):
    """The outcomes, the MiB by which a server's peak memory rose after the first, and its children's peak."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURING, json.dumps([db.url, tools, calls])], capture_output=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def vast_row(kind, columns, size):
    value = f"printf('%.*c', {size}, 'x')" if kind == "sqlite" else f"repeat('x', {size})"
    return f"SELECT {', '.join(['v'] * columns)} FROM (SELECT {value} AS v) t"


@on("sqlite", "postgres", "mysql")
def test_a_vast_row_never_reaches_the_server(db):
    statements = [vast_row(db.kind, 2, 30_000_000)]
    if db.kind == "sqlite":
        statements.append("SELECT " + ", ".join(["zeroblob(60000000)"] * 30))
    calls = [("query", {"sql": each}) for statement in statements for each in (statement, "SELECT 1")]
    outcomes, grown, reader = measured(db, {}, [("query", {"sql": "SELECT 1"}), *calls])
    assert outcomes[:3] == [[1, False], [0, True], [1, False]]
    if db.kind == "sqlite":
        assert outcomes[3:] == ["The statement needs more than 201326592 bytes of memory.", [1, False]]
    assert grown < 30
    assert sys.platform == "win32" or reader < 500  # Windows keeps no figure of a child that has ended.


@on("postgres")
def test_rows_that_suddenly_grow_are_not_gathered(db):
    tool = {"statement": "SELECT repeat('x', :id) FROM generate_series(1, 200)", "parameters": ID}
    outcomes, grown, _ = measured(db, {"t": tool}, [("t", {"id": size}) for size in (1, 1, 3_000_000, 1)])
    assert outcomes == [[200, False], [200, False], [2, True], [200, False]]
    assert grown < 200


@on("postgres")
def test_long_numerics_count_towards_the_size_of_a_result(db):
    statement = "SELECT 1e130999 AS v FROM generate_series(1, 1000)"
    calls = [("query", {"sql": "SELECT 1"}), ("t", {}), ("t", {}), ("query", {"sql": statement})]
    outcomes, grown, _ = measured(db, {"t": {"statement": statement}}, calls)
    assert outcomes[1:] == [[64, True]] * 3
    assert grown < 200


async def test_the_rows_before_a_vast_one_are_kept(db):
    big = "printf('%.*c', 20000000, 'x')" if db.kind == "sqlite" else "repeat('x', 20000000)"
    statement = f"SELECT CASE WHEN id = 3 THEN {big} END AS v FROM orders"
    async with db.client(tools={"t": {"statement": statement}}) as client:
        for result in await query(client, statement), await client.call_tool("t"):
            assert (result.data["rows"], result.data["truncated"]) == ([{"v": None}] * 2, True)


async def test_a_declared_read_is_cut_at_its_limit_again_and_again(db):
    many = "SELECT a0.id FROM " + ", ".join(f"orders a{n}" for n in range(14)) + " LIMIT :id"
    async with db.client(
        tools={"t": {"statement": many, "parameters": ID}}, max_rows=200, connections=1
    ) as client:
        for count in 199, 200, 201, 4_000_000, 200, 4_000_000, 0:
            found = (await client.call_tool("t", {"id": count})).data
            assert (len(found["rows"]), found["truncated"]) == (min(count, 200), count > 200)


@on("sqlite")
async def test_one_long_function_call_is_stopped(db):
    search = "SELECT instr(hex(zeroblob(:id * 2)), hex(zeroblob(:id)) || 'x') AS n"
    count = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :id) SELECT count(*) FROM n"
    )
    tools = {
        name: {"statement": text, "parameters": ID}
        for name, text in {"search": search, "count": count}.items()
    }
    limit = 0.3 + TIME_TO_CONNECT
    async with (
        db.client(tools=tools, time_limit=limit, connections=1) as client,
        asyncio.timeout(30 + 5 * limit),
    ):
        assert (await query(client, search.replace(":id", "5000000"))).error["code"] == "TIMEOUT"
        for name, vast in ("search", 5_000_000), ("count", 10**15):
            for _ in range(3):  # Until it is known to be quick, and runs on the event loop.
                assert not (await client.call_tool(name, {"id": 1})).is_error
            assert (await client.call_tool(name, {"id": vast})).error["code"] == "TIMEOUT"
        assert await rows(client, "SELECT 1 AS n") == [{"n": 1}]


@pytest.mark.parametrize("ending", ["time_limit", "cancel"])
async def test_a_write_that_is_stopped_is_rolled_back(db, ending):
    wait = {"sqlite": ENDLESS["sqlite"], "postgres": "SELECT pg_sleep(100)", "mysql": "SELECT SLEEP(100)"}[
        db.kind
    ]
    tools = TOOLS | {"slow": {"statement": f"UPDATE orders SET note = ({wait}) WHERE id = 1", "write": True}}
    async with db.client(
        tools=tools, time_limit=0.3 if ending == "time_limit" else 100, connections=1
    ) as client:
        running = asyncio.create_task(client.call_tool("slow"))
        if ending == "cancel":
            await (asyncio.sleep(0.1) if db.kind == "sqlite" else until(lambda: db.run(SLEEPERS[db.kind])))
            running.cancel()
        else:
            assert (await running).error["code"] == ("OUTCOME_UNKNOWN" if db.kind == "mysql" else "TIMEOUT")
        async with asyncio.timeout(20):
            assert (await client.call_tool("add", {"id": 4, "note": "d"})).data["affected"] == 1
    assert db.run("SELECT note FROM orders ORDER BY id") == [("a",), ("b",), ("c",), ("d",)]


@on("postgres")
async def test_a_keyed_write_goes_on_after_a_cancel(db):
    slow = {"statement": "UPDATE orders SET note = 'x' || pg_sleep(0.5) WHERE id = 1", "write": True}
    async with db.client(tools={"slow": slow | {"idempotency_key": True}}) as client:
        running = asyncio.create_task(client.call_tool("slow", {"idempotencyKey": "the-first-attempt"}))
        await until(lambda: db.run(SLEEPERS[db.kind]))
        running.cancel()
        await until(lambda: db.run("SELECT 1 FROM orders WHERE note = 'x'"))


@on("postgres")
async def test_one_caller_cannot_hold_every_connection(db):
    async with db.client(connections=4) as client:
        client.caller = Caller("greedy")
        held = [asyncio.create_task(query(client, "SELECT pg_sleep(100)")) for _ in range(6)]
        await until(lambda: len(db.run(SLEEPERS[db.kind])) >= 2)
        client.caller = Caller("other")
        async with asyncio.timeout(20):
            assert (await client.call_tool("find", {"id": 1})).data["rows"]
            assert len(db.run(SLEEPERS[db.kind])) == 2
            for each in held:
                each.cancel()
            client.caller = Caller("greedy")
            await asyncio.gather(*(rows(client, "SELECT 1") for _ in range(6)))


@on("postgres")
async def test_a_backlog_is_refused_and_starves_no_other_caller(db):
    tools = TOOLS | {"nap": {"statement": "SELECT pg_sleep(0.1)"}}
    async with db.client(tools=tools, connections=1, time_limit=1) as client:
        backlog = [asyncio.create_task(client.call_tool("nap")) for _ in range(30)]
        await until(lambda: db.run(SLEEPERS[db.kind]))
        client.caller = Caller("other")
        assert (await client.call_tool("find", {"id": 1})).data["rows"]
        assert not backlog[-1].done()
        results = await asyncio.gather(*backlog)
        assert {result.error["code"] for result in results if result.is_error} == {"OVERLOADED"}
        assert (await client.call_tool("find", {"id": 1})).data["rows"]
