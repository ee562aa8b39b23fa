"""One caller that does its worst leaves room for another."""

import asyncio
import random
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import AfterValidator

from tests.support.library import serving, until
from tests.support.processes import MODERN, ROOT, HttpClient, error_of, resident_mib, value_of
from tests.support.raw import encode_request
from tiebeam import Caller, Context
from tiebeam.extension import Shares
from tiebeam.testing import Client, ProtocolError

NEIGHBOURS = ROOT / "benchmarks" / "servers" / "neighbours.py"
MIB = 2**20


@pytest.mark.parametrize("seed", range(20))
def test_whatever_a_few_callers_take_a_newcomer_finds_room(seed):
    dice = random.Random(seed)
    shares, held = Shares(dice.randint(64, 300)), []
    for holder in range(2000):
        if dice.random() < 0.2 and held:
            assert shares.release(held.pop(dice.randrange(len(held))))
        elif shares.take(holder, dice.choice("abc"), dice.choice([None, "x", "y"])):
            held.append(holder)
        assert shares.used == len(held)
        assert max(map(shares.held_by, "abc")) <= (shares.size + 1) // 2
        assert shares.room_for("newcomer") > 0
    for holder in held:
        shares.release(holder)
    assert shares.room_for("a") == shares.size


async def as_caller(client, name, request):
    """Start a request as this caller, and let it reach the server."""
    client.caller = Caller(name)
    started = asyncio.ensure_future(request)
    await asyncio.sleep(0.005)
    return started


async def test_calls():
    async def wait(long: bool) -> None:
        await asyncio.sleep(60 * long)

    server = serving(wait)
    server.add_tool(wait, name="other")
    async with Client(server, max_calls=12) as client:
        held = [
            await as_caller(client, "greedy", client.call_tool("tool", {"long": True})) for _ in range(12)
        ]
        assert [each.result().error["code"] for each in held[4:]] == ["OVERLOADED"] * 8
        assert not (await client.call_tool("other", {"long": False})).is_error
        client.caller = Caller("polite")
        assert not (await client.call_tool("tool", {"long": False})).is_error


async def test_threads():
    gate, entered = threading.Event(), []

    def wait(long: bool) -> None:
        entered.append(long)
        gate.wait(20 * long)

    async with Client(serving(wait), max_threads=6) as client:
        held = [await as_caller(client, "greedy", client.call_tool("tool", {"long": True})) for _ in range(8)]
        client.caller = Caller("polite")
        assert not (await asyncio.wait_for(client.call_tool("tool", {"long": False}), 10)).is_error
        assert entered.count(True) <= 2
        gate.set()
        assert not any(result.is_error for result in await asyncio.gather(*held))


async def test_questions():
    async def ask(ctx: Context) -> None:
        await ctx.elicit("Ready?")

    async with Client(
        serving(ask), elicit=lambda _: None, max_suspended=10, caller=Caller("greedy")
    ) as client:
        results = [await client.request_once("tools/call", {"name": "tool"}) for _ in range(10)]
        assert [result["resultType"] for result in results].count("input_required") == 5
        assert "OVERLOADED" in results[-1]["content"][0]["text"]
        client.caller = Caller("polite")
        assert (await client.request_once("tools/call", {"name": "tool"}))["resultType"] == "input_required"


async def test_streams():
    async with Client(serving(lambda: None), max_streams=4) as client:
        streams = [
            await as_caller(client, name, client.request("subscriptions/listen", {"notifications": {}}))
            for name in ["greedy"] * 4 + ["polite"]
        ]
        assert [stream.done() for stream in streams] == [False, False, True, True, False]
        for stream in streams:
            stream.cancel()
        assert all("another stream" in str(stream.exception()) for stream in streams[2:4])


