"""What the tests of the sql toolset share."""

import sys

import pytest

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
TIME_TO_CONNECT = 6 if sys.platform == "win32" else 0
"""To add to a short time limit, which also covers starting SQLite's reader or connecting. Wine takes seconds."""
ENDLESS = {
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
    "postgres": "SELECT set_config('statement_timeout', '0', false), pg_sleep(100)",
    "mysql": "SELECT /*+ MAX_EXECUTION_TIME(0) */ SLEEP(100)",
}
SLEEPERS = {
    "postgres": "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
    "mysql": "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'",
}


def on(*engines):
    return pytest.mark.parametrize("engine", engines, indirect=True)


async def query(client, statement):
    return await client.call_tool("query", {"sql": statement})


async def rows(client, statement):
    result = await query(client, statement)
    assert not result.is_error, result.text
    return result.data["rows"]


async def call(db, statement, parameters=None, arguments=None, write=False, **options):
    tool = {"statement": statement, "parameters": parameters or {}, "write": write}
    async with db.client(tools={"t": tool}, **options) as client:
        return await client.call_tool("t", arguments)
