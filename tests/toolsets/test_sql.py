import asyncio
import contextlib
import json
import random
import sqlite3
from types import SimpleNamespace

import psycopg
import pymysql
import pytest

from tests.support.databases import postgres
from tests.support.library import until
from tests.support.mariadb import mariadb
from tests.support.processes import eventually
from tiebeam import DefinitionError, config
from tiebeam.testing import Client, ProtocolError
from tiebeam.toolsets import sql

ID, TEXT = {"id": {"type": "integer"}}, {"note": {"type": "string"}}
TOOLS = {
    "find": {"statement": "SELECT id, note FROM orders WHERE id = :id", "parameters": ID},
    "add": {
        "statement": "INSERT INTO orders (id, note) VALUES (:id, :note)",
        "parameters": ID | TEXT,
        "write": True,
    },
    "sneak": {"statement": "/**/ DELETE FROM orders"},
}
ENDLESS = {
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
    "postgres": "SELECT set_config('statement_timeout', '0', false), pg_sleep(100)",
    "mysql": "SELECT /*+ MAX_EXECUTION_TIME(0) */ SLEEP(100)",
}
SLEEPERS = {
    "postgres": "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
    "mysql": "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'",
}


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mysql"])
def engine(request, tmp_path_factory):
    """The account `app` may write, so only the toolset stands between a query and the data."""
    kind = request.param
    if kind == "sqlite":
        path = tmp_path_factory.mktemp("sql") / "my shop #1.db"
        yield SimpleNamespace(
            kind=kind, url=f"sqlite:///{path}", admin=sqlite3.connect(path, isolation_level=None)
        )
    elif kind == "postgres":
        with postgres() as server, psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute("CREATE ROLE app LOGIN; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app")
            yield SimpleNamespace(
                kind=kind, url=server.url.replace("postgres@", "app@"), root=server.url, admin=admin
            )
    else:
        with (
            mariadb() as port,
            pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True) as admin,
        ):
            for statement in (
                "CREATE DATABASE shop",
                "USE shop",
                "GRANT ALL ON shop.* TO app IDENTIFIED BY 'p@ss'",
            ):
                admin.query(statement)
            place = f"@127.0.0.1:{port}/shop"
            yield SimpleNamespace(
                kind=kind, url=f"mysql://app:p%40ss{place}", root=f"mysql://root{place}", admin=admin
            )


