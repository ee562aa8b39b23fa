"""What every store promises, and what only PostgreSQL can get wrong."""

import asyncio
import contextlib
import os
import random
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import yaml

from tests.support.processes import (
    HANDSHAKE,
    ROOT,
    SERVERS,
    HttpClient,
    error_of,
    events,
    eventually,
    value_of,
)
from tests.support.replicas import round_robin
from tests.support.state import new_database
from tiebeam import DefinitionError
from tiebeam.state import StateFull, StateUnavailable, open_store


async def records(store):
    """Without the two that say whose state it is."""
    return {
        key: value for key, value in (await store.scan("")).items() if key not in ("state-id", "deployment")
    }


async def collect(store, worker, count):
    received = []
    async with asyncio.timeout(30):
        while len(received) < count:
            received += await store.receive(worker)
    return received


async def test_records_behave_like_a_dictionary(state, store_at):
    stores, model, chance = (store_at(state), store_at(state)), {}, random.Random(7)
    keys = ["a", "a:", "a:b", "a:B", "a;", "a%", "a_", "b", "é", "a:😀", "'; --"]
    for _ in range(500):
        store, key, value = chance.choice(stores), chance.choice(keys), chance.choice([b"", b"\0\xff", b"x"])
        match chance.randrange(6):
            case 0:
                await store.put(key, value, chance.choice([None, 600]))
                model[key] = value
            case 1:
                assert await store.claim(key, value, 600) == model.get(key)
                model.setdefault(key, value)
            case 2:
                only_if = chance.choice([None, value])
                await store.delete(key, only_if)
                if only_if in (None, model.get(key)):
                    model.pop(key, None)
            case 3:
                assert await store.get(key) == model.get(key)
            case 4:
                found = {k: v for k, v in model.items() if k.startswith(key)}
                assert await store.scan(key) == found
                ending, opening = chance.choice(["", "b", "😀"]), chance.choice([b"", b"\0", b"x"])
                assert await store.scan(key, ending=ending, opening=opening) == {
                    k: v for k, v in found.items() if k.endswith(ending) and v.startswith(opening)
                }
            case 5:
                assert await store.swap(key, value, b"x", 600) == (model.get(key) == value)
                if model.get(key) == value:
                    model[key] = b"x"


async def test_what_has_expired_is_absent(state, store_at):
    store = store_at(state)
    await store.put("gone", b"old", 0.01)
    await store.put("kept", b"for ever", None)
    await store.count("counter", 0.01)
    await asyncio.sleep(0.05)
    assert (await store.get("gone"), await records(store)) == (None, {"kept": b"for ever"})
    assert await store.claim("gone", b"new", 60) is None
    assert await store.count("counter", 60) == (1, pytest.approx(60, abs=5))
    await store.sweep()
    assert (await store.get("gone"), await store.get("kept")) == (b"new", b"for ever")


async def test_workers_that_race_from_an_empty_database(state, store_at):
    stores = [store_at(state) for _ in range(4)] * 10
    claims = await asyncio.gather(*(store.claim("key", b"%d" % n, 60) for n, store in enumerate(stores)))
    assert set(claims) == {None, b"%d" % claims.index(None)}
    assert claims.count(None) == 1
    counts = await asyncio.gather(*(store.count("counter", 60) for store in stores))
    assert sorted(used for used, _ in counts) == list(range(1, 41))
    old = await stores[0].get("key")
    swaps = await asyncio.gather(*(store.swap("key", old, b"new", 60) for store in stores))
    assert swaps.count(True) == 1


async def test_a_full_store_refuses_only_new_records(state, store_at):
    store = store_at(state, max_records=4)
    await store.put("key:old", b"1", 60)
    await store.put("key:brief", b"1", 60)
    for write in (store.put, store.claim):
        with pytest.raises(StateUnavailable, match="max_records"):
            await write("key:new", b"1", 60)
    await store.put("key:old", b"2", 60)
    assert await store.claim("key:old", b"3", 60) == b"2"
    await store.put("key:brief", b"1", 0.01)
    await asyncio.sleep(0.05)
    await store.sweep()
    assert await store.claim("key:new", b"1", 60) is None
    await store.put("worker:1", b"alive", 60)


