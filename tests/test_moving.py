"""Servers that come from the official SDK or from FastMCP."""

import asyncio
import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import threading
from datetime import date
from typing import Any, Dict, TypedDict  # noqa: UP035

import httpx2
import jsonschema
import mcp
import mcp.server.mcpserver as theirs
import pytest
from mcp import types
from mcp.server.mcpserver.exceptions import ToolError as TheirToolError
from pydantic import BaseModel, Field
from starlette.testclient import TestClient

from tests.support.library import accept, serving
from tests.support.processes import eventually, free_port
from tiebeam import Context, DefinitionError, Icon, Image, Server, settings
from tiebeam.compat import fastmcp, sdk
from tiebeam.testing import Client


class Row(BaseModel):
    n: int


def rows(count: int) -> list[Row]:
    return [Row(n=n) for n in range(count)]


def grid():
    return [["a", None], [1.5]]


def old_dict() -> Dict[str, int]:  # noqa: UP006
    return {"a": 1}


def numbered() -> dict[int, int]:
    return {1: 1}


def new_dict() -> dict[str, int]:
    return {"a": 1}


def echo(anything: Any = None, either: str | list[int] = "", text: str | None = None) -> str:
    return repr([anything, either, text])


def blocks() -> list[types.TextContent | types.ImageContent]:
    return [types.TextContent(type="text", text="a"), theirs.Image(data=b"x", format="gif")]


def whole() -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text="No.")], is_error=True)


def returning(value, annotation=None):
    def tool():
        return value

    tool.__annotations__ = {"return": annotation} if annotation else {}
    return tool


def letters():
    """Spell."""
    yield from "ab"


async def letters_later():
    for letter in "ab":
        yield letter


class Opaque:
    def __str__(self):
        return "opaque"


class Counted(TypedDict):
    n: int


@pytest.mark.parametrize(
    ("fn", "arguments"),
    [
        (rows, {"count": 2}),
        (old_dict, {}),
        (new_dict, {}),
        (numbered, {}),
        (echo, {"anything": '{"a": 1}', "either": "[1]", "text": "null"}),
        (echo, {"anything": "5", "either": "[1", "text": "[]"}),
        (blocks, {}),
        (whole, {}),
        (grid, {}),
        (letters, {}),
        (rows, {"count": 0}),
        (returning([]), {}),
        (returning(None, str | None), {}),
        (returning(b"ab", bytes), {}),
        (returning("Error", dict), {}),
        (returning({"id": Opaque(), "mean": float("inf")}, dict), {}),
        (returning(Opaque(), Opaque), {}),
    ],
)
async def test_a_client_gets_what_the_official_sdk_sends(fn, arguments):
    def meaning(block):
        try:
            return json.loads(block["text"])
        except (KeyError, ValueError):
            return block

    before, after = theirs.MCPServer("test"), sdk.MCPServer("test")
    for server in (before, after):
        server.add_tool(fn, "tool", structured_output=False if fn in (grid, blocks) else None)
    async with mcp.Client(before) as client:
        expected = (await client.call_tool("tool", arguments)).model_dump(by_alias=True, exclude_none=True)
    async with Client(after) as client:
        result = await client.call_tool("tool", arguments)
    assert list(map(meaning, result.content)) == list(map(meaning, expected["content"]))
    assert (result.structured_content, result.is_error) == (
        expected.get("structuredContent"),
        expected["isError"],
    )


@pytest.mark.parametrize(
    ("server", "is_shown"),
    [
        (lambda: sdk.FastMCP("a"), True),
        (lambda: sdk.MCPServer("a"), False),
        (lambda: fastmcp.FastMCP(), True),
        (lambda: fastmcp.FastMCP("a", mask_error_details=True), False),
        (lambda: Server("a", mask_error_details=False), True),
        (lambda: Server("a"), False),
    ],
)
async def test_an_exceptions_text_is_shown_where_it_was(server, is_shown):
    def fail(on_purpose: bool):
        raise TheirToolError("Try later.") if on_purpose else ValueError("No such sheet.")

    (server := server()).add_tool(fail)
    async with Client(server) as client:
        assert ("No such sheet." in (await client.call_tool("fail", {"on_purpose": False})).text) == is_shown
        assert (await client.call_tool("fail", {"on_purpose": True})).error["message"] == "Try later."


