"""Installing an entry: fit it to what is there, prove that it works, then write it."""

import os
import tempfile
from pathlib import Path
from typing import Any

from tiebeam import sources
from tiebeam.cli.checking import walk
from tiebeam.cli.checking.report import STAGES, Report
from tiebeam.cli.installing.clients import Client
from tiebeam.cli.installing.configs import Config
from tiebeam.cli.installing.entries import plain_arguments
from tiebeam.cli.servers import START_SECONDS, read_variable
from tiebeam.client.http import Http
from tiebeam.client.oauth import store
from tiebeam.client.oauth.issuers import Tokens
from tiebeam.client.oauth.login import Login
from tiebeam.client.stdio import Stdio, basic_environment
from tiebeam.errors import DefinitionError, did_you_mean, inert
from tiebeam.protocol.wire import Json
from tiebeam.state.defaults import ENTRY_VARIABLE


def merged(client: Client, path: Path, name: str, entry: Json, force: bool) -> Json:
    """An entry for the same server keeps what the user added to it. Any other is replaced only by force."""
    old = Config(client, path).servers.get(name)
    if old is None or force:
        return entry
    if _identity(old) != _identity(entry):
        raise DefinitionError(
            f"{path} has another server named {name!r}. Choose a --name, or replace it with --force."
        )
    new: Json = old | entry
    if "dev" not in entry and isinstance(old.get("dev"), dict) and "debug" in old["dev"]:
        del new["dev"]  # The debugger cannot start the ordinary command.
    for key in ("env", "headers"):
        if isinstance(old.get(key), dict):
            new[key] = old[key] | entry.get(key, {})
    for variable, value in entry.get("env", {}).items():
        # Keep the user's own value for a variable that we only pass on, and for the one that names the state.
        is_passed_on = client.reference and value == client.reference.replace("NAME", variable)
        if (is_passed_on or variable == ENTRY_VARIABLE) and isinstance(old.get("env"), dict):
            new["env"][variable] = old["env"].get(variable, value)
    if isinstance(old.get("env_vars"), list):
        new["env_vars"] = old["env_vars"] + [n for n in entry.get("env_vars", ()) if n not in old["env_vars"]]
    return new


def _identity(entry: Any) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get("args", []), list):
        return None
    return entry.get("url") or plain_arguments(entry.get("args", []))


def prove(client: Client, entry: Json, workspace: Path | None) -> Report:
    """Start or reach the server as the client would: from the entry alone, without this shell's variables."""

    def expanded(key: str) -> dict[str, str]:
        return {name: client.expand(value) for name, value in entry.get(key, {}).items()}

    if "url" in entry:
        headers = expanded("headers")
        if "bearer_token_env_var" in entry:
            headers["Authorization"] = f"Bearer {read_variable(entry['bearer_token_env_var'])}"
        return walk.check(Http(entry["url"], headers), START_SECONDS)
    passed_on = {name: os.environ[name] for name in entry.get("env_vars", ()) if name in os.environ}
    env = basic_environment() | passed_on | expanded("env")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as elsewhere:
        cwd = str(entry.get("cwd") or workspace or elsewhere)
        return walk.check(
            Stdio([entry["command"], *entry["args"]], env, cwd, keeps_stderr=True), START_SECONDS
        )


def prepare_relay(client: Client, url: str, token_env: str | None, *, check: bool) -> None:
    """Check the URL itself, because the relay starts even if the server is down. Keep any token as the URL's
    login, because this client's file cannot refer to a variable."""
    token = token_env and read_variable(token_env)
    if check:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        report = walk.check(Http(url, headers, Login(url)), START_SECONDS)
        if "failed" in report.stages.values():
            text = inert(report.text(), keep="\n")
            raise DefinitionError(
                f"{client.title} could not use the server, so nothing was written.\n\n{text}"
            )
    if token:
        store.save(store.Saved(url, Tokens(token)))


def verdict(report: Report, entry: Json) -> str | None:
    """What to tell the user, or None if a client would fail with this entry."""
    failures = [found.code for found in report.findings if found.level == "error" and found.subject in STAGES]
    if failures == ["sign-in"] and not entry.keys() & {"headers", "bearer_token_env_var"}:
        return "The server asks for a sign-in, which the client will start. Its tools were not listed."
    if failures:
        return None
    warning = "" if report.ok else " Some clients will have trouble with it: tiebeam check says why."
    return f"The server works, and offers {report.offer}.{warning}"


def uninstall(client: Client, path: Path, name: str, served: str | None = None) -> None:
    """With `served`, the name was only guessed, so the entry must have that URL or last argument."""
    config = Config(client, path)
    if name not in config.servers:
        advice = did_you_mean(name, config.servers) or f" It has: {', '.join(config.servers) or 'none'}."
        raise DefinitionError(f"{path} has no server named {name!r}.{advice}")
    identity = _identity(config.servers[name]) or ""
    last = identity if isinstance(identity, str) else str(identity[-1])
    if served and sources.split(last)[0] != sources.split(served)[0]:
        raise DefinitionError(f"In {path}, {name!r} is another server. Say which to remove with --name.")
    config.save(name, None)
