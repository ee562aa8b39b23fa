import asyncio
import contextlib
import contextvars
import random
import sqlite3
import sys
import threading
import time

import pytest

from tests.support.library import serving, until
from tests.support.processes import eventually
from tiebeam import Caller, Context, DefinitionError, Server, ToolError
from tiebeam.testing import Client, ProtocolError


async def test_the_server_introduces_itself(era):
    server = Server("orders", version="1.2", instructions="Look first.")
    async with Client(server, protocol_version=era) as client:
        hello = client.introduction
    info = hello.get("serverInfo") or hello["_meta"]["io.modelcontextprotocol/serverInfo"]
    assert (info, hello["instructions"]) == ({"name": "orders", "version": "1.2"}, "Look first.")


def test_decorators_return_the_function():
    server = Server("test")

    def fn():
        return "text"

    for decorator in (
        server.tool,
        server.tool("other"),
        server.prompt(),
        server.resource("a://b"),
        server.completion,
    ):
        assert decorator(fn) is fn


def test_run_takes_the_transport_by_name(stdio):
    script = "import sys, tiebeam; tiebeam.Server('own').run(transport=sys.argv[1], port=0)"
    assert stdio(command=[sys.executable, "-c", script, "stdio"]).request("ping")["result"] == {}
    log = stdio(command=[sys.executable, "-c", script, "streamable-http"]).log
    eventually(lambda: "Listening" in log.read_text())


def test_bad_settings_are_explained():
    with pytest.raises(DefinitionError, match="Did you mean 'timeout'"):
        Server("test", time_out=1)
    with pytest.raises(DefinitionError, match=r"'port'.*65535"):
        Server("test", port=70000)


async def test_mounting_keeps_each_servers_lifespan_middleware_and_timeout():
    story = []

    def named(name, **settings):
        @contextlib.asynccontextmanager
        async def lifespan(server):
            story.append(f"enter {server.name}")
            yield name
            story.append(f"leave {name}")

        server = Server(name, lifespan=lifespan, **settings)

        @server.middleware
        async def note(ctx, call_next):
            story.append(f"{ctx.lifespan_context} sees {ctx.name}")
            return await call_next(ctx)

        @server.tool
        def where(ctx: Context) -> str:
            return ctx.lifespan_context

        return server

    outer, inner = named("outer"), named("inner", timeout=0.05)
    outer.mount(inner, namespace="in")
    async with Client(outer) as client:
        assert [(await client.call_tool(name)).data for name in ("where", "in_where")] == ["outer", "inner"]
        assert story[2:] == ["outer sees where", "outer sees in_where", "inner sees in_where"]
        inner.add_tool(lambda: asyncio.sleep(5), name="late", read_only=True)
        assert (await client.call_tool("in_late")).error["code"] == "TIMEOUT"
        inner.remove_tool("where")
        assert [tool["name"] for tool in await client.list_tools()] == ["where", "in_late"]
    assert story[:2] + story[-2:] == ["enter outer", "enter inner", "leave inner", "leave outer"]
    with pytest.raises(DefinitionError, match="namespace"):
        outer.mount(named("clash"))
    with pytest.raises(DefinitionError, match="outermost"):
        outer.mount(Server("guarded", require_auth=True))
    with pytest.raises(DefinitionError, match="itself"):
        inner.mount(outer, "loop")


async def test_a_mount_can_filter_tools_and_add_options():
    outer, inner = Server("outer"), Server("inner")
    inner.add_resource("a://b", lambda: "text", name="b")
    inner.add_tool(lambda: 1, name="get_a", scopes=["own"])
    options = {"*": {"scopes": ["team"]}, "get_b": {"read_only": True, "scopes": []}}
    outer.mount(inner, "x", include=["get_*"], exclude=["*_c"], options=options)
    for name in ("get_b", "get_c", "put_a"):
        inner.add_tool(lambda: 1, name=name)
    async with Client(outer, caller=Caller("someone", frozenset({"team"}))) as client:
        assert [(t["name"], t["annotations"]) for t in await client.list_tools()] == [
            ("x_get_b", {"readOnlyHint": True})
        ]
        inner.disable("get_b")
        assert (await client.list_tools(), len(await client.list_resources())) == ([], 1)
        client.caller = Caller("someone", frozenset({"own"}))
        assert await client.list_tools() == await client.list_resources() == []


