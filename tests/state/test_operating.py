"""What an operator can see and settle: tiebeam write, tiebeam task, and backups."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.bank import new_token, run, who
from tests.support.databases import run_tool
from tests.support.depot import DEPOT, Customer, execute, outcome
from tests.support.processes import error_of, eventually, require
from tests.support.state import new_database


def listed(*command):
    done = run(*command, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def logged(server, reference):
    return eventually(lambda: [line for line in server.lines() if line.get("reference") == reference])


def test_a_write_that_failed_midway_is_listed_and_resolved(without_tasks, state, serve, depot):
    token, server = new_token("ci"), serve(DEPOT)
    customer = Customer(server, token)
    assert "No write has an unknown outcome" in run("write", "list").stdout
    assert [customer.refund(order, crash=order != "C") for order in "ABC"] == ["INTERNAL_ERROR"] * 2 + [
        "C by production"
    ]
    first, second = (error_of(customer.keyed("refund", order, crash=True))["reference"] for order in "AB")
    rows = listed("write", "list")
    assert [(row["reference"], row["caller"], row["tool"], row["cause"]) for row in rows] == [
        (reference, "token:ci", "refund", "failed midway") for reference in (first, second)
    ]
    assert run("write", "list").stdout.splitlines()[1].split()[:4] == [
        first,
        "token:ci",
        "refund",
        rows[0]["began"],
    ]
    assert logged(server, first)[0]["message"] == "A write's outcome is unknown."

    assert run("write", "resolve", first).returncode == 2
    assert run("write", "resolve", first, "--done").returncode == 0
    assert run("write", "resolve", f" {second.upper()}", "--not-done").returncode == 0
    assert "No write with an unknown outcome" in run("write", "resolve", first, "--not-done").stderr
    depot.gate.touch()
    error = error_of(customer.keyed("refund", "A", crash=True))
    assert (error["code"], error["retryable"], error["hint"]) == ("ALREADY_DONE", False, "Do not repeat it.")
    assert (customer.refund("B", crash=True), listed("write", "list")) == ("B by production", [])
    assert (depot.count("refund A"), depot.count("refund B")) == (1, 2)


def test_an_unknown_write_outlasts_the_usual_life_of_a_key(without_tasks, serve, depot):
    dying, state = serve(DEPOT), os.environ["TIEBEAM_STATE"]
    first = Customer(dying)
    assert (first.refund("A"), first.refund("B", crash=True)) == ("A by production", "INTERNAL_ERROR")
    first.begin_refund("C")
    dying.process.kill()
    dying.process.wait()
    execute(state, "UPDATE records SET expires = expires - 29 * 86400")
    assert [row["cause"] for row in listed("write", "list")] == ["failed midway", "worker died"]
    second = Customer(serve(DEPOT))
    assert [second.refund("B", crash=True), second.refund("C", wait=True)] == ["OUTCOME_UNKNOWN"] * 2
    assert (second.refund("A"), depot.count("refund A")) == ("A by production", 2)


def test_a_write_that_still_runs_cannot_be_made_to_run_again(without_tasks, serve, depot):
    server = serve(DEPOT, env={"REFUND_TIME": "0.3"})
    error = error_of(Customer(server).keyed("refund", "A", wait=True))
    [row] = listed("write", "list")
    assert (error["code"], error["reference"], row["cause"]) == (
        "OUTCOME_UNKNOWN",
        row["reference"],
        "overdue, still running",
    )
    assert logged(server, row["reference"])[0]["outcome"] == "OUTCOME_UNKNOWN"
    assert "still running" in run("write", "resolve", row["reference"], "--not-done").stderr
    depot.gate.touch()
    eventually(lambda: Customer(server).refund("A", wait=True) == "A by production")
    assert (listed("write", "list"), depot.count("refund A")) == ([], 1)


def test_the_keyed_task_of_a_dead_worker_is_resolved_by_the_reference_in_its_result(serve, depot):
    dying, other = serve(DEPOT), serve(DEPOT)
    id, customer = Customer(dying).start("ship_once", "A"), Customer(other)
    eventually(lambda: depot.count("ship A") == 5)
    assert listed("write", "list") == []
    dying.process.kill()
    dying.process.wait()
    execute(os.environ["TIEBEAM_STATE"], "DELETE FROM records WHERE key LIKE 'worker:%'")  # To wait less.
    assert customer.result_of(id) == "OUTCOME_UNKNOWN"
    [row] = listed("write", "list")
    assert (row["reference"], row["cause"]) == (error_of(customer.task(id))["reference"], "worker died")
    assert logged(other, row["reference"])
    assert run("write", "resolve", row["reference"], "--not-done").returncode == 0
    depot.gate.touch()
    assert (customer.result_of(customer.start("ship_once", "A")), depot.count("ship A")) == (20, 25)


def test_tasks_are_listed_shown_and_cancelled(state, serve, depot):
    tokens, server = [new_token(name) for name in ("ann", "bob")], serve(DEPOT)
    ann, bob = (Customer(server, token) for token in tokens)
    ids = [
        ann.start("ship", "A"),
        ann.start("ship_once", "B"),
        bob.start("ship", "C"),
        ann.start("stocktake"),
    ]
    assert [(row["id"], row["caller"], row["tool"], row["status"]) for row in listed("task", "list")] == [
        (id, f"token:{name}", tool, "working")
        for id, name, tool in zip(
            ids, ["ann", "ann", "bob", "ann"], ["ship", "ship_once", "ship", "stocktake"], strict=True
        )
    ]
    assert "Cancelled" in run("task", "cancel", ids[0][:8]).stderr
    assert "may still finish" in run("task", "cancel", ids[1]).stderr
    assert "cancelled 1 of its tasks" in run("token", "revoke", "bob").stderr
    eventually(lambda: sum(line.get("outcome") == "cancelled" for line in server.lines()) == 2)
    depot.gate.touch()
    assert [ann.result_of(id) for id in (ids[1], ids[3])] == [20, ["production"] * 2]
    assert (outcome(ann.task(ids[0])), depot.count("ship A"), depot.count("ship C")) == ("cancelled", 5, 5)

    shown = listed("task", "show", ids[1][:8])
    assert (shown["outcome"], shown["result"]["structuredContent"]) == ("ok", {"result": 20})
    assert "Status:    completed" in run("task", "show", ids[3]).stdout
    table = run("task", "list", "--caller", "token:ann", "--tool", "ship").stdout
    assert [line.split()[:4] for line in table.splitlines()[1:]] == [
        [ids[0], "token:ann", "ship", "cancelled"]
    ]
    assert listed("task", "list", "--unfinished") == []
    failures = [run("task", "cancel", id) for id in (ids[3], "f" * 32, "f")]
    assert [each.returncode for each in failures] == [1] * 3
    for failure, cause in zip(failures, ["already ended", "no task", "first 8"], strict=True):
        assert cause in failure.stderr


def test_a_backup_of_a_running_server_is_restored(state, serve, depot, tmp_path, request):
    """With the commands of docs/operating.md."""
    token, server, backup = new_token("ci"), serve(DEPOT), tmp_path / "backup"
    customer = Customer(server, token)
    id = customer.start("stocktake")
    eventually(lambda: depot.count("production counts back"))
    assert customer.refund("A") == "A by production"
    if state.startswith("postgresql"):
        run_tool("pg_dump", "-Fc", "-f", backup, state)
    else:
        subprocess.run([require("sqlite3"), state, f".backup {backup.as_posix()}"], check=True)
    server.process.kill()
    server.process.wait()
    if state.startswith("postgresql"):
        state = new_database(request.getfixturevalue("postgres_server"))
        run_tool("pg_restore", "--no-owner", "-1", "-d", state, backup)
    else:
        for ending in ("-wal", "-shm"):
            Path(state + ending).unlink()
        Path(state).write_bytes(backup.read_bytes())
    execute(state, "DELETE FROM records WHERE key LIKE 'worker:%'")  # To wait less.
    depot.gate.touch()
    restored = serve(DEPOT, "--state", state)
    customer = Customer(restored, token)
    assert (who(restored), customer.refund("A"), depot.count("refund A")) == (401, "A by production", 1)
    assert (customer.result_of(id), depot.count("production counts front")) == (["production"] * 2, 1)
