import json
import random
import subprocess
from html.parser import HTMLParser

import pytest
from pydantic import BaseModel, SecretStr

from tests.support.bank import BANK, post, run
from tests.support.library import accept, serving
from tests.support.processes import SERVERS, TIEBEAM, error_of, eventually, hello, message
from tests.support.windows import has_private_mode
from tiebeam import Context, Server
from tiebeam.testing import Client, ProtocolError

HOSTILE = "</pre><script>alert(1)</script><img src=x onerror=alert(2)>\x1b]0;title\x07\u202e[bold]$body"


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def recorded(stdio, tmp_path):
    """A wire log, and the reference of the crash in it."""
    log = tmp_path / "wire.log"
    server = stdio(BANK, "--wire-log", log)
    server.request("initialize", hello())
    server.call("echo", text=HOSTILE)
    for _ in range(3):
        server.call("echo", txet="a")
    server.call("echo", text="a", seconds="soon")
    server.call("echo", **{"text": "a", HOSTILE: 1})
    server.call("echo", text="a", code=HOSTILE)
    server.call(HOSTILE)
    crash = server.call("open_vault", combination="left-right-left", crash=True)
    server.finish()
    assert "left-right" not in log.read_text() + server.log.read_text()
    return log, error_of(crash)["reference"]


async def test_every_message_is_recorded_in_both_directions(tmp_path, era):
    server = Server("x")

    @server.tool
    async def ask(price: float, ctx: Context) -> str:
        await ctx.report_progress(1)
        server.add_tool(lambda: None, name="late")
        return (await ctx.elicit("Which?", str)).data

    log = tmp_path / "wire.log"
    async with Client(server, protocol_version=era, wire_log=log, elicit=accept({"value": "oak"})) as client:
        await client.call_tool("ask", {"price": 1.5}, on_progress=print)
        heard = client.notifications
    sent, received = ([r["message"] for r in records(log) if r["direction"] == way] for way in ("out", "in"))
    assert [m for m in sent if "id" not in m] == heard != []
    assert "Which?" in str(sent) and "oak" in str(received)
    assert (records(log)[-1]["name"], records(log)[-1]["outcome"]) == ("ask", "ok")
    assert len(run("trace", log).stdout.splitlines()) == len(records(log))


class Node(BaseModel):
    label: str = ""
    code: SecretStr | None = None
    below: list["Node"] = []


async def test_secret_arguments_are_masked_however_they_are_sent(tmp_path):
    server, log, chance = Server("x"), tmp_path / "wire.log", random.Random(6)

    @server.tool
    def plant(tree: Node, phrase: SecretStr | None = None, named: dict[str, SecretStr] | None = None) -> list:
        return [secret.get_secret_value() for secret in (tree.code, phrase) if secret]

    def secret():
        return chance.choice(["hush", 'hush"\\\n', "hushé", "{hush", '["hush"]']) + str(chance.random())

    def tree(depth):
        node = {"label": "visible", chance.choice(["code", "cdoe"]): secret()}
        node["below"] = [tree(depth - 1) for _ in range(chance.randrange(depth + 1))]
        return chance.choice([node, node, node, json.dumps(node), [node]])

    async with Client(server, wire_log=log) as client:
        for _ in range(200):
            extra = {chance.choice(["phrase", "phrsae", "password"]): secret(), "named": {"a": secret()}}
            await client.call_tool("plant", {"tree": tree(2), **dict([chance.choice(list(extra.items()))])})
        await client.call_tool("plant", {"tree": {}, "phrsae": "h_1"})
        with pytest.raises(ProtocolError):
            await client.call_tool("plnat", {"tree": {}, "phrase": secret()})
    assert "hush" not in log.read_text()
    assert "h_1" not in log.read_text()
    assert log.read_text().count("visible") > 100
    assert {"ok", "INVALID_ARGUMENTS"} < {record.get("outcome") for record in records(log)}