async def test_a_failing_lifespan_stops_the_start():
    async def lifespan():
        raise OSError("no database")
        yield

    with pytest.raises(OSError, match="no database"):
        await Client(Server("test", lifespan=lifespan)).__aenter__()


async def test_a_lifespan_that_fails_later_is_logged_and_stops_calls():
    broken = asyncio.Event()

    async def background():
        await broken.wait()
        raise OSError("connection lost")

    async def lifespan():
        async with asyncio.TaskGroup() as group:
            group.create_task(background())
            yield

    server = Server("test", lifespan=lifespan)
    server.add_tool(lambda: 1, name="tool")
    async with Client(server) as client:
        broken.set()
        await until(lambda: any("connection lost" in line.get("traceback", "") for line in client.log))
        assert (await client.call_tool("tool")).error["code"] == "UNAVAILABLE"


async def test_middleware_can_change_refuse_and_pass_context_on():
    tenant = contextvars.ContextVar("tenant")
    server = serving(lambda n: {"n": n, "tenant": tenant.get()})

    @server.middleware
    async def guard(ctx, call_next):
        if ctx.arguments["n"] < 0:
            raise ToolError("No.", code="NEGATIVE")
        tenant.set(ctx.meta["tenant"])
        ctx.arguments = {"n": ctx.arguments["n"] * 2}
        result = await call_next(ctx)
        return {**result, "_meta": {"seen": result["structuredContent"]["n"]}}

    async with Client(server) as client:
        result = await client.request(
            "tools/call", {"name": "tool", "arguments": {"n": 2}, "_meta": {"tenant": "a"}}
        )
        assert (result["structuredContent"], result["_meta"]["seen"]) == ({"n": 4, "tenant": "a"}, 4)
        assert (await client.call_tool("tool", {"n": -1})).error["code"] == "NEGATIVE"


@pytest.mark.parametrize(("options", "code"), [({"read_only": True}, "TIMEOUT"), ({}, "OUTCOME_UNKNOWN")])
async def test_a_deadline_does_not_wait_for_the_thread(options, code):
    release, seen = threading.Event(), []

    def slow(ctx: Context):
        release.wait(30)
        seen.append(ctx.cancelled)

    async with Client(serving(slow, timeout=0.05, **options)) as client:
        error = (await client.call_tool("tool")).error
        assert (error["code"], error["retryable"], seen) == (code, code == "TIMEOUT", [])
        release.set()
        await until(lambda: seen == [True])


async def test_a_deadline_holds_against_a_tool_that_ignores_it():
    release = asyncio.Event()

    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(30)
        await release.wait()

    async with Client(serving(stubborn), timeout=0.05) as client:
        assert (await client.call_tool("tool")).error["code"] == "OUTCOME_UNKNOWN"
        release.set()


async def test_each_of_many_calls_has_its_own_deadline():
    async def hang():
        await asyncio.Event().wait()

    server, chance, limits = Server("test"), random.Random(5), (0.02, 0.05, 0.1, 0.3)
    for limit in (*limits, 3600):
        server.add_tool(hang, name=f"within_{limit}", read_only=True, timeout=limit)

    async def overrun(delay, limit):
        await asyncio.sleep(delay)
        start = time.monotonic()
        assert (await client.call_tool(f"within_{limit}")).error["code"] == "TIMEOUT"
        return time.monotonic() - start - limit

    async with Client(server) as client:
        patient = asyncio.create_task(client.call_tool("within_3600"))
        overruns = await asyncio.gather(
            *(overrun(chance.random() / 3, chance.choice(limits)) for _ in range(200))
        )
        assert min(overruns) > -0.002
        assert not patient.done()
    await asyncio.wait([patient])


async def test_a_write_that_never_got_a_thread_is_safe_to_repeat():
    release, started = threading.Event(), []
    server = serving(lambda: started.append(1) or release.wait(30), timeout=0.2)
    async with Client(server, max_threads=2) as client:
        results = await asyncio.gather(client.call_tool("tool"), client.call_tool("tool"))
        release.set()
        assert [(r.error["code"], r.error["retryable"]) for r in results] == [
            ("OUTCOME_UNKNOWN", False),
            ("TIMEOUT", True),
        ]
        assert (await client.call_tool("tool")).data is True
    assert len(started) == 2


