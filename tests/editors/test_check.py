import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.editors.ports import is_listening
from tests.support.processes import (
    SERVERS,
    SLOWNESS,
    eventually,
    free_port,
    is_running,
    node_environment,
    require,
)

SCRIPTED = [sys.executable, Path(__file__).with_name("scripted.py")]
HELLO = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "s", "version": "1"}}
TOOL = {
    "name": "find_order",
    "description": "Look one up.",
    "annotations": {"readOnlyHint": True},
    "inputSchema": {"type": "object"},
}
REFUSAL = {"error": {"code": -32603, "message": "The database is locked."}}


@pytest.fixture
def check(tiebeam):
    return lambda *words, code=0: json.loads(tiebeam("check", "--json", *words, code=code))


def errors(report):
    return [(found["subject"], found["code"]) for found in report["findings"] if found["level"] == "error"]


def test_the_calculator_is_clean(check, serve):
    for words in ([], [serve(None).url]):
        report = check(*words)
        assert (report["ok"], report["findings"], report["counts"]["prompts"]) == (True, [], 1)
        assert 100 < report["tokens"] < 1000


def test_advice_does_not_fail(tiebeam):
    text = tiebeam("check", "--server", SERVERS / "workshop.py")
    assert "advice [no-annotations]" in text
    assert "Errors: 0." in text


@pytest.mark.parametrize(
    ("answers", "stage", "code", "cause"),
    [
        ({"before": "Loading...\n"}, "handshake", "stray-stdout", "Loading..."),
        ({"before": '{"level": "info"}\n'}, "handshake", "stray-stdout", "level"),
        ({"before": "No newline"}, "handshake", "stray-stdout", "No newline"),
        ({"after": "Bye"}, "listing", "stray-stdout", "Bye"),
        ({"initialize": REFUSAL}, "handshake", "refused", "database is locked"),
        ({"initialize": HELLO}, "handshake", "malformed", "capabilities"),
        (
            {"initialize": HELLO | {"capabilities": {}, "protocolVersion": "1.0"}},
            "handshake",
            "unknown-version",
            "1.0",
        ),
        ({"tools/list": REFUSAL}, "listing", "refused", "tools/list"),
        ({"tools/list": {"tool": []}}, "listing", "malformed", "'tools'"),
        ({"tools/list": {"tools": [], "nextCursor": None}}, "listing", "null-cursor", "for ever"),
        ({"tools/list": {"tools": [], "nextCursor": "a"}}, "listing", "endless-list", "repeats"),
        (
            {"initialize": HELLO | {"capabilities": {}}, "tools/list": {"tools": [TOOL]}},
            "server",
            "undeclared-tools",
            "capability",
        ),
        (
            {"initialize": REFUSAL, "server/discover": {"capabilities": {"tools": {}}}},
            "server",
            "no-handshake",
            "VS Code",
        ),
    ],
)
def test_it_says_where_and_why(check, answers, stage, code, cause):
    report = check("--", *SCRIPTED, json.dumps(answers), code=1)
    assert errors(report) == [(stage, code)]
    assert cause in report["findings"][0]["message"]
    assert [name for name, state in report["stages"].items() if state == "failed"] == [stage] * (
        stage != "server"
    )


def test_a_server_that_does_not_start(check, tiebeam, workspace):
    assert errors(check("--", "no-such-program", code=1)) == [("start", "cannot-start")]
    (workspace / "s.py").write_text("__import__('missing_module')")
    report = check("s.py", code=1)
    assert report["stages"] == {"start": "failed", "handshake": "skipped", "listing": "skipped"}
    text = tiebeam("check", "--server", "s.py", code=1)
    assert "No module named 'missing_module'" in text
    clears_screen = "raise SystemExit(chr(27) + '[2J')"
    assert "\\x1b[2J" in tiebeam("check", "--", sys.executable, "-c", clears_screen, code=1)


SILENT_PARENT = """
import pathlib, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
pathlib.Path("child").write_text(str(child.pid))
"""


