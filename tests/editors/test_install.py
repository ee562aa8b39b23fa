import ast
import json
import shlex
import subprocess
import sys
import tomllib
from unittest.mock import ANY
from urllib.parse import unquote

import pytest
from click.testing import CliRunner

from tests.support.windows import IS_WINE
from tiebeam.cli import main

SERVE = {"command": sys.executable, "args": ["-P", "-m", "tiebeam", "serve"]}
URL = "http://127.0.0.1:8000/mcp"
FILES = {
    "vscode": (".vscode/mcp.json", "servers"),
    "claude-code": (".mcp.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
}
NEEDS_A_KEY = "import os, tiebeam\nos.environ['SHOP_KEY']\nserver = tiebeam.Server('s')\n"


@pytest.fixture
def quick(workspace):
    """The command in this process, for what needs no server."""

    def run(*words, code=0):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run


def servers(workspace, client):
    file, key = FILES[client]
    return (tomllib if client == "codex" else json).loads((workspace / file).read_text("utf-8")).get(key, {})


@pytest.mark.parametrize("client", FILES)
def test_the_entry_works_from_anywhere_and_holds_no_secret(client, quick, workspace, monkeypatch, stdio):
    monkeypatch.setenv("SHOP_KEY", "swordfish")
    (workspace / "orders.py").write_text(NEEDS_A_KEY)
    assert "works" in quick("install", client, "--server", "orders.py:server", "--env", "SHOP_KEY")
    entry = servers(workspace, client)["orders"]
    reference = {"vscode": "${env:SHOP_KEY}", "cursor": "${env:SHOP_KEY}"}.get(client, "${SHOP_KEY}")
    assert entry["env"].pop("TIEBEAM_ENTRY").startswith("orders-")
    assert (
        entry.get("env_vars") == ["SHOP_KEY"]
        if client == "codex"
        else entry["env"] == {"SHOP_KEY": reference}
    )
    monkeypatch.chdir(workspace.parent)
    assert stdio(command=[entry["command"], *entry["args"]]).request("tools/list")["result"] == {"tools": []}
    monkeypatch.chdir(workspace)
    quick("uninstall", client, "--server", "orders.py")
    assert servers(workspace, client) == {}


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        ("vscode", {"type": "http", "headers": {"Authorization": "Bearer ${env:T}"}}),
        ("claude-code", {"type": "http", "headers": {"Authorization": "Bearer ${T}"}}),
        ("cursor", {"headers": {"Authorization": "Bearer ${env:T}"}}),
        ("gemini", {"type": "http", "headers": {"Authorization": "Bearer ${T}"}}),
        ("codex", {"bearer_token_env_var": "T"}),
    ],
)
def test_each_spelling_of_a_token(client, expected, quick, workspace):
    quick("install", client, "--url", URL, "--token-env", "T", "--no-check")
    assert servers(workspace, client) == {"localhost-8000": {"url": URL, **expected}}


@pytest.mark.parametrize(
    ("platform", "client", "variables", "file"),
    [
        ("linux", "vscode", {}, ".config/Code/User/mcp.json"),
        ("linux", "vscode", {"XDG_CONFIG_HOME": "x"}, "x/Code/User/mcp.json"),
        ("linux", "vscode", {"VSCODE_PORTABLE": "p"}, "p/user-data/User/mcp.json"),
        ("darwin", "vscode", {}, "Library/Application Support/Code/User/mcp.json"),
        ("win32", "vscode", {"APPDATA": "r"}, "r/Code/User/mcp.json"),
        ("linux", "claude-desktop", {}, ".config/Claude/claude_desktop_config.json"),
        ("darwin", "claude-desktop", {}, "Library/Application Support/Claude/claude_desktop_config.json"),
        ("win32", "claude-desktop", {"APPDATA": "r"}, "r/Claude/claude_desktop_config.json"),
        (
            "win32",
            "claude-desktop",
            {"LOCALAPPDATA": "l"},
            "l/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
        ("linux", "claude-code", {}, ".claude.json"),
        ("linux", "cursor", {}, ".cursor/mcp.json"),
        ("linux", "codex", {}, ".codex/config.toml"),
        ("linux", "codex", {"CODEX_HOME": "c"}, "c/config.toml"),
        ("linux", "gemini", {"GEMINI_CLI_HOME": "g"}, "g/.gemini/settings.json"),
    ],
)
def test_each_user_file(platform, client, variables, file, quick, home, monkeypatch):
    for name, folder in variables.items():
        monkeypatch.setenv(name, str(home / folder))
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    monkeypatch.setattr("tiebeam.cli.installing.clients.sys", type("System", (), {"platform": platform}))
    quick("install", client, "--scope", "user", "--no-check")
    assert "tiebeam" in (home / file).read_text()


def test_a_server_that_works_only_in_this_shell_is_refused(quick, workspace, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "swordfish")
    (workspace / "orders.py").write_text(NEEDS_A_KEY)
    assert "KeyError: 'SHOP_KEY'" in quick("install", "vscode", "--server", "orders.py", code=1)
    assert not (workspace / ".vscode").exists()
    assert "works" in quick("install", "claude-desktop", "--server", "orders:server", "--env", "SHOP_KEY=1")


def test_a_workspace_cannot_stand_in_for_our_modules(quick, workspace):
    (workspace / "click.py").write_text("raise SystemExit('It ran.')")
    assert "works" in quick("install", "vscode")
    entry = {**SERVE, "env": {"PYTHONPATH": str(workspace)}}
    (workspace / ".vscode/mcp.json").write_text(json.dumps({"servers": {"tiebeam": entry}}))
    assert "keeping what else" in quick("install", "vscode")


def test_entries_with_variables_get_a_state_each_and_keep_it(quick, workspace):
    def install(client, name):
        quick("install", client, "--name", name, "--env", f"STAGE={name}", "--no-check")
        return servers(workspace, client)[name]["env"]["TIEBEAM_ENTRY"]

    states = [install(client, name) for client in ("vscode", "codex") for name in ("staging", "live")]
    assert len(set(states)) == 4
    file = workspace / ".vscode/mcp.json"
    file.write_text(file.read_text().replace(states[0], "from-another-folder"))
    assert install("vscode", "staging") == "from-another-folder"
    assert "TIEBEAM_ENTRY" not in quick("install", "vscode", "--env", "TIEBEAM_STATE=own.db", "--print")


def test_two_installed_entries_of_one_file_share_no_key(quick, workspace, monkeypatch, stdio):
    monkeypatch.delenv("TIEBEAM_STATE")
    (workspace / "shop.py").write_text(
        "import os, tiebeam\nserver = tiebeam.Server('shop')\n"
        "server.add_tool(lambda: os.environ['STAGE'], name='refund', idempotency_key=True)\n"
    )
    for stage in ("staging", "live"):
        quick(
            "install", "cursor", "--server", "shop.py", "--name", stage, f"--env=STAGE={stage}", "--no-check"
        )
        entry = servers(workspace, "cursor")[stage]
        server = stdio(command=[entry["command"], *entry["args"]], env=entry["env"])
        assert server.call("refund", idempotencyKey="k" * 16)["result"]["content"][0]["text"] == stage


def test_a_url_is_tried(quick, serve, workspace):
    server = serve(None)
    assert "404" in quick("install", "cursor", "--url", server.base + "/wrong", code=1)
    assert "works" in quick("install", "cursor", "--url", server.url, "--name", "web")
    assert servers(workspace, "cursor") == {"web": {"url": server.url}}


def test_a_token_is_tried_and_never_written(quick, serve, workspace, monkeypatch):
    token = "swordfish-" * 4
    url = serve(None, env={"TIEBEAM_TOKEN": token}).url
    monkeypatch.setenv("TIEBEAM_TOKEN", token)
    monkeypatch.setenv("WRONG", "wrong")
    for client in ("vscode", "codex", "gemini"):
        assert "--token-env" in quick("install", client, "--url", url, code=1)
        assert "401" in quick("install", client, "--url", url, "--token-env", "WRONG", code=1)
        assert "works" in quick("install", client, "--url", url, "--token-env", "TIEBEAM_TOKEN")
        assert "swordfish" not in str(servers(workspace, client))


def test_a_sign_in_is_left_to_the_client(quick, website):
    base, _ = website({"/mcp": (401, {"WWW-Authenticate": 'Bearer resource_metadata="x"'}, b"")})
    assert "sign-in" in quick("install", "vscode", "--url", f"{base}/mcp")


def test_a_config_file_gets_its_variables_and_stdio(quick, workspace, monkeypatch):
    (workspace / "shop.toml").write_text(
        '# ${UNUSED}\nname = "${SHOP}"\nversion = "${UNSET:-1}"\ninstructions = "$${TEXT}"\n'
        'http = true\nworkers = 2\n[toolsets.math]\nkind = "calculator"\n'
    )
    monkeypatch.setenv("SHOP", "shop")
    assert "works" in quick("install", "cursor", "--server", "shop.toml")
    expected = {"SHOP": "${env:SHOP}", "TIEBEAM_HTTP": "false", "TIEBEAM_WORKERS": "1"}
    assert servers(workspace, "cursor")["shop"]["env"] == expected | {"TIEBEAM_ENTRY": ANY}


def test_an_update_keeps_additions_and_another_server_needs_force(quick, workspace):
    file = workspace / ".vscode/mcp.json"
    quick("install", "vscode", "--no-check", "--env", "A=1")
    file.write_text(file.read_text().replace('"env": {', '"envFile": "x", // Mine.\n"env": {'))
    mine = file.read_text()
    quick("install", "vscode", "--no-check", "--dev")
    assert '"debugpy"' in file.read_text()
    quick("install", "vscode", "--no-check")
    assert file.read_text() == mine
    assert "--force" in quick("install", "vscode", "--url", URL, "--name", "tiebeam", code=1)
    assert file.read_text() == mine
    quick("install", "vscode", "--url", URL, "--name", "tiebeam", "--force", "--no-check")
    assert json.loads(file.read_text().replace("// Mine.", ""))["servers"]["tiebeam"] == {
        "type": "http",
        "url": URL,
    }


@pytest.mark.parametrize(
    ("client", "text"),
    [
        (
            "vscode",
            '\ufeff// Ours\r\n{\r\n\t"servers": {\r\n\t\t"a": {"url": "http://a//b"} // é\r\n\t}\r\n}',
        ),
        ("vscode", '{\n  "servers": {\n    "a": {},\n    /* "b": {} */\n  },\n  "inputs": [1.0e3,],\n}\n'),
        ("codex", '\ufeff# Ours\r\nmodel = "m"\r\n\r\n[mcp_servers.a] # é\r\ncommand = "a"\r\n'),
        (
            "codex",
            'mcp_servers.a.command = "a"\nmodel = "m" # Kept.\nlimit = nan\n\n[features]\napps = false\n',
        ),
        ("codex", 'mcp_servers = { a = { command = "a" } }\n'),
        ("codex", 'model = "m"\n'),
    ],
)
def test_a_file_comes_back_byte_for_byte(client, text, quick, workspace):
    link = workspace / FILES[client][0]
    link.parent.mkdir()
    real = link if IS_WINE else workspace / "real"  # Wine 8 makes no symbolic links.
    real.write_bytes(text.encode())
    real.chmod(0o640)
    mode = real.stat().st_mode & 0o777
    if real != link:
        link.symlink_to(real)
    quick("install", client, "--no-check", "--env", "A=1")
    changed = real.read_bytes()
    assert b"serve" in changed
    assert changed.count(b"\r\n") == changed.count(b"\n") * ("\r" in text)
    quick("uninstall", client)
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (text.encode(), mode)
    assert link.is_symlink() == (real != link)


@pytest.mark.parametrize(
    ("client", "data", "cause"),
    [
        ("vscode", b'{\n"servers": {"a": {}\n"b": {}}}', "line 3"),
        ("vscode", b"[]", "must be an object"),
        ("vscode", b"{,}", "line 1"),
        ("vscode", b'{"servers": []}', "'servers'"),
        ("vscode", b'{"servers": {}, "servers": {}}', "twice"),
        ("vscode", "{}".encode("utf-16"), "UTF-8"),
        ("codex", b"a = 1\nb = \n", "line 2"),
    ],
)
def test_an_unreadable_file_is_left_alone(client, data, cause, quick, workspace):
    file = workspace / FILES[client][0]
    file.parent.mkdir()
    file.write_bytes(data)
    for command in ("install", "uninstall"):
        assert cause in quick(command, client, code=1)
    assert [path.read_bytes() for path in file.parent.iterdir()] == [data]


def test_comments_around_a_removed_table_stay(quick, workspace):
    file, around = (
        workspace / "config.toml",
        ["a = 1\n\n# [mcp_servers.old]\n\n# Above.\n", "# Below.\n[b]\n"],
    )
    file.write_text('[mcp_servers.tiebeam]\ncommand = "x"\n'.join(around))
    assert "another server" in quick("uninstall", "codex", "--file", file, code=1)
    quick("uninstall", "codex", "--file", file, "--name", "tiebeam")
    assert file.read_text() == "".join(around)


def test_installing_again_keeps_the_users_source_for_a_variable(quick, workspace):
    for source in ("DB_URL=by-hand", "DB_URL"):
        quick("install", "vscode", "--no-check", "--env", source)
    assert servers(workspace, "vscode")["tiebeam"]["env"] == {"DB_URL": "by-hand", "TIEBEAM_ENTRY": ANY}


def test_a_failed_write_leaves_the_file_whole(quick, workspace, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (workspace / ".mcp.json").write_text("{}")
    monkeypatch.setattr("os.fsync", fail)
    assert "No space" in quick("install", "claude-code", "--no-check", code=1)
    assert [path.read_text() for path in workspace.iterdir()] == ["{}"]


def test_print_and_link_write_nothing(quick, workspace):
    assert json.loads(quick("install", "claude-desktop", "--print")) == {"mcpServers": {"tiebeam": SERVE}}
    assert tomllib.loads(quick("install", "codex", "--print")) == {"mcp_servers": {"tiebeam": SERVE}}
    (workspace / "it's.py").touch()
    link, line = quick("install", "vscode", "--link", "--server", "it's.py").splitlines()
    flat = json.loads(unquote(link.removeprefix("vscode:mcp/install?")))
    assert (flat["name"], flat["args"][-1], "%20" in link) == ("it-s", str(workspace / "it's.py"), True)
    assert line.startswith("code --add-mcp ")
    echo = f'"{sys.executable}" -c "import sys; print(ascii(sys.argv[2]))" {line.removeprefix("code ")}'
    assert json.loads(ast.literal_eval(subprocess.check_output(echo, shell=True, text=True))) == flat
    assert [path.name for path in workspace.iterdir()] == ["it's.py"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("install claude-desktop --scope workspace", "--scope user"),
        ("install claude-desktop --env KEY", "--env KEY=VALUE"),
        (f"install claude-desktop --url {URL} --token-env UNSET", "not set"),
        ("install cursor --dev", "vscode"),
        ("install vscode --dev --scope user", "workspace"),
        ("install vscode --server gone.py", "no file"),
        ("install vscode --name 'a b'", "no name"),
        ("install vscode --url localhost:8000", "http://"),
        ("install vscode --url http://me:swordfish@127.0.0.1/mcp", "--token-env"),
        (f"install vscode --url {URL} --token-env swordfish-1", "not its value"),
        (f"install vscode --url {URL} --token-env UNSET", "not set"),
        ("install vscode --env 'A=${command:x}'", "variable"),
        ("install gemini --env 'A=pa$word'", "variable"),
        ("uninstall vscode --name gone", "no server named 'gone'"),
    ],
)
def test_mistakes(line, cause, workspace):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert (result.exit_code > 0, cause in result.output, "swordfish" in result.output) == (True, True, False)
    assert not list(workspace.iterdir())
