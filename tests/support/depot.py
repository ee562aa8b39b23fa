"""Short cuts for the tests that serve tests/servers/depot.py."""

import contextlib
import io
import os
import sqlite3
import subprocess
import tarfile
from collections import Counter

import psycopg
import pytest

from tests.support.bank import bearer, request
from tests.support.processes import (
    CAN_ASK,
    MODERN,
    ROOT,
    SERVERS,
    TIEBEAM,
    HttpClient,
    error_of,
    eventually,
    value_of,
)
from tests.support.wine import on_linux

DEPOT = SERVERS / "depot.py"
WITH_TASKS = {**CAN_ASK, "extensions": {"io.modelcontextprotocol/tasks": {}}}
_RELEASE = "ba6275c"


class Depot:
    """The folder in which its servers write down what they do."""

    def __init__(self, folder):
        self.folder, self.gate = folder, folder / "gate"
        (folder / "ledger").touch()

    def count(self, line):
        return Counter((self.folder / "ledger").read_text().splitlines())[line]


class Customer(HttpClient):
    def __init__(self, server, token=None):
        super().__init__(server.url, MODERN, capabilities=WITH_TASKS, headers=bearer(token))

    def keyed(self, tool, order, **arguments):
        return self.call(tool, order=order, idempotencyKey=f"{order:->16}", **arguments)

    def refund(self, order, **arguments):
        """The result, or else the error's code."""
        return outcome(self.keyed("refund", order, **arguments))

    def begin_refund(self, order):
        """A keyed write that waits for the gate, and that this client does not wait for."""
        arguments = {"order": order, "wait": True, "idempotencyKey": f"{order:->16}"}
        with self.stream("tools/call", {"name": "refund", "arguments": arguments}):
            pass

    def start(self, tool, order=None):
        arguments = {"order": order} if order else {}
        reply = self.keyed(tool, order) if tool == "ship_once" else self.call(tool, **arguments)
        return reply["result"]["taskId"]

    def task(self, id):
        return self.request("tasks/get", {"taskId": id})["result"]

    def result_of(self, id, seconds=40):
        return outcome(eventually(lambda: (task := self.task(id))["status"] != "working" and task, seconds))


def outcome(reply):
    if "error" in reply:
        return reply["error"]["data"]["code"]
    if "result" not in reply:
        return reply["status"]
    return error_of(reply)["code"] if reply["result"].get("isError") else value_of(reply)


def readiness(server):
    return request("GET", f"{server.base}/readyz").status_code


def refusal(target, *flags, env=None):
    """What a server that must not start says."""
    command = [*TIEBEAM, "serve", str(target), "--http", "--port", "0", *map(str, flags)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=15, env=os.environ | (env or {})
        )
    except subprocess.TimeoutExpired:
        pytest.fail("It started.")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    return next(line for line in done.stderr.splitlines() if line.startswith("Error: "))


def execute(state, sql):
    """On either kind of state, behind the servers' backs."""
    if state.startswith("postgresql"):
        with psycopg.connect(state, options="-c search_path=tiebeam") as db:
            cursor = db.execute(sql)
            return cursor.fetchall() if cursor.description else []
    with contextlib.closing(sqlite3.connect(state, timeout=30)) as db, db:
        return db.execute(sql).fetchall()


@on_linux
@contextlib.contextmanager
def _archived_release():
    yield subprocess.run(["git", "archive", _RELEASE, "src"], cwd=ROOT, capture_output=True).stdout


def unpack_release(folder):
    """The variables that make a process run release 0.1.0, which is taken from the repository's history."""
    with _archived_release() as archive:
        if not archive:
            pytest.skip("It needs a clone with its history.")
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "src")}


@contextlib.contextmanager
def holding_writes(path):
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield
