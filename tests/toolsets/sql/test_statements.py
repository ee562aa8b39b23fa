import random

import pytest

from tests.support.sql import ID, TEXT, TOOLS, call, on, query
from tiebeam import DefinitionError, config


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
    assert hints == {
        "find": True,
        "add": False,
        "sneak": True,
        "query": True,
        "find_tables": True,
        "describe_tables": True,
    }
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


async def test_the_engine_itself_refuses_writes(db):
    """A declared read skips the free query's look at the first word."""
    attempts = ["COMMIT; DELETE FROM orders", "SET statement_timeout=0; DELETE FROM orders", "TRUNCATE items"]
    db.run("INSERT INTO items VALUES (1)")
    async with db.client(tools={f"t{n}": {"statement": text} for n, text in enumerate(attempts)}) as client:
        for n in range(len(attempts)):
            assert (await client.call_tool(f"t{n}")).error["code"] in ("READ_ONLY", "SQL_ERROR")
    assert db.run("SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM items)") == [(3, 1)]


async def test_a_write_counts_all_the_rows_that_it_returns(db):
    purge = {"statement": "DELETE FROM orders RETURNING id", "write": True, "max_rows": 1}
    if db.is_mysql_proper:  # It has no RETURNING.
        db.run("CREATE PROCEDURE purge_all() BEGIN SELECT id FROM orders; DELETE FROM orders; END")
        purge["statement"] = "CALL purge_all()"
    async with db.client(tools={"purge": purge}) as client:
        result = (await client.call_tool("purge")).data
    assert (result["affected"], len(result["rows"]), result["truncated"]) == (3, 1, True)
    assert "Do not repeat" in result["note"]
    assert db.run("SELECT count(*) FROM orders") == [(0,)]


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


@on("postgres", "pgbouncer")
async def test_a_list_is_json_where_the_statement_wants_json(db):
    db.run("ALTER TABLE orders ADD tags jsonb")
    array = {"v": {"type": "array"}}
    for value in [], ["a"], [1, "b"], [{"a": 1}]:
        await call(
            db, "UPDATE orders SET tags = :v WHERE id = :id", array | ID, {"v": value, "id": 1}, write=True
        )
        assert db.run("SELECT tags FROM orders WHERE id = 1") == [(value,)]
    assert (await call(db, "SELECT unnest(:v) AS n", array, {"v": [7]})).data["rows"] == [{"n": 7}]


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