def test_odd_messages(stdio, tmp_path):
    log = tmp_path / "wire.log"
    server = stdio(BANK, "--wire-log", log)
    server.request("initialize", hello("2025-03-26"))
    exact = {"text": "Basic maths", "seconds": 0.5}
    vault = message("tools/call", {"name": "open_vault", "arguments": {"combination": "hush-hush"}})
    for data in (
        json.dumps(vault)[:-4],
        json.dumps(vault | {"jsonrpc": "1.0"}),
        json.dumps([vault, message("ping", id=2)]),
        json.dumps(message("tools/call", {"name": "echo", "arguments": {"text": "x" * 1_100_000}})),
        json.dumps(message("tools/call", {"name": "echo", "arguments": exact})).replace("0.5", "0.50"),
        "[" * 5000,
    ):
        server.send(data.encode() + b"\n")
        server.receive()
    server.finish()
    assert "hush" not in log.read_text()
    assert '{"text":"Basic maths","seconds":0.50}' in log.read_text()
    assert [record["direction"] for record in records(log)].count("in") * 2 == len(records(log)) == 16
    assert run("trace", log).stdout.count("[cut from ") == 2


def test_filters_and_references(recorded):
    log, reference = recorded

    def shown(*flags):
        return run("trace", log, *flags).stdout.splitlines()

    assert len(shown("--tool", "ec*", "--errors", "--since", "1h", "--caller", "anonymous")) == 12
    assert [json.loads(line)["direction"] for line in shown("--method", "initialize", "--json")] == [
        "in",
        "out",
    ]
    story = "\n".join(shown("--reference", reference))
    assert 'open_vault {"combination":"***","crash":true}' in story
    assert "RuntimeError: *** did not fit" in story
    assert all(line.isprintable() for line in shown("--full"))
    assert "Nothing matches" in run("trace", log, "--reference", "unknown").stderr
    assert "no wire log" in run("trace", SERVERS / "bank.py").stderr
    assert "no file" in run("trace", log.with_name("other")).stderr


def test_the_summary_ranks_argument_mistakes(recorded):
    log, _ = recorded
    summary = run("trace", log, "--summary").stdout
    assert "5 INVALID_ARGUMENTS" in summary
    mistakes = [
        line.split(maxsplit=2) for line in summary.partition("Argument mistake")[2].strip().splitlines()
    ]
    assert ["echo", "3", "txet: Unknown argument 'txet'. Did you mean 'text'?"] in [
        [*m[:2], m[-1].strip()] for m in mistakes[:2]
    ]
    assert summary.replace("\n", "").isprintable()
    log.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert run("trace", log, "--summary").stdout == summary


def test_logged_text_stays_text_in_the_page(recorded, tmp_path):
    page, tags, texts = tmp_path / "page.html", set(), []
    assert run("trace", recorded[0], "--html", page).returncode == 0
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *(name for name, _ in attributes)])
    parser.handle_data = texts.append
    parser.feed(page.read_text("utf-8"))
    assert not tags & {"script", "img", "link", "a", "src", "href", "onerror"}
    assert any("</pre><script>alert(1)</script>" in text for text in texts)
    assert "10 requests, of which 8 failed." in texts
    assert has_private_mode(page)


def test_following_across_rotations(serve, tmp_path, cleanup):
    log, out = tmp_path / "wire.log", tmp_path / "out"
    server = serve(BANK, "--wire-log", log, "--max-log-size", 1500)
    with out.open("w") as file:
        follower = cleanup.enter_context(subprocess.Popen([*TIEBEAM, "trace", log, "--follow"], stdout=file))
    cleanup.callback(follower.kill)
    for n in range(20):
        post(server, name="echo", text=f"number-{n}.")
        if n % 4 == 3:
            eventually(lambda n=n: out.read_text().count(f"number-{n}.") == 2)
    assert len(out.read_text().splitlines()) == 40
    assert len(list(tmp_path.glob("wire.log*"))) == 6


@pytest.mark.parametrize("reference", ["#/properties/old/anyOf/0", "#/$defs/a~1b%20c"])
async def test_a_secret_behind_a_reference_is_masked(tmp_path, reference):
    secret, log = {"type": "string", "writeOnly": True}, tmp_path / "wire.log"
    properties = {"old": {"anyOf": [secret, {"type": "null"}]}, "new": {"$ref": reference}, "note": {}}
    schema = {"type": "object", "properties": properties, "$defs": {"a/b c": secret}}
    async with Client(serving(lambda **_: None, input_schema=schema), wire_log=log) as client:
        assert not (await client.call_tool("tool", {"new": "hush", "note": "visible"})).error
    assert ("hush" in log.read_text(), "visible" in log.read_text()) == (False, True)
