import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import NODE_BIN, ROOT, hello, node_environment, require, value_of

pytestmark = pytest.mark.timeout(600)
PROGRAMS = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
CONFIG = """\
name = "Oak Shop"
http = true

[toolsets.till]
kind = "python"
target = "code/till.py"

[toolsets.db]
kind = "sql"
url = "sqlite:///shop.db"
query = true
max_rows = "${MAX_ROWS:-2}"

[toolsets.guides]
kind = "skills"
path = "skills"
scopes = ["${SCOPE}"]
"""
TILL = """\
import os
import tiebeam
from prices.oak import PRICE

server = tiebeam.Server("till")

@server.tool(idempotency_key=True)
def sell() -> list[str]:
    "Sell a beam."
    return [PRICE, os.urandom(8).hex(), tiebeam.__file__]
"""
# What a host does with a bundle's manifest and the user's settings.
CONFIGURE = """\
import { getMcpConfigForManifest } from "@anthropic-ai/mcpb";
const [extensionPath, manifest] = [process.argv[1], JSON.parse(process.argv[2])];
const options = { manifest, extensionPath, systemDirs: {}, pathSeparator: "/", userConfig: { SCOPE: "staff" } };
console.log(JSON.stringify(await getMcpConfigForManifest(options)));
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


@pytest.fixture
def shop(workspace, monkeypatch):
    write(workspace, {
        "shop.toml": CONFIG, "code/till.py": TILL, "code/prices/oak.py": "PRICE = 'old'",
        "skills/selling/SKILL.md": "---\nname: selling\ndescription: Sell.\n---\n",
        "skills/selling/.env": "hush", ".env": "hush", "diary.txt": "hush", "code/unused.py": "hush",
    })  # fmt: skip
    monkeypatch.setenv("SCOPE", "hush-hush")
    # It stays open, so that its rows are only in the write-ahead log.
    with contextlib.closing(sqlite3.connect(workspace / "shop.db")) as db:
        db.executescript("PRAGMA journal_mode=wal; CREATE TABLE t (n); INSERT INTO t VALUES (1), (2), (3)")
        yield workspace


@pytest.fixture
def elsewhere(tmp_path, tmp_path_factory, monkeypatch, stdio):
    """Start a command as another person's client would: in its own folder, and with its default state."""
    monkeypatch.delenv("TIEBEAM_STATE")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))
    monkeypatch.setenv("UV_CONSTRAINT", str(ROOT / "constraints.txt"))
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    (folder := tmp_path / "elsewhere").mkdir()

    def start(program, *words, env=None):
        command = [shutil.which(program, path=PROGRAMS), *words]
        with contextlib.chdir(folder):
            # The first start installs, which may take longer than a request may.
            subprocess.run(command, input="", env=node_environment() | (env or {}), check=True)
            server = stdio(command=command, env=env)
        server.request("initialize", hello())
        return server

    return start


def sell(server, key, tool="till_sell"):
    return value_of(server.call(tool, idempotencyKey=key * 16))


def test_a_wheel_runs_through_uvx_and_keeps_its_state_across_an_upgrade(tiebeam, shop, elsewhere, tmp_path):
    for version, price in (("1.0.0", "old"), ("1.1.0-rc.1", "new")):
        write(shop, {"code/prices/oak.py": f"PRICE = {price!r}"})
        tiebeam("pack", "shop.toml", "--version", version, "--out", tmp_path / price)
    shutil.rmtree(shop / "code")

    first = elsewhere("uvx", tmp_path / "old/oak_shop-1.0.0-py3-none-any.whl")
    price, receipt, library = sell(first, "a")
    assert (price, Path(library).is_relative_to(ROOT)) == ("old", False)
    assert first.request("skills/list")["result"]["skills"][0]["uri"] == "skill://selling/SKILL.md"
    first.finish()

    second = elsewhere("uvx", wheel := tmp_path / "new/oak_shop-1.1.0rc1-py3-none-any.whl")
    assert sell(second, "a") == [price, receipt, library]
    assert sell(second, "b")[0] == "new"
    command = [shutil.which("uvx", path=PROGRAMS), wheel, "call", "db_query", "SELECT sum(n) AS n FROM t"]
    assert json.loads(subprocess.check_output(command))["rows"] == [{"n": 6}]


