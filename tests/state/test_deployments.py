"""A state follows its deployment, and is never shared with another by accident."""

import contextlib
import os
import shutil
import subprocess
import sys
import time

import httpx2
import pytest

from tests.state.releases import release, repoint
from tests.support.bank import new_token, request, run, who
from tests.support.depot import DEPOT, Customer, execute, outcome, readiness, refusal
from tests.support.processes import SERVERS, eventually, free_port, value_of
from tests.support.windows import way_to_end
from tiebeam import Server
from tiebeam.testing import Client

pytestmark = pytest.mark.usefixtures("depot")


@pytest.mark.parametrize("change", ["symlink", "move", "upgrade", "rename"])
def test_tokens_and_keys_follow_the_server(
    without_tasks, default_states, serve, depot, tmp_path, monkeypatch, change
):
    old, new = tmp_path / "1.0" / "site-packages", tmp_path / "1.1" / "site-packages"
    if change == "upgrade":
        release(old, file="depot_server.py")
        target, path = "depot_server:server", os.environ.get("PYTHONPATH", "")
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(old), path]))
    else:
        target = release(old := old.parent)
    if change == "symlink":
        repoint(tmp_path / "current", old)
        target = tmp_path / "current" / "server.py"
    token = new_token("ci", "--server", target)
    with contextlib.closing(serve(target)) as server:
        assert Customer(server, token).refund("A") == "A by production"

    if change == "upgrade":
        release(new, file="depot_server.py")
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(new), path]))
    elif change == "symlink":
        repoint(tmp_path / "current", release(new.parent).parent)
    elif change == "move":
        target = old.rename(new.parent) / "server.py"
    else:
        release(old, name="warehouse")
    server = serve(target, "--workers", 2)  # Which race to find it.
    assert (who(server), who(server, token)) == (401, "token:ci")
    assert (Customer(server, token).refund("A"), depot.count("refund A")) == ("A by production", 1)
    assert "ci" in run("token", "list", "--server", target).stdout


def test_a_copy_beside_a_state_with_tokens_refuses_to_guess(without_tasks, default_states, serve, tmp_path):
    token = new_token("ci", "--server", release(tmp_path / "1.0"))
    [state] = default_states.glob("*.db")
    said = refusal(copy := release(tmp_path / "1.1"))
    assert ("--state" in said, str(state) in said) == (True, True)
    assert "--state" in run("token", "list", "--server", copy).stderr
    assert who(serve(copy, "--state", state), token) == "token:ci"


def test_one_file_served_twice_needs_a_state_for_each(without_tasks, default_states, serve, depot, tmp_path):
    first = serve(DEPOT, "--workers", 2, env={"STAGE": "staging"})
    [state] = default_states.glob("*.db")
    for flags in ([], ["--workers", 2], ["--state", state]):
        assert "--state" in refusal(DEPOT, *flags)
    assert Customer(first).refund("A") == "A by staging"
    assert Customer(serve(DEPOT, "--state", tmp_path / "production.db")).refund("A") == "A by production"


def test_a_server_is_followed_by_its_successor(without_tasks, default_states, serve, depot):
    first = serve(DEPOT)
    Customer(first).begin_refund("A")
    first.process.terminate()  # It drains for as long as that write runs.
    eventually(lambda: not is_listening(first))
    second = serve(DEPOT, port=first.port)
    assert Customer(second).refund("A", wait=True) == "IN_PROGRESS"
    depot.gate.touch()
    assert first.process.wait(30) == 0
    second.process.kill()
    second.process.wait()
    assert Customer(serve(DEPOT)).refund("A", wait=True) == "A by production"


def is_listening(server):
    with contextlib.suppress(httpx2.TransportError):
        return bool(request("GET", f"{server.base}/healthz"))
    return False


async def test_commands_windows_and_tests_work_beside_a_running_server(
    without_tasks, default_states, serve, stdio, depot
):
    assert Customer(serve(DEPOT)).refund("A") == "A by production"
    called = run("call", "refund", "order=A", f"idempotencyKey={'A':->16}", "--server", DEPOT)
    assert (called.returncode, "replay" in called.stdout) == (0, True), called.stderr
    assert "refund" in run("list", "--server", DEPOT).stdout
    for window in (stdio(DEPOT), stdio(DEPOT)):
        assert value_of(window.call("refund", order="B", idempotencyKey="b" * 16)) == "B by production"
    own = Server("depot")
    own.add_tool(lambda: 1, name="write", idempotency_key=True)
    async with Client(own) as client:
        assert (await client.call_tool("write", {"idempotencyKey": "c" * 16})).data == 1
    assert (depot.count("refund A"), depot.count("refund B")) == (1, 1)


def test_the_workers_of_a_host_app_share_and_a_second_app_is_refused(
    without_tasks, default_states, tmp_path, cleanup
):
    (tmp_path / "host.py").write_text(DEPOT.read_text() + "\napp = server.asgi()\n")

    def start(name, *flags):
        command = [sys.executable, "-m", "uvicorn", "host:app", "--lifespan", "on", *flags]
        log, variables = tmp_path / f"{name}.log", os.environ | {"UVICORN_PORT": str(free_port())}
        process = subprocess.Popen(
            command, cwd=tmp_path, env=variables, stderr=cleanup.enter_context(log.open("w"))
        )
        cleanup.callback(process.wait)
        cleanup.callback(way_to_end(process))
        return log

    log = start("first", "--workers", "2")
    eventually(lambda: log.read_text().count("startup complete") == 2, 60)
    log = start("second")
    eventually(lambda: "startup" in log.read_text().replace("application startup.", ""), 60)
    assert "Give each a --state" in log.read_text()