async def test_a_thread_that_cannot_start_costs_no_slot(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    async with Client(serving(lambda: "done"), max_threads=2) as client:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            errors = [(await asyncio.wait_for(client.call_tool("tool"), 5)).error for _ in range(3)]
        assert [(error["code"], error["retryable"]) for error in errors] == [("OVERLOADED", True)] * 3
        assert (await asyncio.wait_for(client.call_tool("tool"), 5)).text == "done"


async def test_a_message_is_weighed_by_its_values_and_not_by_what_its_strings_hold():
    async with Client(serving(lambda value: len(value)), max_memory=20 * MIB) as client:
        table = '1,"2",[3]\\\n' * 300_000
        assert (await client.call_tool("tool", {"value": table})).data == len(table)
        with pytest.raises(ProtocolError, match="Send fewer values"):
            await client.call_tool("tool", {"value": [[]] * 300_000})


async def test_streamed_chunks_count_while_they_are_kept():
    async def stream():
        while True:
            yield "x" * MIB

    async with Client(serving(stream, read_only=True), max_memory=8 * MIB) as client:
        assert (await client.call_tool("tool")).error["code"] == "OVERLOADED"


async def test_the_log_names_an_async_tool_that_blocks_the_loop():
    async def blocking():
        time.sleep(0.8)

    async with Client(serving(blocking)) as client:
        await client.call_tool("tool")
        await until(lambda: any("blocked" in line.get("message", "") for line in client.log))
        [line] = [line for line in client.log if "blocked" in line.get("message", "")]
    assert line["name"] == "tool"
    assert line["at"].startswith(__file__)


async def test_a_call_that_stops_while_its_many_values_are_read_never_starts():
    started, reading, resume = [], threading.Event(), threading.Event()

    def slowly(value):
        reading.set()
        resume.wait(10)
        return value

    async def write(values: Annotated[list[int], AfterValidator(slowly)]) -> None:
        started.append(1)

    async with Client(serving(write, timeout=0.3)) as client:
        assert (await client.call_tool("tool", {"values": [1] * 100_000})).error["code"] == "TIMEOUT"
        assert reading.is_set()
        resume.set()
        await asyncio.sleep(0.2)
    assert started == []


def peak_mib(server):
    return resident_mib(server.process.pid, peak=True)


def calling(name, **arguments):
    return encode_request("tools/call", {"name": name, "arguments": arguments}, authorization="Bearer greedy")


@pytest.fixture
def neighbours(serve):
    if sys.platform == "darwin":
        pytest.skip("Peak memory is read from /proc, which macOS lacks.")
    server = serve(NEIGHBOURS)
    return server, HttpClient(server.url, MODERN, headers={"authorization": "Bearer polite"})


@pytest.mark.parametrize("greed", ["calls", "uploads", "replies"])
def test_sixty_large_messages_take_only_one_share_of_memory(neighbours, cleanup, greed):
    server, polite = neighbours
    size = 15_000_000
    request = (
        calling("give", size=size) if greed == "replies" else calling("hold", seconds=60, text="x" * size)
    )
    unsent = {}
    for _ in range(60):
        link = cleanup.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        link.setblocking(False)
        unsent[link] = memoryview(request[:-10] if greed == "uploads" else request)
    stalled_since = time.monotonic()
    while any(unsent.values()) and time.monotonic() < stalled_since + 1:
        for link, rest in unsent.items():
            try:
                unsent[link] = rest[(sent := link.send(rest)) :]
                stalled_since = time.monotonic() if sent else stalled_since
            except BlockingIOError:
                time.sleep(0.001)
    assert value_of(polite.call("hold", seconds=1, text="x" * 5_000_000)) == 5_000_000
    assert len(polite.call("give", size=5_000_000)["result"]["content"][0]["text"]) == 5_000_000
    assert peak_mib(server) < 400


async def test_a_flood_that_queues_behind_itself_is_answered_whole(neighbours, connect):
    server, polite = neighbours
    polite.call("add", a=1, b=2)

    async def flood(number):
        link = connect(server.port)
        for turn in range(10, 20):
            assert value_of(await link.exchange(calling("add", a=number, b=turn))) == number + turn
        await link.send(calling("add", a=number, b=20))  # It leaves with this one in the queue.
        link.close()

    await asyncio.gather(*map(flood, range(100, 300)))
    assert value_of(polite.call("add", a=1, b=2)) == 3
    assert "Traceback" not in server.log.read_text()


async def test_small_calls_pass_while_their_callers_memory_is_full(serve, connect):
    server = serve(NEIGHBOURS, "--max-memory", 16 * MIB)
    HttpClient(server.url, MODERN, headers={"authorization": "Bearer polite"}).call("add", a=1, b=2)
    for size in (2_000_000, 2_000_000, 1_000_000):
        await connect(server.port).send(calling("hold", seconds=0, text="x" * size)[:-10])
    await asyncio.sleep(0.3)
    replies = await asyncio.gather(
        *(connect(server.port).exchange(calling("add", a=a, b=1)) for a in range(50))
    )
    assert list(map(value_of, replies)) == list(range(1, 51))


def test_uploads_past_the_share_wait_their_turn(serve):
    server = serve(NEIGHBOURS, "--max-memory", 16 * MIB)

    def upload(_):
        client = HttpClient(server.url, MODERN, headers={"authorization": "Bearer polite"})
        return value_of(client.call("hold", seconds=0.02, text="x" * 2_000_000))

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(upload, range(12))) == [2_000_000] * 12


def test_a_large_request_is_not_refused_for_the_time_that_reading_it_took(neighbours):
    """Parsing these capabilities earns a long rest, which only the caller's next request must take."""
    server, polite = neighbours
    other = HttpClient(server.url, MODERN, headers={"authorization": "Bearer greedy"})
    assert value_of(other.call("add", a=1, b=2)) == 3
    meta = {"io.modelcontextprotocol/clientCapabilities": {f"{n}éééé": f"{n}éééé" for n in range(220_000)}}
    params = {"name": "hold", "arguments": {"seconds": 0, "text": "x" * 300_000}}
    for _ in range(320):
        polite.call("add", a=1, b=2)
    assert value_of(other.request("tools/call", params | {"_meta": meta})) == 300_000


@pytest.mark.parametrize("place", ["capabilities", "inputResponses", "arguments"])
def test_only_arguments_may_hold_very_many_values(neighbours, place):
    _, polite = neighbours
    params = {"name": "count_numbers", "arguments": {"numbers": []}, place: {"numbers": [1] * 400_000}}
    reply = polite.request("tools/call", params)
    if place == "arguments":
        assert value_of(reply) == 400_000
    else:
        assert "outside params.arguments" in reply["error"]["message"]


def test_many_wrong_items_under_a_json_schema_are_refused_in_little_memory(neighbours):
    server, polite = neighbours
    error = error_of(polite.call("count_numbers", numbers=[""] * 500_000))
    assert (error["code"], error["details"][0]["field"]) == ("INVALID_ARGUMENTS", "numbers[0]")
    assert peak_mib(server) < 250
