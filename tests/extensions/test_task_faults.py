"""Tasks while their workers, and their database, die."""

import contextlib
import itertools
import os
import re
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psycopg
import pytest

from tests.support.depot import WITH_TASKS
from tests.support.processes import (
    HANDSHAKE,
    MODERN,
    SERVERS,
    TIEBEAM,
    HttpClient,
    error_of,
    events,
    eventually,
    freeze,
    thaw,
    value_of,
)
from tests.support.replicas import round_robin
from tests.support.state import new_database

KILN = SERVERS / "kiln.py"
KEY = "k" * 16
pytestmark = pytest.mark.timeout(300)


class Ledger:
    def __init__(self, folder):
        self.path, self.gate = folder / "ledger", folder / "gate"
        self.path.touch()

    def arguments(self, name, **more):
        return {"ledger": str(self.path), "name": name, "gate": str(self.gate), **more}

    def counts(self):
        return Counter(self.path.read_text().splitlines())

    def of(self, name):
        return [self.counts()[f"{name} {part}"] for part in "abc"]


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


def get(client, id):
    return client.request("tasks/get", {"taskId": id}).get("result", {})


def ended(client, id):
    return eventually(lambda: (task := get(client, id)).get("status") == "completed" and task, 60)


def accept(value):
    return {"action": "accept", "content": {"value": value}}


def open_question(client, id, besides=()):
    return eventually(lambda: get(client, id).get("inputRequests", {}).keys() - set(besides), 60).pop()


def answer(client, id, key, value):
    client.request("tasks/update", {"taskId": id, "inputResponses": {key: accept(value)}})


def start_each_kind(client, ledger):
    ids = {
        tool: client.call(tool, **ledger.arguments(tool, **more))["result"]["taskId"]
        for tool, more in {"safe": {}, "unsafe": {}, "keyed": {"idempotencyKey": KEY}}.items()
    }
    eventually(lambda: all(ledger.of(tool) == [1, 1, 0] for tool in ids))
    return ids


def test_after_a_kill_only_safe_tasks_resume_and_past_their_steps(state, serve, ledger):
    first, second = serve(KILN), serve(KILN)
    client = HttpClient(first.url, MODERN, capabilities=WITH_TASKS)
    ids = start_each_kind(client, ledger)
    call = {"name": "interview", "arguments": {"ledger": str(ledger.path)}}
    result = client.request("tools/call", call)["result"]
    while result["resultType"] == "input_required":
        answers = dict.fromkeys(result["inputRequests"], accept("clay"))
        again = {**call, "requestState": result["requestState"], "inputResponses": answers}
        result = client.request("tools/call", again)["result"]
    interview, keys, client.url = result["taskId"], [], second.url
    for value in ("one", "two", None):
        keys.append(open_question(client, interview, keys))
        if value:
            answer(client, interview, keys[-1], value)

    first.process.kill()
    answer(client, interview, keys[-1], "three")  # While no worker has the task.
    eventually(lambda: ledger.of("safe") == [1, 2, 0], 60)
    ledger.gate.touch()
    assert value_of(ended(client, ids["safe"])) == [first.process.pid, *[second.process.pid] * 2]
    assert (value_of(ended(client, interview)), ledger.counts()["asked"]) == (
        ["clay", "one", "two", "three"],
        1,
    )
    for tool in ("unsafe", "keyed"):
        assert (error_of(ended(client, ids[tool]))["code"], ledger.of(tool)) == ("OUTCOME_UNKNOWN", [1, 1, 0])
    assert (
        client.call("keyed", **ledger.arguments("keyed", idempotencyKey=KEY))["result"]["taskId"]
        == ids["keyed"]
    )


def cut_off_the_stopped(url):
    """As a broken network would. A stopped worker keeps its lock, and so counts as alive; the others reconnect."""
    with psycopg.connect(url) as db:
        db.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'"
            " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )


def test_a_worker_wrongly_presumed_dead_runs_no_write_twice(postgres_server, serve, ledger):
    url = new_database(postgres_server)
    first, second = (serve(KILN, "--state", url) for _ in range(2))
    client = HttpClient(first.url, MODERN, capabilities=WITH_TASKS)
    ids, client.url = start_each_kind(client, ledger), second.url
    freeze(first.process.pid)
    try:
        cut_off_the_stopped(url)
        assert error_of(ended(client, ids["unsafe"]))["code"] == "OUTCOME_UNKNOWN"
        eventually(lambda: ledger.of("safe") == [1, 2, 0], 60)
        ledger.gate.touch()
    finally:
        thaw(first.process.pid)
    assert value_of(ended(client, ids["safe"]))[1:] == [second.process.pid] * 2
    later = client.call("safe", url=first.url, **ledger.arguments("later"))["result"]["taskId"]
    assert value_of(ended(client, later)) == [first.process.pid] * 3
    first.close()
    assert first.process.returncode == 0
    assert ledger.of("safe") == [1, 2, 1]
    assert max(ledger.of("unsafe") + ledger.of("keyed")) == 1
    for tool in ("unsafe", "keyed"):  # The late results have replaced OUTCOME_UNKNOWN.
        assert value_of(ended(client, ids[tool])) == [first.process.pid] * 3