@pytest.mark.parametrize("then", ["child.wait()", "sys.stdin.read()"])
def test_a_silent_server_and_its_child_are_ended(check, workspace, then):
    report = check("--timeout", SLOWNESS, "--", sys.executable, "-c", SILENT_PARENT + then, code=1)
    assert errors(report) == [("handshake", "no-answer")]
    eventually(lambda: not is_running((workspace / "child").read_text()))


def test_a_target_that_is_set_up_for_http_or_prints_is_fine(check, workspace):
    (workspace / "s.py").write_text("import tiebeam\nprint(1)\ns = tiebeam.Server('s', http=True, workers=2)")
    assert [found["code"] for found in check("s.py")["findings"]] == ["empty"]


def test_a_configs_suffix_may_be_in_capitals(check, workspace):
    (workspace / "SHOP.TOML").write_text('[toolsets.math]\nkind = "calculator"\n')
    assert errors(check("SHOP.TOML")) == []


def with_argument(schema, name="x"):
    return {"inputSchema": {"type": "object", "properties": {name: {"description": "An x.", **schema}}}}


SVG = {"src": "data:image/svg+xml,<svg/>", "mimeType": "image/svg+xml"}
FAULTS = [
    ({}, None),
    ({"icons": [SVG, {"src": "https://example.com/a.png"}]}, None),
    (with_argument({"type": "array", "items": {}, "default": {"type": "array"}}), None),
    (with_argument({"$ref": "#/properties"}), None),
    (with_argument({"type": "int"}), "error bad-schema"),
    (with_argument({"type": "number", "exclusiveMinimum": True}), "error bad-schema"),
    (with_argument({"$ref": "#/$defs/Gone"}), "error bad-schema"),
    ({"inputSchema": {"type": "string"}}, "error bad-schema"),
    ({"inputSchema": {"type": "object", "properties": []}}, "error bad-schema"),
    ({"inputSchema": {"type": "object", "$defs": {"a": {"$ref": 5}}}}, None),
    ({"outputSchema": {"type": "array"}}, "error bad-schema"),
    (with_argument({"anyOf": [{"type": "array", "prefixItems": [{}]}]}), "error array-items"),
    (with_argument({"type": "array", "items": False}), "error array-items"),
    ({"inputSchema": {"type": "object", "oneOf": [{}]}}, "error root-combiner"),
    (with_argument({"type": "number", "x-mcp-header": "X"}), "error bad-header"),
    ({"description": None}, "error malformed"),
    ({"description": "é" * 1025}, "error long-description"),
    ({"icons": [SVG]}, "error unusable-icon"),
    ({"icons": [{"src": "data:image/png;base64,"}]}, "error unusable-icon"),
    ({"name": "find_" + "a" * 60}, "error bad-name"),
    ({"name": "find_" + "b" * 50}, "advice long-name"),
    ({"name": "findOrder"}, "advice tool-name"),
    ({"name": "order_status"}, "advice tool-name"),
    ({"description": " "}, "advice no-description"),
    ({"annotations": {"title": "Find"}}, "advice no-annotations"),
    (with_argument({"description": ""}), "advice no-argument-description"),
    (with_argument({}, "order_id"), "advice argument-name"),
    ({"inputSchema": {"type": "object", "required": ["x"]}}, "advice unknown-required"),
]


def test_each_fault_of_a_tool_is_found_and_no_other(check):
    tools = [TOOL | {"name": f"find_{number}"} | fault for number, (fault, _) in enumerate(FAULTS)]
    report = check("--", *SCRIPTED, json.dumps({"tools/list": {"tools": tools}}), code=1)
    found = [(found["subject"], f"{found['level']} {found['code']}") for found in report["findings"]]
    assert found == [
        (f"tool {tool['name']}", code) for tool, (_, code) in zip(tools, FAULTS, strict=True) if code
    ]