async def test_a_refusal_fails_no_write_beside_it(state, store_at):
    store, names = store_at(state, max_records=12), [f"key:{number}" for number in range(10)]
    for name in names:
        await store.put(name, b"1", 60)
    writes = (store.put(key, b"2", 60) for name in names for key in (name, f"{name}-new"))
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [type(None), StateFull] * 10
    assert await records(store_at(state)) == dict.fromkeys(names, b"2")


async def test_writes_that_sqlite_rolls_back_together_all_fail(tmp_path, store_at):
    store = store_at(path := str(tmp_path / "state.db"))
    await store.put("old", b"1", 60)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute(
            "CREATE TRIGGER fault AFTER INSERT ON records WHEN new.key = '5' BEGIN SELECT raise(FAIL, 'x'); END"
        )
    work = [each for number in range(10) for each in (store.get("old"), store.claim(str(number), b"", 60))]
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    assert outcomes[::2] == [b"1"] * 10
    claimed = {str(number) for number, outcome in enumerate(outcomes[1::2]) if outcome is None}
    assert "5" not in claimed
    assert (await records(store_at(path))).keys() == {"old", *claimed}


async def test_messages_arrive_once_in_each_senders_order(state, store_at):
    senders, receiver, large = [store_at(state) for _ in range(3)], store_at(state), os.urandom(1_000_000)
    await senders[0].publish([(None, b"before it joined")])
    assert await receiver.receive("me") == []

    async def send(number):
        for n in range(0, 60, 2):
            mine = [("me", bytes([number, n])), ("other", b"not mine"), (None, bytes([number, n + 1]))]
            await senders[number].publish(mine)

    received, *_ = await asyncio.gather(collect(receiver, "me", 180), *map(send, range(3)))
    for number in range(3):
        assert [n for sender, n in received if sender == number] == list(range(60))
    await senders[0].publish([("me", large)])
    assert await collect(receiver, "me", 1) == [large]


async def test_a_message_that_commits_late_and_without_notify_arrives(postgres_server, store_at):
    url = new_database(postgres_server)
    store = store_at(url)
    await store.receive("me")
    with psycopg.connect(url) as slow:
        slow.execute("INSERT INTO tiebeam.messages (body, sent) VALUES ('first', 'infinity')")
        await store.publish([(None, b"second")])
        assert await collect(store, "me", 1) == [b"second"]
    assert await collect(store, "me", 1) == [b"first"]
    assert await store.receive("me") == []


async def test_the_first_message_after_a_crash_arrives(postgres_server, store_at):
    url = new_database(postgres_server)
    store = store_at(url)
    await store.receive("me")
    for _ in range(3):  # A crash forgets the latest transaction ids, unless their log was just written.
        for _ in range(5):
            await store.publish([(None, b"before")])
        assert await collect(store, "me", 5) == [b"before"] * 5
        postgres_server.stop(crash=True)
        postgres_server.start()
        with pytest.raises(StateUnavailable):
            await store.receive("me")
        await store.publish([(None, b"after")])
        assert (await store.receive("me"), await store.receive("me")) == ([b"after"], [])


async def test_a_hung_database_times_out(postgres_server, store_at):
    url, causes = new_database(postgres_server), []
    store = store_at(url, report=causes.append)
    await store.put("key", b"value", None)
    with psycopg.connect(postgres_server.url) as db:
        [(pid,)] = db.execute("SELECT pid FROM pg_stat_activity WHERE datname = %s", [url.split("/")[-1]])
    postgres_server.freeze_backend(pid)
    try:
        with pytest.raises(StateUnavailable):
            await store.get("key")
        assert "No answer" in causes[0]
        assert await store.get("key") == b"value"
    finally:
        postgres_server.thaw_backend(pid)