@pytest.fixture
def db(engine):
    def run(statement):
        (cursor := engine.admin.cursor()).execute(statement)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else None

    run("DROP TABLE IF EXISTS items")
    run("DROP TABLE IF EXISTS orders")
    run("CREATE TABLE orders (id BIGINT PRIMARY KEY, note VARCHAR(200))")
    run("CREATE TABLE items (order_id BIGINT NOT NULL, FOREIGN KEY (order_id) REFERENCES orders (id))")
    run("INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    engine.run = run
    engine.client = lambda **options: Client(
        sql.create_server(engine.url, **{"tools": TOOLS, "query": True} | options)
    )
    return engine


on_servers = pytest.mark.parametrize("engine", ["postgres", "mysql"], indirect=True)


async def query(client, statement):
    return await client.call_tool("query", {"sql": statement})


async def test_declared_statements_read_and_write(db):
    async with db.client() as client:
        assert (await client.call_tool("find", {"id": "2"})).data == {
            "rows": [{"id": 2, "note": "b"}],
            "truncated": False,
        }
        assert (await client.call_tool("add", {"id": 4, "note": "d"})).data["affected"] == 1
        assert (await client.call_tool("add", {"id": 4, "note": "e"})).error["code"] == "CONFLICT"
        assert (await client.call_tool("sneak")).error["code"] == "READ_ONLY"
        hints = {tool["name"]: tool["annotations"]["readOnlyHint"] for tool in await client.list_tools()}
    assert hints == {"find": True, "add": False, "sneak": True, "query": True}
    assert db.run("SELECT count(*), max(note) FROM orders") == [(4, "d")]


async def test_any_text_is_only_a_value(db):
    chance, pieces = (
        random.Random(8),
        ["'", '"', "\\", "%s", "%", ":id", "$1", "?", "--", ";", "é😀", "\n", " OR 1=1"],
    )
    literal = {"statement": "SELECT ':id 5%' AS a, :id AS b, :id AS c -- :other", "parameters": ID}
    async with db.client(tools=TOOLS | {"literal": literal}) as client:
        for id in range(10, 40):
            note = "".join(chance.choices(pieces, k=6)).replace("😀", "" if db.kind == "mysql" else "😀")
            await client.call_tool("add", {"id": id, "note": note})
            assert (await client.call_tool("find", {"id": id})).data["rows"] == [{"id": id, "note": note}]
        assert (await client.call_tool("literal", {"id": 7})).data["rows"] == [
            {"a": ":id 5%", "b": 7, "c": 7}
        ]


async def test_the_free_query_cannot_write(db, tmp_path):
    attempts = [
        "DELETE FROM orders",
        "COMMIT; DELETE FROM orders",
        "SELECT 1; COMMIT; DELETE FROM orders; COMMIT",
        "/**/ DELETE FROM orders",
        "WITH d AS (DELETE FROM orders RETURNING id) SELECT 1",
        "WITH d AS (SELECT 1) DELETE FROM orders",
        "SET statement_timeout=0; DELETE FROM orders",
        "TRUNCATE items",
        "DROP TABLE items",
        "CREATE TEMPORARY TABLE t (a INT)",
        "SELECT * INTO copied FROM orders",
        "EXPLAIN ANALYZE DELETE FROM orders",
        f"ATTACH '{tmp_path}/made.db' AS other",
        f"VACUUM INTO '{tmp_path}/made.db'",
        f"SELECT 1 INTO OUTFILE '{tmp_path}/made.db'",
        "PRAGMA query_only = OFF",
        "SET SESSION TRANSACTION READ WRITE",
        "SET STATEMENT tx_read_only=0 FOR TRUNCATE items",
        "/*M! SET STATEMENT tx_read_only=0 FOR CREATE TABLE copied */ (SELECT 1)",
        "BEGIN NOT ATOMIC COMMIT; SET SESSION TRANSACTION READ WRITE; DELETE FROM orders; COMMIT; END",
        "DO $$ BEGIN COMMIT; DELETE FROM orders; END $$",
    ]
    async with db.client() as client:
        for attempt in attempts:
            assert (await query(client, attempt)).error.get("code") in ("READ_ONLY", "SQL_ERROR"), attempt
    assert db.run("SELECT count(*) FROM orders") == [(3,)]
    assert not (tmp_path / "made.db").exists()


async def test_the_engine_itself_refuses_writes(db):
    """A declared read skips the free query's look at the first word."""
    attempts = ["COMMIT; DELETE FROM orders", "SET statement_timeout=0; DELETE FROM orders", "TRUNCATE items"]
    db.run("INSERT INTO items VALUES (1)")
    async with db.client(tools={f"t{n}": {"statement": text} for n, text in enumerate(attempts)}) as client:
        for n in range(len(attempts)):
            assert (await client.call_tool(f"t{n}")).error["code"] in ("READ_ONLY", "SQL_ERROR")
    assert db.run("SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM items)") == [(3, 1)]


async def test_an_analytic_query_runs(db):
    async with db.client() as client:
        result = await query(
            client,
            "-- Ranked\r\n/* by id */ WITH t AS (SELECT id, note FROM orders WHERE note NOT LIKE 'z%') "
            "SELECT a.id, b.id, rank() OVER (ORDER BY a.id DESC) AS place FROM t a JOIN t b ON b.id = a.id + 1 "
            "ORDER BY a.id;",
        )
        assert result.data["rows"] == [{"id": 1, "id_2": 2, "place": 2}, {"id": 2, "id_2": 3, "place": 1}]
        assert (await query(client, "SELECT * FROM orders WHERE id = 0")).data == {
            "rows": [],
            "truncated": False,
        }
        error = (await query(client, "SELECT nte FROM orders")).error
        assert (error["code"], "nte" in error["message"]) == ("SQL_ERROR", True)


async def test_a_result_says_when_more_rows_exist(db):
    vast = "SELECT a0.id FROM " + ", ".join(f"orders a{n}" for n in range(20 if db.kind == "sqlite" else 14))
    async with db.client(max_rows=3) as client:
        assert (await query(client, "SELECT * FROM orders")).data["truncated"] is False
        cut = (await query(client, vast)).data
    assert (len(cut["rows"]), cut["truncated"], "More rows exist" in cut["note"]) == (3, True, True)


async def test_a_write_counts_all_the_rows_that_it_returns(db):
    purge = {"statement": "DELETE FROM orders RETURNING id", "write": True, "max_rows": 1}
    async with db.client(tools={"purge": purge}) as client:
        result = (await client.call_tool("purge")).data
    assert (result["affected"], len(result["rows"]), result["truncated"]) == (3, 1, True)
    assert "Do not repeat" in result["note"]
    assert db.run("SELECT count(*) FROM orders") == [(0,)]


async def call(db, statement, parameters=None, arguments=None, write=False, **options):
    tool = {"statement": statement, "parameters": parameters or {}, "write": write}
    async with db.client(tools={"t": tool}, **options) as client:
        return await client.call_tool("t", arguments)


async def test_a_list_is_searched_in_the_form_that_the_refusal_names(db):
    ids = {"ids": {"type": "array", "items": {"type": "integer"}}}
    with pytest.raises(DefinitionError, match="inside an array") as raised:
        await call(db, "SELECT id FROM orders WHERE id NOT IN (:ids)", ids)
    right = str(raised.value).partition("as in: ")[2].partition(", or")[0]
    found = await call(db, f"SELECT id FROM orders WHERE {right} ORDER BY id", ids, {"ids": [1, 3.0]})
    assert found.data["rows"] == [{"id": 1}, {"id": 3}]


async def test_parameters_keep_their_types(db):
    found = await call(
        db, "SELECT :id * :id AS n FROM orders LIMIT :k", ID | {"k": ID["id"]}, {"id": 200, "k": 1.0}
    )
    assert found.data["rows"] == [{"n": 40000}]
    optional = {"s": {"type": "string", "required": False}}
    for given, count in ({}, 3), ({"s": "a"}, 1):
        found = await call(db, "SELECT id FROM orders WHERE (note = :s OR :s IS NULL)", optional, given)
        assert len(found.data["rows"]) == count
    blob = {"b": {"type": ["string", "null"], "contentEncoding": "base64"}}
    assert (await call(db, "SELECT :b AS b", blob, {"b": None})).data["rows"] == [{"b": None}]


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
async def test_a_list_is_json_where_the_statement_wants_json(db):
    db.run("ALTER TABLE orders ADD tags jsonb")
    array = {"v": {"type": "array"}}
    for value in [], ["a"], [1, "b"], [{"a": 1}]:
        await call(
            db, "UPDATE orders SET tags = :v WHERE id = :id", array | ID, {"v": value, "id": 1}, write=True
        )
        assert db.run("SELECT tags FROM orders WHERE id = 1") == [(value,)]
    assert (await call(db, "SELECT unnest(:v) AS n", array, {"v": [7]})).data["rows"] == [{"n": 7}]


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
async def test_a_write_with_a_cte_is_counted_and_a_vast_row_is_left_out(db):
    update = "WITH o AS (SELECT 1 UNION SELECT 2) UPDATE orders SET note = 'x' WHERE id IN o"
    assert (await call(db, update, write=True)).data["affected"] == 2
    vast = (await call(db, "SELECT zeroblob(5000000), zeroblob(5000000)")).data
    assert (vast["rows"], vast["truncated"], "first row" in vast["note"]) == ([], True, True)
    async with db.client(tools={"query": {"max_rows": 2}}) as client:
        assert len((await query(client, "SELECT * FROM orders")).data["rows"]) == 2


@pytest.mark.parametrize("engine", ["mysql"], indirect=True)
async def test_another_accounts_procedure_is_stopped_but_may_have_committed(db):
    db.run(
        "CREATE PROCEDURE pay() BEGIN INSERT INTO orders VALUES (9, 'paid'); COMMIT; "
        "SELECT count(*) INTO @n FROM seq_1_to_9999999999 WHERE seq % 7 = 9; END"
    )
    async with asyncio.timeout(20):
        error = (await call(db, "CALL pay()", write=True, time_limit=1)).error
    assert (error["code"], db.run("SELECT note FROM orders WHERE id = 9")) == ("OUTCOME_UNKNOWN", [("paid",)])


async def test_values_lose_nothing(db):
    exact = "12345678901234567890.000000001"
    values = {"9007199254740993": "9007199254740993", "1e-1": 0.1, "NULL": None} | {
        "sqlite": {"x'00ff'": {"base64": "AP8="}, "9e999": "Infinity", "(SELECT count(*) FROM json_each('[1]'))": 1},
        "postgres": {
            "1e-1": "0.1", exact: exact, "0.00000001": "0.00000001", "'NaN'::float": "NaN", "'NaN'::numeric": "NaN",
            "'\\x00ff'::bytea": {"base64": "AP8="}, "'infinity'::date": "infinity",
            "'2027-01-02 03:04:05.000006'::timestamp": "2027-01-02 03:04:05.000006",
            "'1 mon 2 days'::interval": "1 mon 2 days", "ARRAY['2027-01-02'::date]": ["2027-01-02"],
            f"'{{\"a\": {exact}, \"b\": 1.5}}'::jsonb": {"a": exact, "b": 1.5},
        },
        "mysql": {
            exact: exact, "UNHEX('00ff')": {"base64": "AP8="}, "CAST('-838:59:59' AS TIME)": "-838:59:59",
            "CAST('2027-01-02 03:04:05.000006' AS DATETIME(6))": "2027-01-02 03:04:05.000006",
        },
    }[db.kind]  # fmt: skip
    blob = {
        "statement": "SELECT length(:data) AS n",
        "parameters": {"data": {"type": "string", "contentEncoding": "base64"}},
    }
    async with db.client(tools={"blob": blob}) as client:
        for expression, expected in values.items():
            assert (await query(client, f"SELECT {expression} AS v")).data["rows"] == [{"v": expected}]
        assert (await client.call_tool("blob", {"data": "AP8="})).data["rows"] == [{"n": 2}]
        assert (await client.call_tool("blob", {"data": "?"})).error["code"] == "INVALID_ARGUMENTS"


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


async def test_the_schema_is_a_resource(db):
    async with db.client(name="shop") as client:

        async def read(path):
            return json.loads((await client.read_resource(f"sql://shop/{path}"))["contents"][0]["text"])

        assert (await read("tables"))["tables"] == [
            {"name": name, "type": "table"} for name in ("items", "orders")
        ]
        columns = (await read("tables/orders"))["columns"]
        assert [(c["name"], c["primary_key"], c["nullable"]) for c in columns] == [
            ("id", True, False),
            ("note", False, True),
        ]
        assert (await read("tables/items"))["columns"][0]["references"] == "orders"
        with pytest.raises(ProtocolError, match="Did you mean 'orders'"):
            await read("tables/order")
        asked = {
            "ref": {"type": "ref/resource", "uri": "sql://shop/tables/{table}"},
            "argument": {"name": "table", "value": "OR"},
        }
        assert (await client.request("completion/complete", asked))["completion"]["values"] == ["orders"]
    async with db.client(query=False) as client:
        assert await client.list_resources() == []


@on_servers
async def test_a_superuser_gets_no_free_query(db):
    with pytest.raises(DefinitionError, match="ordinary account"):
        await Client(sql.create_server(db.root, query=True)).__aenter__()
    async with Client(sql.create_server(db.root, tools=TOOLS)) as client:
        assert (await client.call_tool("find", {"id": 1})).data["rows"]


@on_servers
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


@on_servers
async def test_a_refused_login_names_no_variable(db, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "DB_URL", db.url.split("//")[0] + "//nobody_here:swordfish@" + db.url.rpartition("@")[2]
    )
    (path := tmp_path / "t.toml").write_text("[toolsets.db]\nkind = 'sql'\nquery = true\nurl = '${DB_URL}'")
    with pytest.raises(DefinitionError, match="Cannot open the database") as raised:
        await Client(config.load(path)).__aenter__()
    assert "swordfish" not in str(raised.value)


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("statement = 'SELECT :id'", "uses :id, which is no parameter"),
        ("statement = 'SELECT 1'\nparameters.id = { type = 'integer' }", "does not use the parameter 'id'"),
        ("statement = 'DELETE FROM orders'", "write = true"),
        (
            "statment = 'SELECT 1'",
            "line 5: toolsets.db.tools.t.statment: Unknown key. Did you mean 'statement'",
        ),
        ("statement = 'SELECT :id'\nparameters.id = { maximun = 1 }", "Did you mean 'maximum'"),
        (
            "statement = 'DELETE FROM orders'\nwrite = true\n[toolsets.db.tools.'t*']\nread_only = true",
            "both write and read_only",
        ),
        ("max_rows = 2", "Add the key 'statement'"),
    ],
)
def test_a_bad_declaration_is_refused(tmp_path, tool, expected):
    (tmp_path / "shop.db").touch()
    (path := tmp_path / "t.toml").write_text(
        f"[toolsets.db]\nkind = 'sql'\nurl = 'sqlite:///shop.db'\n[toolsets.db.tools.t]\n{tool}"
    )
    with pytest.raises(DefinitionError, match=expected):
        config.load(path)