STALLS_WHILE_CREATING = f"""
import pathlib, runpy, time
from tiebeam.state.postgres import PostgresStore

server, claim = runpy.run_path({str(KILN)!r})["server"], PostgresStore.claim

def stall_first(store, key, *rest, **options):
    if key.endswith(":head"):
        (stalled := pathlib.Path(__file__).with_name("stalled")).touch()
        while stalled.exists():
            time.sleep(0.01)
    return claim(store, key, *rest, **options)

PostgresStore.claim = stall_first
"""


def test_a_task_given_up_while_its_worker_stalled_never_starts(postgres_server, serve, ledger, tmp_path):
    url, stalled = new_database(postgres_server), tmp_path / "stalled"
    (tmp_path / "stalling.py").write_text(STALLS_WHILE_CREATING)
    first, _ = serve(tmp_path / "stalling.py", "--state", url), serve(KILN, "--state", url)
    client = HttpClient(first.url, MODERN, capabilities=WITH_TASKS)
    client.http.timeout = 120

    def jobs():
        with contextlib.suppress(psycopg.errors.UndefinedTable), psycopg.connect(url) as db:
            return db.execute(
                "SELECT 1 FROM tiebeam_tasks.workflow_status WHERE status <> 'SUCCESS'"
            ).fetchall()

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(client.call, "safe", **ledger.arguments("job"))
        try:
            eventually(jobs, 40)
            eventually(stalled.exists)
            freeze(first.process.pid)
            cut_off_the_stopped(url)
            eventually(lambda: not jobs(), 40)
        finally:
            stalled.unlink(missing_ok=True)
            thaw(first.process.pid)
        error = error_of(calling.result())
    assert (error["code"], error["retryable"], ledger.of("job")) == ("UNAVAILABLE", True, [0, 0, 0])


def test_a_long_outage_ends_no_task_and_no_credential_is_stored(postgres_server, serve, ledger):
    url = new_database(postgres_server)
    token = "planted" * 6
    first, second = (serve(KILN, "--state", url, env={"TIEBEAM_TOKEN": token}) for _ in range(2))
    client = HttpClient(first.url, MODERN, capabilities=WITH_TASKS, headers={"x-api-key": token})
    ids = start_each_kind(client, ledger)
    call = {"name": "safe", "arguments": ledger.arguments("meta"), "_meta": {"token": "planted"}}
    cancelled = client.request("tools/call", call)["result"]["taskId"]
    client.request("tasks/get", {"taskId": cancelled}, url=second.url)

    def dump():
        with psycopg.connect(url) as db:
            tables = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname LIKE 'tiebeam%'"
            return "".join(str(db.execute(f"TABLE {name}").fetchall()) for (name,) in db.execute(tables))

    stored = re.sub(r"\\+", r"\\", dump())  # JSON and repr have each doubled a Windows path's backslashes.
    assert (str(ledger.gate) in stored, "planted" in stored) == (True, False)
    client.request("tasks/cancel", {"taskId": cancelled}, url=second.url)
    postgres_server.stop()
    try:
        error = error_of(client.call("unsafe", **ledger.arguments("refused")))
        assert (error["code"], error["retryable"]) == ("UNAVAILABLE", True)
        assert client.request("tasks/get", {"taskId": ids["safe"]})["error"]["data"]["retryable"]
        time.sleep(7)  # Every heartbeat has expired by now.
    finally:
        postgres_server.start()
    time.sleep(10)  # And each worker has had its chance to take the other for dead.
    ledger.gate.touch()
    for tool, id in ids.items():
        assert (value_of(ended(client, id)), ledger.of(tool)) == ([first.process.pid] * 3, [1, 1, 1])
    assert (get(client, cancelled)["status"], ledger.of("meta")[2], ledger.of("refused")) == (
        "cancelled",
        0,
        [0] * 3,
    )
    eventually(lambda: str(ledger.gate) not in dump(), 30)  # Arguments and steps go once a task has ended.


def test_a_task_outlives_a_stdio_server(stdio, ledger):
    first = stdio(KILN, "--task-wait", 0.1)
    id = first.call("safe", **ledger.arguments("job"))["result"]["structuredContent"]["_task"]["taskId"]
    eventually(lambda: ledger.of("job") == [1, 1, 0])
    assert first.finish() == []
    ledger.gate.touch()
    second = stdio(KILN)
    assert value_of(second.call("get_task", taskId=id)) == [first.process.pid, *[second.process.pid] * 2]
    assert second.finish() == []
    assert not re.search("warning|error", first.log.read_text() + second.log.read_text())


def test_the_command_line_waits_for_a_task(ledger):
    command = [
        *TIEBEAM,
        "call",
        "unsafe",
        f"ledger={ledger.path}",
        "name=job",
        "seconds=0.3",
        "--server",
        KILN,
    ]
    run = subprocess.run(
        command, env={**os.environ, "TIEBEAM_TASK_WAIT": "0.1"}, capture_output=True, text=True
    )
    assert (run.returncode, run.stderr, ledger.of("job")) == (0, "", [1, 1, 1])


