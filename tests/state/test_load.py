"""A state that is full, crowded or behind a pooler."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from tests.support.bank import bearer, new_token, request
from tests.support.depot import DEPOT, Customer, execute, outcome, readiness, refusal
from tests.support.processes import HANDSHAKE, HttpClient, eventually, free_port, hello, message, require
from tests.support.state import new_database
from tests.support.wine import on_linux

pytestmark = pytest.mark.usefixtures("depot")


def subscribe(session, uri):
    reply = session.request("resources/subscribe", {"uri": f"depot://{uri}"})
    return outcome(reply) if "error" in reply else "ok"


def test_one_callers_subscriptions_stop_nobody(without_tasks, state, serve):
    greedy, other = new_token("greedy"), new_token("other")
    server = serve(DEPOT, "--max-records", 200)
    for _ in range(12):  # More than the state could hold, had they stayed.
        session = HttpClient(server.url, HANDSHAKE, headers=bearer(greedy))
        assert [subscribe(session, number) for number in range(18)] == ["ok"] * 18
        assert session.http.delete(server.url).status_code == 200
    session = HttpClient(server.url, HANDSHAKE, headers=bearer(greedy))
    outcomes = [subscribe(session, number) for number in range(200)]
    assert (outcomes[0], set(outcomes[25:])) == ("ok", {"OVERLOADED"})
    assert subscribe(HttpClient(server.url, HANDSHAKE, headers=bearer(other)), "stock") == "ok"
    assert [Customer(server, token).refund("A") for token in (greedy, other)] == ["A by production"] * 2
    assert readiness(server) == 200


def test_ordinary_sessions_neither_fill_the_state_nor_come_back(without_tasks, state, serve):
    first, second = (serve(DEPOT, "--max-records", 100) for _ in range(2))
    http, ended = HttpClient(first.url, HANDSHAKE).http, []

    def open_session():
        return {
            "mcp-session-id": http.post(first.url, json=message("initialize", hello())).headers[
                "mcp-session-id"
            ]
        }

    def status(server, session):
        return http.post(server.url, json=message("ping"), headers=session).status_code

    for number in range(120):
        if number == 110:
            recent = open_session()
        ended.append(open_session())
        assert status(second, ended[-1]) == 200
        assert http.delete(first.url, headers=ended[-1]).status_code == 200
    assert Customer(second).refund("A") == "A by production"
    assert subscribe(HttpClient(first.url, HANDSHAKE), "stock") == "ok"
    for server in (second, serve(DEPOT)):
        assert ({status(server, session) for session in ended}, status(server, recent)) == ({404}, 200)


def test_one_callers_keys_and_tasks_leave_room_for_others(serve, depot):
    greedy, other = new_token("greedy"), new_token("other")
    server = serve(DEPOT, "--max-records", 100, "--max-tasks", 6, "--drain-timeout", 0.1)
    first, second = Customer(server, greedy), Customer(server, other)
    replies = [first.call("stocktake") for _ in range(6)]
    assert [reply["result"].get("status") or outcome(reply) for reply in replies] == ["working"] * 3 + [
        "OVERLOADED"
    ] * 3
    outcomes = [first.refund(str(number)) for number in range(100)]
    # Its share ends at no fixed place, since short-lived records come and go.
    assert (outcomes[0], outcomes.count("OVERLOADED") >= 50) == ("0 by production", True)
    assert (first.refund("0"), second.refund("A"), readiness(server)) == (
        "0 by production",
        "A by production",
        200,
    )
    depot.gate.touch()
    assert second.result_of(second.start("stocktake")) == ["production"] * 2


def test_a_state_without_room_for_keys_is_not_ready(without_tasks, state, serve):
    busy, idle = (serve(DEPOT, "--max-records", 20) for _ in range(2))
    customer = Customer(busy)
    assert [customer.refund(str(number)) for number in range(20)][-1] == "UNAVAILABLE"
    eventually(lambda: (readiness(busy), readiness(idle)) == (503, 503))
    assert request("GET", f"{busy.base}/healthz").status_code == 200
    execute(state, "UPDATE records SET expires = 0 WHERE key LIKE 'key:%'")
    eventually(lambda: (readiness(busy), readiness(idle)) == (200, 200))
    assert customer.refund("A") == "A by production"


def test_a_file_that_cannot_grow_is_not_ready(serve, tmp_path):
    resource = pytest.importorskip("resource")
    server = serve(DEPOT)
    customer = Customer(server)
    customer.result_of((tmp_path / "gate").touch() or customer.start("stocktake"))
    room = os.path.getsize(tmp_path / "state.db-wal") + 100_000
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    assert "UNAVAILABLE" in (customer.refund(str(number)) for number in range(1000))
    eventually(lambda: readiness(server) == 503)
    assert customer.refund("0") in ("0 by production", "UNAVAILABLE")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    eventually(lambda: readiness(server) == 200)
    assert customer.refund("A") == "A by production"


def test_a_table_that_cannot_grow_is_not_ready(without_tasks, postgres_server, serve):
    server = serve(DEPOT, "--state", state := new_database(postgres_server))
    execute(
        state,
        """CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER full_disk AFTER INSERT ON records FOR EACH ROW EXECUTE FUNCTION full_disk()""",
    )  # Heartbeats still succeed, since they change a row.
    assert Customer(server).refund("A") == "UNAVAILABLE"
    eventually(lambda: readiness(server) == 503)
    execute(state, "DROP TRIGGER full_disk ON records")
    eventually(lambda: readiness(server) == 200)
    assert Customer(server).refund("A") == "A by production"


def test_calls_are_served_at_once_beside_900_000_expired_records(without_tasks, state, serve):
    token = new_token("ci")
    if state.startswith("postgresql"):
        rows = "SELECT 'key:' || md5(n::text), repeat('x', 200)::bytea, n FROM generate_series(1, 900000) n"
    else:
        numbers = "WITH RECURSIVE each(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM each WHERE n < 900000)"
        rows = f"{numbers} SELECT 'key:' || hex(randomblob(16)), zeroblob(200), n FROM each"
    execute(state, f"INSERT INTO records {rows}")
    server = serve(DEPOT, "--workers", 2, "--max-records", 900_000)
    with ThreadPoolExecutor(10) as pool:
        outcomes = list(pool.map(lambda number: Customer(server, token).refund(str(number)), range(50)))
    assert outcomes == [f"{number} by production" for number in range(50)]
    assert "failed" not in server.log.read_text()


@on_linux
@contextlib.contextmanager
def pgbouncer(url, settings):
    program, port, database = require("pgbouncer"), free_port(), psycopg.conninfo.conninfo_to_dict(url)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ini").write_text(
            f"[databases]\npooled = host=127.0.0.1 port={database['port']} dbname={database['dbname']} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            + settings.replace(",", "\n")
        )
        as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        if as_user:
            shutil.chown(folder, "nobody")
        process = subprocess.Popen([program, "-q", "ini"], cwd=folder, **as_user)
        try:
            yield eventually(lambda: connects(f"postgresql://postgres@127.0.0.1:{port}/pooled"))
        finally:
            process.terminate()
            process.wait()


def connects(url):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url):
        return url
    return None


@pytest.mark.parametrize("mode", ["transaction", "statement", "transaction,server_round_robin = 1"])
def test_a_pooler_that_shares_sessions_is_refused_and_left_untouched(postgres_server, mode):
    with pgbouncer(new_database(postgres_server), f"pool_mode = {mode}") as url:
        with ThreadPoolExecutor(3) as pool:  # So that the pool has several sessions to choose from.
            list(pool.map(lambda _: ask(url, "SELECT pg_sleep(0.1)"), range(3)))
        assert "pool_mode = session" in refusal(DEPOT, "--state", url)
        assert {ask(url, "SHOW statement_timeout") for _ in range(6)} == {"0"}


def ask(url, sql):
    with psycopg.connect(url, autocommit=True) as db:
        return db.execute(sql).fetchone()[0]


def test_a_pooler_in_session_mode_works(postgres_server, serve, depot):
    with pgbouncer(new_database(postgres_server), "pool_mode = session,default_pool_size = 30") as url:
        servers = [serve(DEPOT, "--state", url) for _ in range(2)]
        first, second = map(Customer, servers)
        assert {each.refund(str(n)) for n in range(20) for each in (first, second)} == {
            f"{n} by production" for n in range(20)
        }
        depot.gate.touch()
        assert (second.result_of(first.start("stocktake")), depot.count("refund 0")) == (
            ["production"] * 2,
            1,
        )
        for server in servers:
            server.close()