async def test_lists_are_stable_paged_on_request_and_announce_changes(era):
    server = Server("test")
    for name in "cab":
        server.add_tool(lambda: 1, name=name)
    async with Client(server, protocol_version=era) as client:
        assert len((await client.request("tools/list"))["tools"]) == 3
    async with Client(server, protocol_version=era, page_size=2) as client:
        if era == "2026-07-28":
            wanted = {"notifications": {"toolsListChanged": True, "promptsListChanged": True}}
            listening = asyncio.create_task(client.request("subscriptions/listen", wanted))
            await until(lambda: client.notifications)
        assert len((await client.request("tools/list"))["tools"]) == 2
        with pytest.raises(ProtocolError, match="cursor"):
            await client.request("tools/list", {"cursor": "bogus"})
        for change, kind, expected in [
            (lambda: server.disable("a"), "tools", "cb"),
            (lambda: server.enable("a"), "tools", "cab"),
            (lambda: server.remove_tool("c"), "tools", "ab"),
            (lambda: server.add_prompt(lambda: "", name="p"), "prompts", "ab"),
        ]:
            client.notifications.clear()
            await asyncio.to_thread(change)
            await until(lambda: client.notifications)
            assert [notice["method"] for notice in client.notifications] == [
                f"notifications/{kind}/list_changed"
            ]
            assert "".join(tool["name"] for tool in await client.list_tools()) == expected
    if era == "2026-07-28":
        assert (await listening)["resultType"] == "complete"


async def test_a_caller_sees_and_uses_only_what_its_scopes_allow():
    server = Server("test")
    server.add_tool(lambda ctx: ctx.caller.id, name="refund", scopes=["orders:write"])
    async with Client(server, caller=Caller("reader", frozenset({"orders:read"}))) as client:
        listing = await client.request("tools/list")
        assert (listing["tools"], listing["cacheScope"]) == ([], "private")
        with pytest.raises(ProtocolError, match="orders:write"):
            await client.call_tool("refund")
        with pytest.raises(ProtocolError, match=r"'refun'\.$"):
            await client.call_tool("refun")
        client.caller = Caller("writer", frozenset({"orders:write"}))
        assert (await client.call_tool("refund")).text == "writer"
        assert len(await client.list_tools()) == 1


@pytest.mark.parametrize(
    ("level", "heard"), [("debug", ["d", {"w": 1}]), ("warning", [{"w": 1}]), ("error", [])]
)
async def test_log_messages_follow_the_level(era, level, heard):
    def talk(ctx: Context):
        ctx.debug("d")
        ctx.warning({"w": 1})

    async with Client(serving(talk), protocol_version=era, log_level=level) as client:
        await client.call_tool("tool")
        assert [notice["params"]["data"] for notice in client.notifications] == heard


async def test_state_from_a_newer_release_is_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "new.db")) as db:
        db.execute("PRAGMA user_version = 99")
    async with Client(serving(lambda: 1, rate_limit="1/s"), state=tmp_path / "new.db") as client:
        assert (await client.call_tool("tool")).error["code"] == "UNAVAILABLE"
        assert any("newer Tiebeam" in line.get("cause", "") for line in client.log)


async def test_a_stray_uri_does_not_change_the_name_that_middleware_sees():
    server, names = serving(lambda: "ran"), []
    server.add_resource("x://y", lambda: "read", name="y")

    @server.middleware
    async def watch(ctx, call_next):
        names.append(ctx.name)
        return await call_next()

    async with Client(server) as client:
        for method in ("tools/call", "resources/read"):
            await client.request(method, {"name": "tool", "uri": "x://y"})
    assert names == ["tool", "x://y"]


def test_a_rename_in_a_mount_replaces_no_other_tool():
    inner = serving(lambda: "kept")
    inner.add_tool(lambda: "dropped", name="drop")
    with pytest.raises(DefinitionError, match="'tool' is already one of the tools"):
        Server("outer").mount(inner, options={"drop": {"name": "tool"}})


async def test_work_that_middleware_leaves_running_keeps_its_arguments():
    seen, running = [], []

    async def purge(folder: str = "/") -> None:
        seen.append(folder)

    server = serving(purge, idempotency_key=True)

    @server.middleware
    async def in_the_background(ctx, call_next):
        running.append(asyncio.create_task(call_next()))
        await asyncio.sleep(0)
        return {"content": []}

    async with Client(server) as client:
        await client.call_tool("tool", {"folder": "old", "idempotencyKey": "k" * 16})
        await running[0]
    assert seen == ["old"]
