import json
import sys
import tomllib

import pytest

SERVE = ["-m", "tiebeam", "serve"]
KEY = "Zq8rT2vLp0Xw7YbN4mKc"
URL = "https://tools.example.com/mcp"


@pytest.fixture
def imported(tiebeam, workspace):
    """The toolsets that a file turns into, and all that was printed."""

    def run(file, content):
        (path := workspace / file).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        said = tiebeam("import", file, "--force")
        written = (workspace / "tiebeam.toml").read_text("utf-8")
        assert KEY not in said + written
        toolsets = tomllib.loads(written)["toolsets"]
        assert {table.pop("kind") for table in toolsets.values()} == {"mcp"}
        return toolsets, said

    return run


@pytest.mark.parametrize("client", ["vscode", "claude-code", "cursor", "codex", "gemini"])
def test_what_install_wrote_comes_back(client, tiebeam, workspace):
    file = (
        "--file",
        {"codex": "config.toml", "gemini": "settings.json"}.get(client, "mcp.json"),
        "--no-check",
    )
    tiebeam("install", client, "--name", "local", "--env", "DB", "--env", "TIEBEAM_STATE=s.db", *file)
    tiebeam("install", client, "--name", "remote", "--url", URL, "--token-env", "T", *file)
    said = tiebeam("import", file[1])
    toolsets = tomllib.loads((workspace / "tiebeam.toml").read_text("utf-8"))["toolsets"]
    assert toolsets["remote"] == {"kind": "mcp", "url": URL, "headers": {"Authorization": "Bearer ${T}"}}
    assert toolsets["local"]["command"] == [sys.executable, "-P", *SERVE]
    assert toolsets["local"]["env"] == {"DB": "${DB}", "TIEBEAM_STATE": "s.db"}
    assert "  DB: " in said


def test_the_result_is_served(imported, tiebeam, monkeypatch):
    entry = {"command": sys.executable, "args": SERVE, "env": {"API_KEY": KEY, "TEXT": "a ${b} c"}}
    toolsets, said = imported("claude_desktop_config.json", {"mcpServers": {"my math": entry}})
    assert toolsets["my-math"]["env"] == {"API_KEY": "${API_KEY}", "TEXT": "a $${b} c"}
    assert "API_KEY: the value of my math.env.API_KEY" in said
    monkeypatch.setenv("API_KEY", KEY)
    with open("tiebeam.toml", "a") as config:
        config.write("\nrequired = true\n")  # On a busy machine it may take longer than startup_wait.
    assert '"42"' in tiebeam("call", "my-math_calculate", "6*7", "--server", "tiebeam.toml")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--token", "hunter2"], ["--token", "${S_TOKEN}"]),
        (["--api-key=hunter2"], ["--api-key=${S_API_KEY}"]),
        (
            ["run", "-e", "GITHUB_PAT=hunter2", "-e", "HOME", "image"],
            ["run", "-e", "GITHUB_PAT=${GITHUB_PAT}", "-e", "HOME", "image"],
        ),
        (
            ["--header", "Authorization: Bearer hunter2"],
            ["--header", "Authorization: Bearer ${S_AUTHORIZATION}"],
        ),
        (["postgresql://ann:hunter2@db/shop"], ["${S_URL}"]),
        ([f"https://hooks.example.com/s/{KEY}/mcp"], ["${S_URL}"]),
        (["https://example.com/mcp?apiKey=hunter2"], ["${S_URL}"]),
        (["--config", '{"password": "hunter2"}'], ["--config", "${S_CONFIG}"]),
        ([f"sk-{KEY}"], ["${S_SECRET}"]),
        (
            [
                "-y",
                "@modelcontextprotocol/server-filesystem@2025.8.21",
                "/home/ann/My Files",
                "C:\\Users\\ann",
            ],
            None,
        ),
        (
            [
                "--key-file",
                "./key.pem",
                "--max-tokens",
                "4096",
                "--auth-mode=browser",
                "postgresql://localhost/shop",
            ],
            None,
        ),
    ],
)
def test_secrets_among_the_arguments(imported, arguments, expected):
    toolsets, said = imported("mcp.json", {"mcpServers": {"s": {"command": "run", "args": arguments}}})
    assert toolsets["s"]["command"] == ["run", *(expected or arguments)]
    assert "hunter2" not in said


def test_two_values_never_share_a_variable(imported):
    values = {"a": "${TOKEN}", "b": "first-one", "c": "second-one", "d": "first-one"}
    servers = {name: {"command": "run", "env": {"TOKEN": value}} for name, value in values.items()}
    toolsets, _ = imported(".mcp.json", {"mcpServers": servers})
    assert [each["env"]["TOKEN"] for each in toolsets.values()] == [
        "${TOKEN}",
        "${B_TOKEN}",
        "${C_TOKEN}",
        "${D_TOKEN}",
    ]


def test_vscodes_own_ways(imported, workspace):
    (workspace / ".env").write_text(f"# Ours\nexport DB_PASSWORD={KEY}\nREGION = eu\nEMPTY=\n")
    text = """{ // With comments.
      "inputs": [{"id": "crm-key", "type": "promptString", "password": true}],
      "servers": {
        "io.github.acme/files": {"command": "node", "args": ["${workspaceFolder}/s.js", 3], "cwd": "tools",
                  "envFile": "${workspaceFolder}/.env", "env": {"PORT": 80, "GONE": null}, "dev": {}},
        "crm": {"type": "sse", "url": "https://crm.example.com/sse", "headers": {"X-Key": "${input:crm-key}"},},
      }}"""
    toolsets, said = imported(".vscode/mcp.json", text.encode("utf-8-sig"))
    assert toolsets["files"] == {
        "command": ["node", f"{workspace}/s.js", "3"],
        "env": {"DB_PASSWORD": "${DB_PASSWORD}", "REGION": "${REGION}", "PORT": "80"},
        "cwd": str(workspace / "tools"),
    }
    assert toolsets["crm"] == {"url": "https://crm.example.com/sse", "headers": {"X-Key": "${CRM_KEY}"}}
    assert "dev cannot be carried over" in said


def test_entries_as_people_type_them(imported, home):
    servers = {
        "home": {
            "command": " ~/bin/serve ",
            "args": ["~/notes", "a~b"],
            "disabled": None,
            "timeout": "30000",
        },
        "spaced": {"url": f" {URL} ", "headers": {"X-Team": None}, "disabled": "false"},
        "off": {"url": URL, "disabled": "true"},
        "schemeless": {"url": "localhost:8000/mcp"},
        "endless": {"url": URL, "timeout": float("inf")},
    }
    toolsets, said = imported("mcp.json", {"servers": servers})
    assert toolsets == {
        "home": {"command": [f"{home}/bin/serve", f"{home}/notes", "a~b"], "timeout": 30},
        "spaced": {"url": URL},
    }
    assert all(f"{name} is left out" in said for name in ("off", "schemeless", "endless"))


def test_what_a_client_hid_stays_hidden(imported):
    toolsets, said = imported(
        "config.toml",
        """[mcp_servers]
        a = { command = "a", enabled_tools = ["read"], disabled_tools = ["drop"], tool_timeout_sec = 90 }
        b = { command = "b", enabled = false }""",
    )
    assert toolsets == {"a": {"command": ["a"], "include": ["read"], "exclude": ["drop"], "timeout": 90}}
    assert "b is left out" in said
    servers = {
        "a": {"httpUrl": URL, "includeTools": [], "timeout": 5000, "headers": {"K": "$K"}},
        "b": {"command": "b"},
    }
    toolsets, _ = imported(".gemini/settings.json", {"mcpServers": servers, "mcp": {"excluded": ["b"]}})
    assert toolsets == {"a": {"url": URL, "headers": {"K": "${K}"}, "include": [], "timeout": 5}}


def test_claude_codes_user_file_with_this_project(tiebeam, home, workspace):
    projects = {
        str(workspace): {"mcpServers": {"b": {"url": URL}}},
        "/other": {"mcpServers": {"c": {"url": URL}}},
    }
    (home / ".claude.json").write_text(
        json.dumps({"mcpServers": {"a": {"url": URL}, "odd": 5}, "projects": projects})
    )
    said = tiebeam("import", "claude-code")
    assert all(words in said for words in ("Wrote a, b to", "odd is left out", "/other"))
    assert "--force" in tiebeam("import", "claude-code", code=1)


@pytest.mark.parametrize(("text", "cause"), [(None, "No such file"), ("{\n,", "line 2"), ("[]", "no server")])
def test_a_file_of_no_use(tiebeam, workspace, text, cause):
    if text:
        (workspace / "mcp.json").write_text(text)
    assert cause in tiebeam("import", "mcp.json", code=1)
    assert not (workspace / "tiebeam.toml").exists()