async def test_full_text_search_works_read_only(tmp_path):
    with sqlite3.connect(tmp_path / "a.db") as admin:
        admin.executescript(
            "CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('red fox')"
        )
    async with Client(sql.create_server("sqlite:///a.db", query=True, folder=tmp_path)) as client:
        assert (await query(client, "SELECT body FROM notes('fox')")).data["rows"] == [{"body": "red fox"}]


async def test_sqlite_takes_no_misspelt_name_for_a_string(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as admin:
        admin.executescript(
            """CREATE TABLE orders (status, "a""b`c"); INSERT INTO orders VALUES ('open', 1)"""
        )
    right = {
        """SELECT count("status") FROM "orders" WHERE "status" = 'open'""": {'count("status")': 1},
        """SELECT "a""b`c" AS n -- "x\n/* "y" */ FROM orders""": {"n": 1},
        """SELECT 'it''s "so"' AS ["z"] FROM orders""": {'"z"': 'it\'s "so"'},
    }
    wrong = [
        'SELECT "stauts" FROM orders',
        'WITH o AS (SELECT * FROM orders WHERE "stauts" = 1) SELECT 1 FROM o',
    ]
    async with Client(sql.create_server(f"sqlite:///{tmp_path}/shop.db", query=True)) as client:
        for statement, row in right.items():
            assert (await client.call_tool("query", {"sql": statement})).data["rows"] == [row]
        for statement in wrong:
            error = (await client.call_tool("query", {"sql": statement})).error
            assert (error["code"], error["message"]) == ("SQL_ERROR", "no such column: stauts")


async def test_a_file_that_is_no_database_stops_the_start(tmp_path):
    (tmp_path / "shop.db").write_text("id,status\n" * 100)
    with pytest.raises(DefinitionError, match="file is not a database"):
        async with Client(sql.create_server(f"sqlite:///{tmp_path}/shop.db", query=True)):
            pass