def test_each_installed_entry_has_a_state_of_its_own(without_tasks, default_states, stdio):
    for stage in ("staging", "production"):
        entry = stdio(DEPOT, env={"STAGE": stage, "TIEBEAM_ENTRY": f"depot/{stage}"})
        assert value_of(entry.call("refund", order="A", idempotencyKey="a" * 16)) == f"A by {stage}"


def test_on_stdio_an_orphaned_task_resumes_only_where_it_is_asked_for(serve, stdio, depot):
    flags, staging = ("--task-wait", 0.1), {"STAGE": "staging"}
    first = stdio(DEPOT, *flags, env=staging)
    id = first.call("stocktake")["result"]["structuredContent"]["_task"]["taskId"]
    eventually(lambda: depot.count("staging counts back"))
    # Each runs a task of its own, which shows that it has begun to look for orphans too.
    stdio(DEPOT, *flags).call("ship", order="A")
    Customer(serve(DEPOT)).start("ship", "B")
    assert first.finish() == []
    depot.gate.touch()
    time.sleep(6)
    assert depot.count("production counts back") == 0
    assert value_of(stdio(DEPOT, env=staging).call("get_task", taskId=id)) == ["staging"] * 2
    assert (depot.count("staging counts front"), depot.count("production counts back")) == (1, 0)


def test_a_renamed_server_resumes_its_tasks(default_states, serve, depot, tmp_path):
    with contextlib.closing(serve(release(tmp_path), "--drain-timeout", 0.1)) as server:
        id = Customer(server).start("stocktake")
        eventually(lambda: depot.count("production counts back"))
    depot.gate.touch()
    assert Customer(serve(release(tmp_path, name="warehouse"))).result_of(id) == ["production"] * 2


def test_two_names_on_one_state(without_tasks, state, serve, stdio):
    first = serve(DEPOT)
    said = refusal(SERVERS / "workshop.py")
    assert ("'depot'" in said, "--state" in said) == (True, True)
    piped = stdio(SERVERS / "workshop.py")
    assert outcome(piped.call("pay", path=os.devnull, idempotencyKey="k" * 16)) == "UNAVAILABLE"
    eventually(lambda: "--state" in piped.log.read_text())
    first.process.kill()
    first.process.wait()
    eventually(lambda: outcome(piped.call("pay", path=os.devnull, idempotencyKey="k" * 16)) == "paid")


@pytest.mark.parametrize("loss", ["deleted", "folder deleted", "0 bytes", "moved over", "copied over"])
def test_a_file_that_is_lost_under_a_server_opens_nothing(serve, depot, tmp_path, monkeypatch, loss):
    state, other, kept = tmp_path / "states" / "state.db", tmp_path / "other.db", tmp_path / "kept"
    monkeypatch.setenv("TIEBEAM_STATE", str(state))
    token = new_token("ci")
    assert run("token", "list", "--state", other).returncode == 0
    server = serve(DEPOT, "--workers", 2)
    assert Customer(server, token).refund("A") == "A by production"
    victim = value_of(Customer(server, token).call("pid"))

    if loss in ("0 bytes", "copied over"):
        shutil.copy(state, kept)
        state.write_bytes(b"" if loss == "0 bytes" else other.read_bytes())
    else:
        (state.parent if loss == "folder deleted" else state).rename(kept)
        if loss == "moved over":
            other.rename(state)
    assert Customer(server, token).refund("A") == "UNAVAILABLE"
    os.kill(victim, 9)
    eventually(lambda: sum("url" in line for line in server.lines()) == 3)
    eventually(lambda: {(readiness(server), who(server, token)) for _ in range(20)} == {(503, 503)})
    assert {who(server) for _ in range(20)} <= {401, 503}
    if loss != "folder deleted":  # Without the lock files, nothing tells it from a first start.
        assert who(serve(DEPOT)) == 503
        assert run("token", "list").returncode == 1

    if loss in ("0 bytes", "copied over"):
        state.write_bytes(kept.read_bytes())
    else:
        kept.rename(state.parent if loss == "folder deleted" else state)
    eventually(lambda: {(readiness(server), who(server, token)) for _ in range(20)} == {(200, "token:ci")})
    assert (Customer(server, token).refund("A"), depot.count("refund A")) == ("A by production", 1)


def test_a_state_whose_records_are_emptied_opens_nothing(without_tasks, state, serve, depot):
    token, first = new_token("ci"), serve(DEPOT)
    assert Customer(first, token).refund("A") == "A by production"
    execute(state, "DELETE FROM records")
    assert Customer(first, token).refund("A") in ("UNAVAILABLE", "INVALID_TOKEN")
    eventually(lambda: (readiness(first), who(first, token)) == (503, 503))
    second = serve(DEPOT)
    assert (readiness(second), who(second), depot.count("refund A")) == (503, 503, 1)
    eventually(lambda: "emptied or replaced" in second.log.read_text())
    first.close()  # With no server left that remembers the old one, it is a new state.
    eventually(lambda: readiness(second) == 200)


def test_a_state_of_0_bytes_does_not_mean_no_auth(without_tasks, serve):
    new_token("ci")
    os.truncate(os.environ["TIEBEAM_STATE"], 0)
    server = serve(DEPOT)
    assert (who(server), readiness(server)) == (503, 503)
    eventually(lambda: "0 bytes" in server.log.read_text())