def test_replicas_and_postgresql_restart_under_load(postgres_server, serve, cleanup, ledger, tmp_path):
    # A lost answer must fail the test, not hold its thread for a quarter of an hour.
    flags = ("--state", new_database(postgres_server), "--question-timeout", 100)
    replicas = [serve(KILN, *flags) for _ in range(2)]
    address = f"http://127.0.0.1:{cleanup.enter_context(round_robin(tmp_path, *replicas))}/mcp"
    acknowledged, keyed, chats, numbers, stop = {}, {}, [], itertools.count(), threading.Event()
    ledger.gate.touch()
    editor = HttpClient(address, HANDSHAKE)

    def attempt(send, *arguments, **keywords):
        """The result, or nothing if a replica died or the call was refused as retryable."""
        with contextlib.suppress(httpx2.TransportError, IndexError):
            result = send(*arguments, **keywords).get("result", {})
            return {} if '"retryable":true' in str(result) else result
        return {}

    def start_tasks():
        client = HttpClient(address, MODERN, capabilities=WITH_TASKS)
        for tool in itertools.cycle(("safe", "unsafe")):
            if stop.wait(0.15):
                return
            name = f"{tool}-{next(numbers)}"
            if id := attempt(client.call, tool, **ledger.arguments(name, seconds=0.4)).get("taskId"):
                acknowledged[name] = id

    def write(tool):
        client = HttpClient(address, MODERN, capabilities=WITH_TASKS)
        while not stop.wait(0.05):
            name = f"keyed-{next(numbers)}"
            keyed[name] = (tool, ledger.arguments(name, seconds=0.03, idempotencyKey=f"{name:>16}"))
            for _ in range(3):
                if id := attempt(client.call, tool, **keyed[name][1]).get("taskId"):
                    assert acknowledged.setdefault(name, id) == id

    def converse():
        with editor.stream("tools/call", {"name": "chat"}) as response:
            assert response.status_code != 404, "The session was lost."
            for message in events(response):
                if "method" not in message:
                    return message
                if editor.post(id=message["id"], result=accept("ash")).status_code != 202:
                    break
        return {}

    def edit():
        while not stop.wait(0.1):
            chats.append(attempt(converse).get("structuredContent"))

    def start_and_hold(client, tool, gate):
        """So that some are sure to be caught midway."""
        name = f"{tool}-{next(numbers)}"
        arguments = ledger.arguments(name, gate=str(gate))
        acknowledged[name] = eventually(lambda: attempt(client.call, tool, **arguments))["taskId"]
        eventually(lambda: ledger.of(name) == [1, 1, 0], 60)

    def carries_on():
        tasks, talks = len(acknowledged), len(chats)
        eventually(lambda: len(acknowledged) > tasks + 10 and chats[talks:].count({"result": "ash"}) > 3, 90)

    with ThreadPoolExecutor(5) as pool:
        load = [
            pool.submit(*work) for work in [(start_tasks,), (edit,), (write, "keyed"), (write, "keyed_call")]
        ]
        try:
            for victim in (0, None, 1, 0):
                carries_on()
                if victim is None:
                    postgres_server.stop()
                    postgres_server.start()
                else:
                    direct = HttpClient(replicas[victim].url, MODERN, capabilities=WITH_TASKS)
                    gate = tmp_path / f"gate-{next(numbers)}"
                    for tool in ("safe", "unsafe"):
                        start_and_hold(direct, tool, gate)
                    replicas[victim].process.kill()
                    replicas[victim].process.wait()
                    gate.touch()
                    replicas[victim] = serve(KILN, *flags, port=replicas[victim].port)
            carries_on()
        finally:
            stop.set()
            for work in load:
                work.result()

    client, outcomes = HttpClient(address, MODERN, capabilities=WITH_TASKS), Counter()
    for name, id in acknowledged.items():
        task = ended(client, id)
        outcome = error_of(task)["code"] if task["result"].get("isError") else len(set(value_of(task)))
        outcomes[name.partition("-")[0], {1: "done", 2: "resumed", 3: "resumed"}.get(outcome, outcome)] += 1
        assert outcome == "OUTCOME_UNKNOWN" or min(ledger.of(name)) >= 1
    for tool, arguments in keyed.values():
        eventually(lambda: attempt(client.call, tool, **arguments))  # noqa: B023
    assert [
        line for line, count in ledger.counts().items() if count > 1 and not line.startswith("safe")
    ] == []
    allowed = {("safe", "done"), ("safe", "resumed")} | set(
        itertools.product(("unsafe", "keyed"), ("done", "OUTCOME_UNKNOWN"))
    )
    assert {("safe", "resumed"), ("unsafe", "OUTCOME_UNKNOWN")} <= outcomes.keys() <= allowed
    print(
        f"{len(acknowledged)} tasks: {dict(outcomes)}; {len(keyed)} keys; {len(list(filter(None, chats)))} chats"
    )
