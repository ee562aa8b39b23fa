"""Who is alive depends on neither the event loop's punctuality nor the wall clock."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.depot import DEPOT, Customer, execute, holding_writes, outcome
from tests.support.processes import eventually, freeze, thaw


def start_writes(customer, depot):
    ids = [customer.start("ship", "A"), customer.start("ship_once", "B")]
    customer.begin_refund("C")
    eventually(lambda: depot.count("ship A") == depot.count("ship B") == 5)
    return ids


def assert_all_finish(customer, depot, ids):
    depot.gate.touch()
    eventually(lambda: [outcome(customer.task(id)) for id in ids] == [20, 20])
    eventually(lambda: customer.refund("C", wait=True) == "C by production")
    assert [depot.count(line) for line in ("ship A", "ship B", "refund C")] == [20, 20, 1]


def test_a_worker_that_is_blocked_for_10_s_keeps_its_writes(state, serve, depot):
    blocked, other = Customer(serve(DEPOT)), Customer(serve(DEPOT))
    ids = [*start_writes(blocked, depot), blocked.start("stocktake")]
    with ThreadPoolExecutor(1) as pool:
        # Not even its heartbeat's thread can run, so that only its lock shows it to be alive.
        blocking = pool.submit(blocked.call, "block", seconds=10, every_thread=True)
        while not blocking.done():
            assert [other.task(id)["status"] for id in ids] == ["working"] * 3
            assert other.refund("C", wait=True) == "IN_PROGRESS"
            time.sleep(0.2)
    assert_all_finish(other, depot, ids[:2])
    assert (other.result_of(ids[2]), depot.count("production counts back")) == (["production"] * 2, 1)


def test_a_late_result_replaces_outcome_unknown(serve, depot, tmp_path):
    first, other = serve(DEPOT), Customer(serve(DEPOT))
    ids = start_writes(Customer(first), depot)
    state = os.environ["TIEBEAM_STATE"]
    with holding_writes(state):  # So that it is not stopped while it holds the database.
        freeze(first.process.pid)
    try:
        for lock in tmp_path.glob("state.db-worker-*"):
            lock.unlink()
        execute(state, "DELETE FROM records WHERE key LIKE 'worker:%'")
        assert [other.result_of(id) for id in ids] == ["OUTCOME_UNKNOWN"] * 2
        assert other.refund("C", wait=True) == "OUTCOME_UNKNOWN"
    finally:
        thaw(first.process.pid)
    time.sleep(1)  # It learns that it was given up.
    assert_all_finish(other, depot, ids)


def test_a_dead_workers_tasks_and_a_rate_limit_outlast_no_step_of_the_clock(state, serve, depot):
    (clock := depot.folder / "clock").write_text("0")
    first, second = (serve(DEPOT, env={"HAS_CLOCK_FILE": "1"}) for _ in range(2))
    dying, other = Customer(first), Customer(second)
    safe, write = dying.start("stocktake"), dying.start("ship", "A")
    dying.begin_refund("B")
    eventually(lambda: depot.count("production counts back"))
    assert outcome(dying.call("scarce")) == "ok"
    first.process.kill()
    if state.startswith("postgresql"):  # As if the database's own clock had stepped.
        execute(state, "UPDATE records SET expires = expires + 3600")
    (depot.folder / "next").write_text("-3600")
    (depot.folder / "next").replace(clock)
    depot.gate.touch()
    assert (other.result_of(safe), other.result_of(write)) == (["production"] * 2, "OUTCOME_UNKNOWN")
    assert other.refund("B", wait=True) == "OUTCOME_UNKNOWN"
    eventually(lambda: outcome(other.call("scarce")) == "ok")


def test_a_worker_takes_over_no_more_than_max_tasks(serve, depot):
    first, second = serve(DEPOT, "--drain-timeout", 0.1), serve(DEPOT, "--max-tasks", 2)
    ids = [Customer(first).start("stocktake") for _ in range(3)]
    eventually(lambda: depot.count("production counts back") == 3)
    first.close()
    eventually(lambda: depot.count("production counts back") >= 5)
    time.sleep(1)
    assert depot.count("production counts back") == 5
    depot.gate.touch()
    assert [Customer(second).result_of(id) for id in ids] == [["production"] * 2] * 3


def test_a_process_that_stays_frozen_loses_its_tasks(serve, depot, tmp_path):
    impatient = "from tiebeam.extensions.tasks import orphans\norphans.FROZEN = 2\n"
    (tmp_path / "impatient.py").write_text(DEPOT.read_text() + impatient)
    first, other = serve(DEPOT), Customer(serve(tmp_path / "impatient.py"))
    id, state = Customer(first).start("stocktake"), os.environ["TIEBEAM_STATE"]
    eventually(lambda: depot.count("production counts back"))
    with holding_writes(state):
        freeze(first.process.pid)
    try:
        execute(state, "DELETE FROM records WHERE key LIKE 'worker:%'")  # To wait less.
        depot.gate.touch()
        assert (other.result_of(id), depot.count("production counts back")) == (["production"] * 2, 2)
    finally:
        first.process.kill()