async def test_the_first_sdk_keeps_its_one_thread_and_its_own_readings():
    server = sdk.FastMCP("test")
    server.add_tool(old_dict)
    server.add_tool(rows)
    server.tool("where")(lambda name="": threading.get_ident())

    @server.tool()
    def greet(name: str | None = None) -> str:
        return f"Hello {name!r}"

    async with Client(server) as client:
        results = await asyncio.gather(*(client.call_tool("where") for _ in range(5)))
        assert (await client.call_tool("greet", {"name": "null"})).data == "Hello None"
        assert (await client.call_tool("old_dict")).structured_content == {"result": {"a": 1}}
        empty = await client.call_tool("rows", {"count": 0})
        assert (empty.content, empty.data) == ([], [])
    assert {int(result.text) for result in results} == {threading.get_ident()}


async def test_fastmcps_options_contexts_and_messages():
    server = fastmcp.FastMCP("test", "Be brief.", on_duplicate="error", list_page_size=5)

    @server.tool(tags={"a"}, exclude_args=["key"], output_schema=None, version="2")
    async def talk(key: str = "own", ctx: fastmcp.Context = fastmcp.CurrentContext()) -> str:  # noqa: B008
        """Talk."""
        await ctx.info("one", extra={"n": 1})
        await ctx.log("two", "warning")
        await ctx.log("info", "error", logger_name="db")
        await ctx.debug(message="four")
        return key

    server.tool(lambda: 1, name="hidden", enabled=False)
    server.prompt(name="chat")(lambda: [theirs.UserMessage("Hi"), sdk.AssistantMessage("Hello")])
    async with Client(server, log_level="debug") as client:
        assert client.introduction["instructions"] == "Be brief."
        schema = {"type": "object", "properties": {}}
        assert await client.list_tools() == [{"name": "talk", "description": "Talk.", "inputSchema": schema}]
        assert (await client.call_tool("talk")).text == "own"
        assert [notice["params"] for notice in client.notifications] == [
            {"level": "info", "data": {"msg": "one", "extra": {"n": 1}}},
            {"level": "warning", "data": {"msg": "two", "extra": None}},
            {"level": "error", "data": {"msg": "info", "extra": None}, "logger": "db"},
            {"level": "debug", "data": {"msg": "four", "extra": None}},
        ]
        messages = (await client.get_prompt("chat"))["messages"]
    assert [(each["role"], each["content"]["text"]) for each in messages] == [
        ("user", "Hi"),
        ("assistant", "Hello"),
    ]
    assert server.origin == __file__


class Aliased(BaseModel):
    row_count: int = Field(1, alias="rowCount")


class SentByAlias(Aliased, serialize_by_alias=True):
    pass


@pytest.mark.parametrize(
    ("fn", "texts", "structured"),
    [
        (returning(Aliased(), Aliased), ['{"row_count":1}'], {"row_count": 1}),
        (returning([Aliased()], list[Aliased]), ['[{"row_count":1}]'], {"result": [{"row_count": 1}]}),
        (returning(None, Aliased | None), [], {"result": None}),
        (returning({"a": Aliased()}, dict), ['{"a":{"row_count":1}}'], {"a": {"row_count": 1}}),
        (returning(SentByAlias(), SentByAlias), ['{"rowCount":1}'], {"rowCount": 1}),
        (returning({"n": 1}, Counted), ['{"n":1}'], {"n": 1}),
        (returning(date(2027, 1, 2), date), ["2027-01-02"], {"result": "2027-01-02"}),
        (returning([], list[str]), [], {"result": []}),
        (returning(b"ab", bytes), ["ab"], None),
        (returning(b"\xff"), ["/w=="], None),
        (returning(Opaque()), ['"opaque"'], None),
        (lambda: asyncio.sleep(0, date(2027, 1, 2)), ["2027-01-02"], None),
        (lambda: letters_later(), ['["a","b"]'], {"result": ["a", "b"]}),
        (letters, ['["a","b"]'], {"result": ["a", "b"]}),
        (letters_later, ['["a","b"]'], {"result": ["a", "b"]}),
    ],
)
async def test_results_are_written_as_fastmcp_writes_them(fn, texts, structured):
    server = fastmcp.FastMCP()
    server.add_tool(fn, "tool")
    async with Client(server) as client:
        [tool], result = await client.list_tools(), await client.call_tool("tool")
    assert ([block["text"] for block in result.content], result.structured_content) == (texts, structured)
    assert tool.get("description") == fn.__doc__
    jsonschema.validate(structured, tool.get("outputSchema", {}))


