"""What goes through unchanged, and what a fault in the other server costs."""

import json
import random
import sys

import pytest

from tests.support.library import accept, until
from tests.support.processes import MODERN, SERVERS, TIEBEAM, HttpClient, message, node_environment, require
from tiebeam import Caller, Server
from tiebeam.testing import Client, ProtocolError
from tiebeam.toolsets import mcp

OBJECT = {"type": "object"}
APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}


def quirky_command(**quirks):
    return [sys.executable, str(SERVERS / "quirky.py"), json.dumps(quirks)]


def quirky(env=None, **quirks):
    return mcp.create_server(command=quirky_command(**quirks), env=env, required=True)


def upstream(tmp_path, **options):
    command = [*TIEBEAM, "serve", str(SERVERS / "upstream.py"), "--state", str(tmp_path / "up.db")]
    return mcp.create_server(command=command, required=True, **options)


def mounted(other, **options):
    server = Server("front")
    server.mount(other, "up", **options)
    return server


def reply(result):
    return f'{{"jsonrpc":"2.0","id":ID,"result":{result}}}'


async def heard(client, tool="heard"):
    return [json.loads(line) for line in (await client.call_tool(tool)).data["lines"]]


def config_for(tmp_path, command):
    (path := tmp_path / "t.toml").write_text(
        f"[toolsets.up]\nkind = 'mcp'\nrequired = true\ncommand = {json.dumps(command)}"
    )
    return path


def test_arguments_and_results_keep_their_bytes(serve, tmp_path, era):
    client = HttpClient(serve(config_for(tmp_path, quirky_command())).url, era)
    chance = random.Random(3)
    pieces = [
        "1.10",
        "1E400",
        "-0",
        "123456789012345678901234567890.5",
        '"\\u00e9é\\/"',
        '{"b": 1,\t"a": []}',
        "null",
    ]
    for _ in range(30):
        structured = f'{{"values": [{" , ".join(chance.choices(pieces, k=5))}]}}'
        content = '[{"type":"text","text":"x","new":1.50}]'
        result = f'{{"content":{content},"structuredContent":{structured},"later":[ 1 ]}}'
        with client.stream(
            "tools/call", {"name": "up_say", "arguments": {"lines": [reply(result)]}}
        ) as response:
            assert result[1:-1].encode() in response.read()

    arguments = '{\r\n"price": 0.1234567890123456789012,\n"text": "a\\nb"}'
    if era != MODERN:
        body = json.dumps(message("tools/call", {"name": "up_heard", "arguments": 0.5})).replace(
            "0.5", arguments
        )
        answer = client.http.post(
            client.url, content=body, headers={"content-type": "application/json"}
        ).json()
        assert " ".join(arguments.split()[1:]) in answer["result"]["structuredContent"]["lines"][-1]


async def test_entries_are_listed_as_they_were_given(era):
    tool = {
        "name": "a",
        "title": "A",
        "later": [1],
        "_meta": {"x": 1},
        "icons": [{"src": "data:,", "theme": "dark"}],
        "annotations": {"title": "Other", "readOnlyHint": True, "destructiveHint": True, "later": 2},
        "inputSchema": {
            **OBJECT,
            "$defs": {"n": {"const": 1}},
            "properties": {"n": {"$ref": "#/$defs/n", "default": 1}},
        },
        "outputSchema": OBJECT,
        "execution": {"taskSupport": "forbidden"},
    }
    resource = {"uri": "a://b", "name": "B b", "size": 3, "annotations": {"priority": 0.5}}
    prompts = [{"name": "p"}, {"name": "q", "arguments": [{"name": "x"}]}]
    answers = {"resources/list": {"resources": [resource]}, "prompts/list": {"prompts": prompts}}
    async with Client(quirky(tools=[tool], answers=answers), protocol_version=era) as client:
        assert (await client.list_tools())[0] == tool
        assert (await client.list_resources(), await client.list_prompts()) == ([resource], prompts)
        assert (await heard(client, "a"))[-1]["params"]["arguments"] == {}
    options = {"a": {"description": "Ours.", "read_only": False}}
    async with Client(mounted(quirky(tools=[tool]), options=options)) as client:
        hints = tool["annotations"] | {"readOnlyHint": False}
        assert (await client.list_tools())[0] == tool | {
            "name": "up_a",
            "description": "Ours.",
            "annotations": hints,
        }