def test_the_official_tool_takes_the_bundle_and_a_host_can_run_it(tiebeam, shop, elsewhere, tmp_path):
    url = "https://github.com/oak/shop/releases/download/v1/shop.mcpb"
    assert "SCOPE" in tiebeam("pack", "shop.toml", "--version", "1.0.0", "--url", url)
    bundle, folder = shop / "dist/oak-shop-1.0.0.mcpb", tmp_path / "installed"
    for words in (["unpack", bundle, folder], ["validate", folder / "manifest.json"]):
        subprocess.run([require("mcpb"), *words], env=node_environment(), check=True)
    files = (folder / "oak_shop_packed/server").rglob("*.*")
    assert sorted(each.name for each in files) == ["SKILL.md", "oak.py", "shop.db", "shop.toml", "till.py"]
    manifest = (folder / "manifest.json").read_text()
    settings = json.loads(manifest)["user_config"]
    assert {name: each["required"] for name, each in settings.items()} == {"MAX_ROWS": False, "SCOPE": True}
    assert "hush" not in manifest
    needs = " ".join(tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"])
    assert ("pyyaml" in needs.lower(), "aiohttp" in needs, "tiebeam" in needs) == (True, False, False)

    entry = json.loads((shop / "dist/server.json").read_text())
    (package,) = entry["packages"]
    assert (entry["name"], package["identifier"]) == ("io.github.oak/oak-shop", url)
    assert package["fileSha256"] == hashlib.sha256(bundle.read_bytes()).hexdigest()
    assert [each["name"] for each in package["environmentVariables"]] == [*settings]

    def start():
        node = [require("node"), "--input-type=module", "-e", CONFIGURE, folder, manifest]
        config = json.loads(subprocess.check_output(node, cwd=NODE_BIN.parents[1]))
        return elsewhere(config["command"], *config["args"], env=config["env"])

    server = start()
    rows = server.call("db_query", sql="SELECT n FROM t")["result"]["structuredContent"]["rows"]
    assert rows == [{"n": 1}, {"n": 2}]
    sold = sell(server, "a")
    server.finish()

    write(shop, {"code/prices/oak.py": "PRICE = 'new'"})
    tiebeam("pack", "shop.toml", "--version", "2")
    shutil.rmtree(folder)
    with zipfile.ZipFile(shop / "dist/oak-shop-2.0.0.mcpb") as archive:
        archive.extractall(folder)
    server = start()
    assert (sell(server, "a"), sell(server, "b")[0]) == (sold, "new")


def test_new_projects_run_through_uvx_each_with_its_own_state(tiebeam, workspace, elsewhere):
    receipts = []
    for name, version in (("oak", "0.1.0"), ("elm", "0.1.0"), ("oak", "0.2.0")):
        source = workspace / name / "server.py"
        if not source.exists():
            tiebeam("new", name)
            tool = "\nimport os\nserver.add_tool(lambda: os.urandom(8).hex(), name='sell', idempotency_key=True)\n"
            source.write_text(source.read_text() + tool)
        source.write_text(source.read_text().replace("0.1.0", version))
        server = elsewhere("uvx", "--from", source.parent, name)
        assert server.request("server/discover", era="2026-07-28")["result"]["_meta"][
            "io.modelcontextprotocol/serverInfo"
        ] == {"name": name, "version": version}
        receipts.append(server.call("sell", idempotencyKey="a" * 16)["result"]["content"][0]["text"])
        server.finish()
    assert receipts[0] == receipts[2] != receipts[1]


def test_a_python_server_takes_what_it_names(tiebeam, workspace):
    write(workspace, {
        "server.py": "from pathlib import Path\nimport jsonschema, tiebeam\nhere = Path(__file__).parent\n"
        "server = tiebeam.Server('maps', version='2.1')\nserver.add_view('ui://maps/a', here / 'views' / 'a.html')\n"
        "server.add_skills(here / 'skills')\n(here / 'data/towns.csv').read_text()\n",
        "views/a.html": "<p>", "data/towns.csv": "", "data/.cache/private.csv": "",
        "skills/a/SKILL.md": "---\nname: a\ndescription: A.\n---\n", "skills/a/run.py": "import pandas",
    })  # fmt: skip
    assert "--with jsonschema" in tiebeam("pack", "server.py", code=1)
    write(
        workspace, {"pyproject.toml": '[project]\nauthors = [{name = "Us"}]\ndependencies = ["jsonschema>4"]'}
    )
    assert "--include" in tiebeam("pack", "server.py", code=1)
    assert not (workspace / "dist").exists()
    output = tiebeam("pack", "server.py", "--include", "data", "--env", "MAP_KEY")
    assert "data/towns.csv, server.py, skills/a/SKILL.md, skills/a/run.py, views/a.html\n" in output
    first = (bundle := workspace / "dist/maps-2.1.0.mcpb").read_bytes()
    with zipfile.ZipFile(bundle) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        assert (manifest["author"], [*manifest["user_config"]]) == ({"name": "Us"}, ["MAP_KEY"])
        assert b'"jsonschema>4"' in archive.read("pyproject.toml")
    tiebeam("pack", "server.py", "--include", "**/*.csv", "--env", "MAP_KEY")
    assert bundle.read_bytes() == first


SQL = '[toolsets.a]\nkind = "sql"\nquery = true\n'
MCP = '[toolsets.a]\nkind = "mcp"\n'


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (f'{SQL}url = "postgresql://me:hush@localhost/db"', "toolsets.a.url in a.toml looks like a secret"),
        (f'{MCP}headers.Authorization = "Bearer ${{T:-hush-hush}}"', "Authorization in a.toml looks like"),
        (f'{MCP}command = ["server", "--api-key", "hush-hush"]', "command in a.toml looks like a secret"),
        ('[toolsets.a]\nkind = "http"\nclient_cert = "me.pem"', "me.pem holds a private key"),
        ('[toolsets.a]\nkind = "skills"\npath = "../home"', "is outside"),
        ('[toolsets.a]\nkind = "python"\ntarget = "/srv/a.py"', "a path of this machine"),
        (f'{SQL}url = "sqlite:///a.db"\ntools.add.write = true', "writes to a.db. An upgrade"),
        ('state = "state.db"', "state is the relative path"),
        ('version = "latest"', "must look like 1.2.0"),
    ],
    ids=range(9),
)
def test_what_would_leak_or_be_lost_is_refused(tiebeam, workspace, config, cause):
    write(workspace, {"a.toml": config, "me.pem": f"-----BEGIN PRIVATE KEY-----\n{'hush' * 9}"})
    output = tiebeam("pack", "a.toml", "--no-check", code=1)
    assert (cause in output, "hush" in output, (workspace / "dist").exists()) == (True, False, False), output


def test_a_variable_in_a_secrets_place_is_asked_for(tiebeam, workspace):
    headers = 'headers.Authorization = "Bearer ${A}"\ncommand = ["server", "--api-key", "${B}", "${HOME}"]\n'
    write(workspace, {"a.toml": f'{MCP}{headers}url = "https://me:${{C}}@example.com/mcp"'})
    assert "asked for: A, B, C\n" in tiebeam("pack", "a.toml", "--no-check")