@pytest.mark.parametrize("server", [fastmcp.FastMCP, sdk.FastMCP, sdk.MCPServer])
@pytest.mark.parametrize(
    ("value", "annotation"), [(None, str), ([], Row), (None, list[Aliased]), ([float("nan")], list[float])]
)
async def test_a_moved_tool_still_keeps_to_its_schema(server, value, annotation):
    async with Client(server("test", tools=[returning(value, annotation)])) as client:
        assert (await client.call_tool("tool")).error["code"] == "INVALID_RESULT"


@pytest.mark.parametrize("server", [sdk.FastMCP, sdk.MCPServer])
async def test_a_plain_function_may_hand_back_a_coroutine(server):
    (server := server("test")).add_tool(lambda: asyncio.sleep(0, ["a", "b"]), "tool")
    async with Client(server) as client:
        assert [block["text"] for block in (await client.call_tool("tool")).content] == ["a", "b"]


async def test_fastmcps_dependencies_run_on_the_loop_and_are_entered():
    events = []

    @contextlib.asynccontextmanager
    async def client_of_an_api():
        try:
            yield "entered"
        except ValueError as error:  # Swallowing it must not make the call a success.
            events.append(str(error))

    def connection():
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            yield db
        events.append("closed")

    depends = fastmcp.Depends

    async def query(fails: bool, api=depends(lambda: client_of_an_api()), db=depends(connection)):  # noqa: B008
        if fails:
            raise ValueError("No.")
        return f"{api} {db.execute('select 1').fetchone()}"

    async with Client(fastmcp.FastMCP(tools=[query])) as client:
        assert (await client.call_tool("query", {"fails": False})).text == "entered (1,)"
        assert (await client.call_tool("query", {"fails": True})).error["message"] == "No."
    assert events == ["closed", "No."]


async def test_the_sdks_context():
    async def talk(ctx: sdk.Context):
        await ctx.log("error", "info", logger_name="db")
        await ctx.info(message="one")
        await ctx.debug(data={"n": 2})
        meta = ctx.request_context.meta
        return repr([type(ctx.request_id), meta.user, meta["user"], hasattr(meta, "team")])

    async with Client(sdk.FastMCP("test", tools=[talk]), log_level="debug") as client:
        result = await client.request("tools/call", {"name": "talk", "_meta": {"user": "ann"}})
        assert result["content"][0]["text"] == repr([str, "ann", "ann", False])
        assert [notice["params"] for notice in client.notifications] == [
            {"level": "error", "data": "info", "logger": "db"},
            {"level": "info", "data": "one"},
            {"level": "debug", "data": {"n": 2}},
        ]


async def test_fastmcps_variable_still_masks_errors(monkeypatch):
    monkeypatch.setenv("FASTMCP_MASK_ERROR_DETAILS", "true")
    server = fastmcp.FastMCP()
    server.add_tool(lambda: {}["hunter2"], "fail")
    async with Client(server) as client:
        result = await client.call_tool("fail")
    assert (result.is_error, "hunter2" in result.text) == (True, False)


@pytest.mark.parametrize(
    ("lines", "variables", "is_shown"),
    [
        ("A=1\r\nFASTMCP_MASK_ERROR_DETAILS=true\r\n", {}, False),
        ('export fastmcp_mask_error_details = "1"  # In production', {}, False),
        ("FASTMCP_MASK_ERROR_DETAILS=true", {"FASTMCP_ENV_FILE": "production.env"}, False),
        ("FASTMCP_MASK_ERROR_DETAILS=true", {"FASTMCP_MASK_ERROR_DETAILS": "false"}, True),
        ("FASTMCP_MASK_ERROR_DETAILS=true\nFASTMCP_MASK_ERROR_DETAILS='False' # For now", {}, True),
        ("# FASTMCP_MASK_ERROR_DETAILS=true", {}, True),
    ],
)
async def test_fastmcps_env_file_still_masks_errors(tmp_path, monkeypatch, lines, variables, is_shown):
    monkeypatch.chdir(tmp_path)
    (tmp_path / variables.get("FASTMCP_ENV_FILE", ".env")).write_bytes(lines.encode())
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    server = fastmcp.FastMCP()
    server.add_tool(lambda: {}["hunter2"], "fail")
    async with Client(server) as client:
        assert ("hunter2" in (await client.call_tool("fail")).text) == is_shown