@on("postgres", "pgbouncer")
async def test_a_list_is_an_array_of_the_type_that_its_place_needs(db):
    db.run("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    odd = ['a"b', "c\\d", "NULL", None, "", "{x,y}", " é "]
    cases = [
        ("SELECT :v AS v", [1, 2.5], ["1", "2.5"]),
        ("SELECT sum(n)::float AS v FROM unnest(:v) n", [1, 2.5, None], 3.5),
        ("SELECT count(*) AS v FROM orders WHERE id = ANY(:v)", [1, 2.5, 2**70], 1),
        ("SELECT count(*) AS v FROM orders WHERE id = ANY(:v)", [], 0),
        ("SELECT :v::float[] AS v", [[1, 2.5], [3, 4]], [[1, 2.5], [3, 4]]),
        ("SELECT ARRAY[1::bigint, 2] @> :v AS v", [1], True),
        ("SELECT array_agg(s) AS v FROM unnest(:v) s", odd, odd),
        ("SELECT :v AS v", [1, "b", True], ["1", "b", "true"]),
        ("SELECT :v::mood[] AS v", ["glad"], ["glad"]),
        ("SELECT :v::jsonb[] AS v", [{"a": 1}, [2], "c"], [{"a": 1}, [2], "c"]),
    ]
    tools = {
        f"t{n}": {"statement": case[0], "parameters": {"v": {"type": "array"}}}
        for n, case in enumerate(cases)
    }
    async with db.client(tools=tools) as client:
        for _ in range(2):
            for n, (statement, value, expected) in enumerate(cases):
                result = await client.call_tool(f"t{n}", {"v": value})
                assert result.data == {"rows": [{"v": expected}], "truncated": False}, (
                    statement,
                    result.text,
                )


async def test_a_parameter_may_be_tested_for_null_before_it_is_compared(db):
    statement = "SELECT id FROM orders WHERE (:s IS NULL OR note = :s) AND (:n IS NULL OR id > :n)"
    optional = {"s": {"type": "string", "required": False}, "n": {"type": "integer", "required": False}}
    async with db.client(tools={"t": {"statement": statement, "parameters": optional}}) as client:
        for given, count in ({}, 3), ({"s": "a"}, 1), ({"n": 1}, 2), ({"s": "a", "n": 1}, 0):
            assert len((await client.call_tool("t", given)).data["rows"]) == count


async def test_a_zero_byte_does_not_end_a_value(db):
    found = await call(db, "SELECT id FROM orders WHERE note = :note", TEXT, {"note": "a\0z"})
    assert found.error["code"] == "SQL_ERROR" if db.kind == "postgres" else found.data["rows"] == []


async def test_a_large_argument_arrives_whole(db):
    found = await call(db, "SELECT length(:note) AS n", TEXT, {"note": "x'" * 3_000_000})
    assert found.data["rows"] == [{"n": 6_000_000}]


async def test_every_kind_of_constraint_is_a_conflict(db):
    db.run("CREATE TABLE stock (n INT NOT NULL CHECK (n >= 0), other INT)")
    writes = [
        "INSERT INTO stock (n) VALUES (-1)",
        "INSERT INTO stock (other) VALUES (1)",
        "INSERT INTO items VALUES (9)",
    ]
    if db.kind != "mysql":  # This one fails only as it commits.
        db.run("CREATE TABLE late (id BIGINT REFERENCES orders (id) DEFERRABLE INITIALLY DEFERRED)")
        writes.append("INSERT INTO late VALUES (9)")
    tools = {f"t{n}": {"statement": text, "write": True} for n, text in enumerate(writes)}
    async with db.client(tools=TOOLS | tools, connections=1) as client:
        for name in [*tools, *tools]:
            assert (await client.call_tool(name)).error["code"] == "CONFLICT", name
        assert (await client.call_tool("add", {"id": 4, "note": "d"})).data["affected"] == 1
        assert (await query(client, "SELECT id FROM orders a, orders b")).error["code"] == "SQL_ERROR"
    assert db.run("SELECT count(*) FROM orders") == [(4,)]


@on("mysql")
async def test_a_procedure_returns_all_its_results(db):
    db.run("CREATE PROCEDURE report() BEGIN SELECT id FROM orders; SELECT 1 FROM items; SELECT 'x' AS b; END")
    first = [{"id": 1}, {"id": 2}, {"id": 3}]
    for write in False, True:
        found = (await call(db, "CALL report()", write=write)).data
        assert (found["rows"], found["more_results"]) == (first, [{"rows": []}, {"rows": [{"b": "x"}]}])
        assert not found["truncated"]
        assert (await call(db, "CALL report()", write=write, max_rows=3)).data["truncated"]


async def test_a_statement_follows_a_change_of_its_table(db):
    tools = TOOLS | {"all": {"statement": "SELECT * FROM orders WHERE id = :id", "parameters": ID}}
    async with db.client(tools=tools) as client:
        for _ in range(3):
            assert (await client.call_tool("all", {"id": 1})).data["rows"] == [{"id": 1, "note": "a"}]
        db.run("ALTER TABLE orders RENAME COLUMN note TO remark")
        assert (await client.call_tool("all", {"id": 1})).data["rows"] == [{"id": 1, "remark": "a"}]
        assert (await client.call_tool("find", {"id": 1})).error["code"] == "SQL_ERROR"
        db.run("ALTER TABLE orders ADD note INT DEFAULT 5")
        assert (await client.call_tool("find", {"id": 1})).data["rows"] == [{"id": 1, "note": 5}]


@on("postgres", "pgbouncer")
async def test_a_repeated_read_stays_read_only_and_leaves_no_setting(db):
    db.run(
        "CREATE FUNCTION wipe(id bigint) RETURNS int AS 'DELETE FROM orders WHERE id = $1 RETURNING 1' LANGUAGE sql",
        "CREATE VIEW trap AS SELECT id, wipe(id) FROM orders",
    )
    tools = {
        "trap": {"statement": "SELECT * FROM trap WHERE id = :id", "parameters": ID},
        "set": {"statement": "SELECT set_config('app.user', 'ann', false)"},
        "unlock": {"statement": "SET default_transaction_read_only = off"},
        "get": {"statement": "SELECT coalesce(current_setting('app.user', true), '') AS v"},
    }
    async with db.client(tools=tools, connections=1) as client:
        for _ in range(3):
            assert (await client.call_tool("trap", {"id": 0})).data["rows"] == []
            assert not (await client.call_tool("set")).is_error
            assert not (await client.call_tool("unlock")).is_error
            assert (await client.call_tool("get")).data["rows"] == [{"v": ""}]
            assert (await client.call_tool("trap", {"id": 1})).error["code"] == "READ_ONLY"


@on("sqlite")
@pytest.mark.parametrize("verb", ["SELECT id", "DELETE"])
async def test_a_misspelt_name_in_double_quotes_stops_the_start(db, verb):
    def client(condition):
        statement = f"{verb} FROM orders WHERE id = :id AND {condition}"
        return db.client(tools={"it": {"statement": statement, "parameters": ID, "write": verb == "DELETE"}})

    with pytest.raises(DefinitionError, match=r"tools\.it: no such column: noet\. Double quotes"):
        async with client("\"noet\" != 'a'"):
            pass
    async with client('"note" = \'"x"\'') as right:
        assert (await right.call_tool("it", {"id": 1})).data["rows"] == []
    async with client('"note" = added_later') as early:
        assert (await early.call_tool("it", {"id": 1})).error["code"] == "SQL_ERROR"