def test_faults_of_the_catalogue(check, tmp_path):
    tools = [TOOL | {"name": f"get_{number}", "description": "word " * 70} for number in range(129)]
    answers = {
        "initialize": HELLO
        | {"capabilities": {"tools": {}, "resources": {}, "prompts": {}}, "instructions": "x" * 3000},
        "tools/list": {"tools": [*tools, TOOL | {"name": "get.1"}, 7]},
        "resources/list": {"resources": [{"uri": "a://b", "name": "open_orders", "description": "All."}]},
        "prompts/list": {
            "prompts": [{"name": name, "description": "Review."} for name in ("a_b", "a_reviewCode")]
        },
    }
    (table := tmp_path / "answers.json").write_text(json.dumps(answers))
    report = check("--", *SCRIPTED, table, code=1)
    assert [found["code"] for found in report["findings"]] == [
        *("long-instructions", "duplicate", "malformed", "many-tools", "tool-search", "large-catalogue"),
        "tool-name",
        *("no-mime-type", "resource-name", "prompt-name"),
    ]


def test_the_reference_server(check, monkeypatch):
    monkeypatch.setenv("PATH", node_environment()["PATH"])
    assert check("--", require("mcp-server-everything"), "stdio")["counts"]["tools"] > 5


@pytest.mark.parametrize(
    ("app", "path", "detours"),
    [("streamable_http_app", "/mcp/", ["redirect"]), ("sse_app", "/sse", ["old-transport"])],
)
def test_the_official_sdk_over_http(check, cleanup, app, path, detours):
    port = free_port()
    script = (
        "import uvicorn; from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('official'); server.add_tool(lambda: 1, name='get_one')\n"
        f"uvicorn.run(server.{app}(), host='127.0.0.1', port={port})"
    )
    cleanup.callback(cleanup.enter_context(subprocess.Popen([sys.executable, "-c", script])).kill)
    eventually(lambda: is_listening(port), 60)
    report = check(f"http://127.0.0.1:{port}{path}")
    assert (report["server"]["name"], report["counts"]["tools"]) == ("official", 1)
    assert [found["code"] for found in report["findings"] if found["subject"] == "start"] == detours


def test_http_failures(check, website, serve, monkeypatch):
    elsewhere, leaked = website({"/": (200, {}, b"")})
    pages = {
        "/not-mcp": (200, {"Content-Type": "text/html"}, b"<html>"),
        "/http-status": (502, {}, b"Bad Gateway"),
        "/unauthorized": (401, {}, b""),
        "/sign-in": (401, {"WWW-Authenticate": 'Bearer resource_metadata="x"'}, b""),
        "/redirect": (307, {"Location": elsewhere}, b""),
        "/connection-lost": (200, {"Content-Type": "text/event-stream"}, b": hello\n\n"),
    }
    base, seen = website(pages)
    monkeypatch.setenv("SECRET", "swordfish")
    for path in pages:
        report = check(base + path, "--token-env", "SECRET", "--header", "X-Team: a", code=1)
        assert errors(report) == [("handshake", path[1:])]
        assert "swordfish" not in str(report)
    assert (seen[0]["Authorization"], seen[0]["X-Team"], leaked) == ("Bearer swordfish", "a", [])

    server = serve(None)
    assert "/mcp" in check(server.base + "/wrong", code=1)["findings"][0]["message"]
    server.close()
    assert errors(check("--url", server.url, code=1)) == [("start", "cannot-connect")]


def test_a_loopback_url_goes_past_the_proxy(check, website, serve, monkeypatch):
    proxy, seen = website({})
    server = serve(None)
    monkeypatch.setenv("http_proxy", proxy)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert check(server.url)["ok"]
    assert seen == []


def test_it_needs_no_extra(workspace):
    block = (
        "import sys; sys.modules.update(dict.fromkeys(['mcp', 'httpx2', 'aiohttp', 'jsonschema', 'yaml']))"
    )
    subprocess.run(
        [sys.executable, "-c", f"{block}; from tiebeam.cli import main; main(['check'])"], check=True
    )