async def test_a_server_that_dies_of_discover_is_started_again():
    async with Client(quirky(dies_of_discover=True)) as client:
        assert (await heard(client))[0]["method"] == "initialize"


async def test_one_bad_part_never_takes_the_rest(caplog):
    tools = [
        {"name": "empty", "inputSchema": {}},
        {"name": "none", "description": None, "annotations": {"readOnlyHint": "yes"}},
        {"name": "invalid", "inputSchema": {**OBJECT, "properties": {"n": {"type": "int"}}}},
        {"name": "dangling", "inputSchema": {**OBJECT, "properties": {"n": {"$ref": "#/nowhere"}}}},
        {
            "name": "shapeless",
            "inputSchema": {**OBJECT, "properties": []},
            "outputSchema": {**OBJECT, "minimum": "x"},
        },
        {"name": "cut", "description": "😀 \ud83d", "inputSchema": OBJECT},
        {"name": "repos/get file", "inputSchema": OBJECT},
        {"name": "empty", "inputSchema": OBJECT},
        {"name": "x" * 200, "inputSchema": OBJECT},
        {"title": "No name"},
        7,
    ]
    answers = {
        "prompts/list": {"error": {"code": -32603, "message": "Broken."}},
        "resources/list": {"resources": [{"uri": "no uri"}, {"uri": "a://b"}], "nextCursor": None},
    }
    async with Client(quirky(tools=tools, answers=answers, ignores=["resources/templates/list"])) as client:
        listed = await client.list_tools()
        names = ["empty", "none", "invalid", "dangling", "shapeless", "cut", "repos_get_file"]
        assert [tool["name"] for tool in listed] == [*names, "say", "heard"]
        assert listed[:2] == [{"name": name, "inputSchema": OBJECT} for name in names[:2]]
        called = [(await client.call_tool(name, {"n": 1})).data["name"] for name in names]
        assert called == [*names[:-1], "repos/get file"]
        assert await client.list_resources() == [{"uri": "a://b", "name": "a://b"}]
    assert all(word in caplog.text for word in ("'empty'", "'invalid'", "'no uri'", "prompts/list failed"))


WAITING_LAUNCHER = """
import pathlib, subprocess, sys, time
name, other, *command = sys.argv[1:]
pathlib.Path(name).touch()
while not pathlib.Path(other).exists():
    time.sleep(0.05)
time.sleep(0.3 if name == "slow" else 0)
subprocess.run(command)
"""


async def test_upstreams_start_side_by_side_and_the_first_gets_a_shared_uri(tmp_path, caplog):
    server = Server("front")
    for name, other in ("slow", "quick"), ("quick", "slow"):
        resources = [{"uri": uri, "name": name} for uri in ("a://b", "tiebeam://version")]
        answers = {"resources/list": {"resources": resources}}
        command = [sys.executable, "-c", WAITING_LAUNCHER, name, other, *quirky_command(answers=answers)]
        server.mount(mcp.create_server(command=command, cwd=tmp_path, required=True), name)
    async with Client(server) as client:
        assert [tool["name"] for tool in await client.list_tools()][::2] == ["slow_say", "quick_say"]
        assert [resource["name"] for resource in await client.list_resources()] == ["slow", "slow"]
    assert ("'a://b'" in caplog.text, "tiebeam://version" in caplog.text) == (True, False)