def test_fastmcps_variables_still_choose_the_transport_and_port(tmp_path):
    (tmp_path / "app.py").write_text("from tiebeam.compat.fastmcp import FastMCP\nFastMCP().run()")
    port = free_port()
    env = os.environ | {"FASTMCP_TRANSPORT": "http", "FASTMCP_PORT": str(port)}

    def is_up():
        with contextlib.suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success

    with subprocess.Popen([sys.executable, "app.py"], cwd=tmp_path, env=env) as process:
        try:
            eventually(is_up, 30)
        finally:
            process.terminate()


async def test_a_mount_never_moves_a_uri_unnoticed():
    outer, inner = fastmcp.FastMCP(), fastmcp.FastMCP()
    inner.add_resource("data://shop/hours", lambda: "9 to 5", name="hours")
    with pytest.raises(DefinitionError, match="as data://store/shop/hours"):
        outer.mount(inner, prefix="store")
    outer.mount(inner, "shop")
    async with Client(outer) as client:
        assert (await client.read_resource("data://shop/hours"))["contents"][0]["text"] == "9 to 5"


@pytest.mark.parametrize("path", [None, "/tools"])
def test_the_http_app_is_a_starlette_app(path):
    server = fastmcp.FastMCP("test", tools=[new_dict])
    with TestClient(server.http_app(path=path, stateless_http=True), "http://localhost") as http:
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "new_dict"}}
        assert http.post(path or "/mcp", json=body).json()["result"]["structuredContent"] == {"a": 1}


async def test_their_spellings_work_on_server_itself():
    source = Image(data=b"x", format="svg").to_data_uri()
    assert source == "data:image/svg+xml;base64,eA=="
    icons = [Icon(src=source, mimeType="image/svg+xml"), types.Icon(src=source, mime_type="image/svg+xml")]
    listed = [{"src": source, "mimeType": "image/svg+xml"}] * 2

    async def lifespan():
        yield "pool"

    server = Server(
        "test", icons=icons, lifespan=lifespan, stateless_http=True, json_response=True, log_level="INFO"
    )
    server.settings.port, server.settings.debug = 9000, True
    assert (server.settings, server.settings.host) == ({"port": 9000}, "127.0.0.1")

    @server.tool(icons=icons, structured_output=False)
    async def ask(ctx: Context[None, str]) -> dict:
        answer = await ctx.elicit("How many?", schema=Row)
        return {ctx.request_context.lifespan_context: answer.data.n}

    async with Client(server, protocol_version="2025-11-25", elicit=accept({"n": 3})) as client:
        [tool], result = await client.list_tools(), await client.call_tool("ask")
        assert (client.introduction["serverInfo"]["icons"], tool["icons"]) == (listed, listed)
    assert ("outputSchema" in tool, result.text, result.structured_content) == (False, '{"pool":3}', None)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Server("a", token_verifier=object()), "Set oauth_issuer"),
        (lambda: Server("a", include_tags={"public"}), "mount"),
        (lambda: Server("a").run(path="/api"), "serves /mcp"),
        (lambda: setattr(Server("a").settings, "transport_security", object()), "allowed_hosts"),
        (lambda: Server("a").add_middleware, "@server.middleware"),
        (lambda: fastmcp.FastMCP("a").add_tool(grid, auth=lambda _: False), "no option 'auth'"),
    ],
)
def test_what_would_change_behaviour_is_refused_with_the_way_to_do_it(attempt, message):
    with pytest.raises((DefinitionError, AttributeError), match=message):
        attempt()


async def test_a_context_member_that_is_missing_says_what_to_use():
    async with Client(serving(lambda ctx: ctx.session_id)) as client:
        await client.call_tool("tool")
        assert any("return a handle" in line.get("traceback", "") for line in client.log)


def test_kubernetes_own_variable_is_passed_over_and_a_bad_one_is_named(monkeypatch):
    monkeypatch.setenv("TIEBEAM_PORT", "tcp://10.0.0.7:8000")
    assert "port" not in settings.from_environment()
    for variable, text in (("TIEBEAM_PORT", "eighty"), ("TIEBEAM_RATE_LIMIT", "fast")):
        with monkeypatch.context() as scope, pytest.raises(DefinitionError, match=f"variable {variable} "):
            scope.setenv(variable, text)
            Server("test").asgi()