async def test_a_newer_schema_is_refused(postgres_server, store_at):
    url, causes = new_database(postgres_server), []
    await store_at(url).get("key")
    with psycopg.connect(url) as db:
        db.execute("INSERT INTO tiebeam.versions VALUES (99)")
    with pytest.raises(StateUnavailable):
        await store_at(url, report=causes.append).get("key")
    assert "newer Tiebeam" in causes[0]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:one@planted@127.0.0.1/db",
        "postgresql://app:planted/two@127.0.0.1/db",
        "postgresql://app:12/planted@127.0.0.1/db",
        "postgresql://app:planted%zz@127.0.0.1/db",
        "postgresql://app:planted/a?b@127.0.0.1/db",
        "postgresql:/app:planted@127.0.0.1/db",
        "host=127.0.0.1 password=planted",
        "mysql://app:planted@127.0.0.1/db",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(DefinitionError, match="postgresql://") as refusal:
        open_store(url, 1, print)
    assert "planted" not in str(refusal.value)


def test_through_an_outage(postgres_server, serve, tmp_path):
    url = new_database(postgres_server).replace("postgres@", "postgres:plant%2Fed@")
    first, second = (serve(SERVERS / "workshop.py", "--state", url) for _ in range(2))
    client, ledger = HttpClient(first.url, HANDSHAKE), tmp_path / "ledger"
    payment = {"path": str(ledger), "idempotencyKey": "k" * 16}
    client.request("ping", url=second.url)
    with contextlib.ExitStack() as stack:
        diary = {"name": "diary", "arguments": {"path": str(tmp_path / "diary")}}
        messages = events(stack.enter_context(client.stream("tools/call", diary)))
        question = next(messages)
        postgres_server.stop()
        try:
            assert value_of(client.call("add", a=1, b=2)) == 3
            error = error_of(client.call("pay", **payment))
            assert (error["code"], error["retryable"], ledger.exists()) == ("UNAVAILABLE", True, False)
            answer = {"action": "accept", "content": {"value": "oak"}}
            pool = stack.enter_context(ThreadPoolExecutor(1))
            answering = pool.submit(client.post, second.url, id=question["id"], result=answer)
            eventually(lambda: client.http.get(f"{first.base}/readyz").status_code == 503)
            assert not answering.done()
        finally:
            postgres_server.start()
        assert answering.result().status_code == 202
        assert value_of(next(messages)).startswith("oak ")
    eventually(lambda: client.http.get(f"{first.base}/readyz").status_code == 200)
    eventually(lambda: not client.call("pay", **payment)["result"].get("isError"))
    assert ledger.read_text() == "paid\n"
    first.close()
    assert "The state database failed" in first.log.read_text()
    assert "plant" not in first.log.read_text()


def test_the_settings_of_the_compose_file(postgres_server, serve, tmp_path):
    """Docker is not needed: its replicas run here, with its environment and its nginx."""
    services = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]
    secret = "planted" * 6
    environment = {
        name: re.sub(r"\$\{\w+:([?-])(.*)\}", lambda found: secret if found[1] == "?" else found[2], value)
        for name, value in services["first"]["environment"].items()
    }
    environment["TIEBEAM_STATE"] = new_database(postgres_server)
    replicas = [serve(None, env=environment) for _ in range(2)]
    with round_robin(tmp_path, *replicas) as port:
        url, host = f"http://127.0.0.1:{port}/mcp", {"host": services["nginx"]["ports"][0].rpartition(":")[0]}
        client = HttpClient(url, HANDSHAKE, headers={**host, "authorization": f"Bearer {secret}"})
        for _ in replicas:
            assert "42" in client.call("calculate", expression="6*7")["result"]["content"][0]["text"]
        assert client.http.post(url, json={}, headers={"authorization": "Bearer other"}).status_code == 401