async def test_a_mounts_key_confirmation_and_task_work_on_a_relayed_tool(tmp_path):
    options = {"note": {"idempotency_key": True, "confirm": True}, "job": {"task": True}}
    state = {"state": str(tmp_path / "front.db"), "task_wait": 0.05}
    async with Client(mounted(upstream(tmp_path), options=options), elicit=accept(), **state) as client:
        results = [
            await client.call_tool("up_note", {"text": "a", "idempotencyKey": "k" * 16}) for _ in range(2)
        ]
        assert [(result.data, "replay" in result.text) for result in results] == [
            (["a"], False),
            (["a"], True),
        ]
        arguments = {"seconds": 0.5, "mark": str(tmp_path / "mark")}
        handle = await client.request("tools/call", {"name": "up_job", "arguments": arguments})
        assert (
            await client.call_tool("get_task", {"taskId": handle["_meta"]["tiebeam/task"]})
        ).text == "finished"


async def test_without_its_tools_the_rest_is_served():
    answers = {"tools/list": {"tool": []}, "prompts/list": {"prompts": [{"name": "p"}]}}
    async with Client(mcp.create_server(command=quirky_command(answers=answers), startup_wait=60)) as client:
        assert await client.list_prompts() == [{"name": "p"}]
        assert "no list named 'tools'" in (await client.call_tool("unavailable")).error["message"]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (reply('{"content":"text"}'), "OUTCOME_UNKNOWN"),
        (reply('{"content":[],"structuredContent":{"x":NaN}}'), "OUTCOME_UNKNOWN"),
        ('{"jsonrpc":"2.0","id":ID,"error":{"code":-32602,"message":"No."}}', "INVALID_ARGUMENTS"),
        ('{"jsonrpc":"2.0","id":ID,"error":"No."}', "OUTCOME_UNKNOWN"),
        ("Working...\n" + reply('{"isError":null,"_meta":null}'), None),
    ],
)
async def test_a_bad_answer_costs_only_its_call(line, code):
    async with Client(quirky()) as client:
        pid = (await client.call_tool("heard")).data["pid"]
        assert (await client.call_tool("say", {"lines": [line]})).error.get("code") == code
        assert (await client.call_tool("heard")).data["pid"] == pid


async def test_meta_and_instructions_go_through(era):
    server = mounted(quirky(hello={"instructions": "Call say first."}))
    async with Client(server, protocol_version=era) as client:
        assert client.introduction["instructions"].endswith(
            "begin with up_, which this text leaves off:\nCall say first."
        )
        meta = {"vscode.conversationId": "c", "traceparent": "00-" + "1" * 32 + "-" + "2" * 16 + "-01"}
        lines = [reply('{"content":[],"_meta":{"cost":{"usd":1}}}')]
        result = await client.request(
            "tools/call", {"name": "up_say", "arguments": {"lines": lines}, "_meta": meta}
        )
        assert result["_meta"]["cost"] == {"usd": 1}
        assert (await heard(client, "up_heard"))[-2]["params"]["_meta"] == meta
    scoped = mounted(quirky(hello={"instructions": "For admins."}), options={"*": {"scopes": ["admin"]}})
    async with Client(scoped) as client:
        assert "instructions" not in client.introduction


async def test_an_app_works_behind_a_prefix():
    def tool(name, **ui):
        return {"name": name, "inputSchema": OBJECT, "_meta": {"ui": ui}}

    tools = [
        tool("show", resourceUri="ui://view"),
        tool("page", visibility=["app"]),
        tool("drop"),
        tool("purge"),
    ]
    tools.append(tool("think", visibility=["model"]))
    capabilities = {"tools": {}, "resources": {}, **APPS}
    other = quirky(tools=tools, hello={"capabilities": capabilities})
    server = mounted(other, exclude=["drop"], options={"purge": {"scopes": ["admin"]}})
    async with Client(server, capabilities=APPS, caller=Caller("ann", frozenset())) as client:
        assert client.introduction["capabilities"]["extensions"] == APPS["extensions"]
        assert await client.list_resources() == []
        assert (await client.read_resource("ui://view"))["contents"][0]["_meta"] == {
            "ui": {"prefersBorder": True}
        }
        hello = next(each for each in await heard(client, "page") if each["method"] == "initialize")
        assert hello["params"]["capabilities"]["extensions"] == APPS["extensions"]
        for name, refusal in (("drop", "Unknown tool"), ("think", "Unknown tool"), ("purge", "scopes admin")):
            with pytest.raises(ProtocolError, match=refusal):
                await client.call_tool(name)


async def test_what_a_result_links_to_can_be_read():
    async with Client(quirky()) as client:
        with pytest.raises(ProtocolError, match="No resource"):
            await client.read_resource("report://7")
        link = '{"content":[{"type":"resource_link","uri":"report://7","name":"r"}]}'
        await client.call_tool("say", {"lines": [reply(link)]})
        assert (await client.read_resource("report://7"))["contents"][0]["uri"] == "report://7"
        assert await client.list_resources() == []


async def test_the_secrets_that_it_was_given_do_not_come_back():
    async with Client(quirky(env={"API_KEY": "12345678901"}), log_level="info") as client:
        assert (await client.call_tool("heard")).data["key"] == "HIDDEN"
        log = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":"12345678901"}}'
        result = await client.call_tool(
            "say", {"lines": [log, reply('{"structuredContent":{"n":123456789012}}')]}
        )
        assert client.notifications[-1]["params"]["data"] == "HIDDEN"
        assert result.data == {"n": 123456789012}  # A number that only holds those digits stays a number.


@pytest.mark.parametrize("spoken", [None, "2025-11-25"])
async def test_logs_chunks_and_capabilities(tmp_path, era, spoken):
    server = upstream(tmp_path, protocol_version=spoken)
    async with Client(server, protocol_version=era, log_level="debug", capabilities=APPS) as client:
        told = (await client.call_tool("tell")).data
        assert [each["params"]["data"] for each in client.notifications if "message" in each["method"]] == [
            "A detail.",
            "A worry.",
        ]
        assert told["capabilities"]["extensions"] == APPS["extensions"]
        assert ("elicitation" in told["capabilities"]) == bool(spoken)
        chunks = []
        assert (
            await client.call_tool("spell", {"word": "ab" * 30}, on_progress=chunks.append)
        ).text == "ab" * 30
        assert "".join(chunk["_meta"]["tiebeam/chunk"] for chunk in chunks) == "ab" * 30


async def test_a_subscription_lasts_upstream_as_long_as_here():
    answers = {"resources/list": {"resources": [{"uri": "a://b", "name": "b"}]}, "resources/subscribe": {}}
    update = '{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{"uri":"a://b"}}'
    async with Client(quirky(answers=answers), protocol_version="2025-11-25") as client:
        await client.request("resources/subscribe", {"uri": "a://b"})
        await client.call_tool("say", {"lines": [update, reply("{}")]})
        await until(lambda: json.loads(update) in client.notifications)
        await client.request("resources/unsubscribe", {"uri": "a://b"})
        methods = [each["method"] for each in await heard(client) if "subscribe" in each["method"]]
        assert methods == ["resources/subscribe", "resources/unsubscribe"]


async def test_a_tool_that_requires_a_task_runs(tmp_path):
    command, env = [require("mcp-server-everything"), "stdio"], {"PATH": node_environment()["PATH"]}
    async with Client(mcp.create_server(command=command, env=env, required=True)) as client:
        name = "simulate-research-query"
        while name not in (tools := {tool["name"]: tool for tool in await client.list_tools()}):
            await client.call_tool("echo", {"message": "It adds that tool just after the handshake."})
        assert "execution" not in tools[name]
        assert "Research Report: beams" in (await client.call_tool(name, {"topic": "beams"})).text
    async with Client(upstream(tmp_path), elicit=accept({"value": "Ann"})) as client:
        assert (await client.call_tool("interview")).text == "Hello, Ann"
