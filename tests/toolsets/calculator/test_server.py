import asyncio
import base64
import re
import subprocess
import sys

import pytest

from tiebeam.testing import Client
from tiebeam.toolsets.calculator import create_server, evaluate
from tiebeam.toolsets.calculator.extended import LANGUAGE
from tiebeam.toolsets.calculator.extended.grammar import Function
from tiebeam.toolsets.calculator.functions import FUNCTIONS

HEAVY = "9^9999*" * 40_000 + "1"


@pytest.fixture
def client():
    return Client(create_server())


async def calculate(client, expression, **arguments):
    return await client.call_tool("calculate", {"expression": expression, **arguments})


async def test_results(client):
    async with client:
        whole = await calculate(client, "3847 * 291 - 1560")
        third = await calculate(client, "1/3", digits=3)
        threaded = await calculate(client, "pi", digits=1000)
    assert whole.structured_content == {"value": "1117917", "exact": True, "reading": "3847 * 291 - 1560"}
    assert third.structured_content == {
        "value": "0.333",
        "exact": False,
        "reading": "1 / 3",
        "fraction": "1/3",
    }
    assert threaded.structured_content == evaluate("pi", 1000)


async def test_errors(client):
    async with client:
        ambiguous = await calculate(client, "6/2(1+2)")
        too_many_digits = await calculate(client, "pi", digits=1001)
    assert ambiguous.error["code"] == "AMBIGUOUS_EXPRESSION"
    assert [reading["value"] for reading in ambiguous.error["details"]["readings"]] == ["9", "1"]
    assert too_many_digits.is_error


async def test_the_tool_is_read_only_and_has_an_icon(client):
    async with client:
        (tool,) = await client.list_tools()
    assert tool["annotations"]["readOnlyHint"] is True
    assert tool["inputSchema"]["required"] == ["expression"]
    assert base64.b64decode(tool["icons"][0]["src"].partition(",")[2]).startswith(b"\x89PNG")


async def test_heavy_calls_hold_up_no_other_and_are_all_refused(client):
    async with client:
        heavy = [asyncio.create_task(calculate(client, HEAVY)) for _ in range(10)]
        await asyncio.sleep(0)
        assert (await calculate(client, "1+1")).structured_content["value"] == "2"
        assert not any(call.done() for call in heavy)
        errors = [result.error for result in await asyncio.gather(*heavy)]
    outcomes = {(error["code"], error["retryable"]) for error in errors}
    assert outcomes - {("TOO_LARGE", False)} == {("OVERLOADED", True)}


async def test_the_syntax_reference_shows_every_function_in_an_example_that_works(client):
    async with client:
        text = (await client.read_resource("calculator://syntax"))["contents"][0]["text"]
    readings = " ".join(evaluate(example)["reading"] for example in re.findall("`(.+?)`", text))
    own = {name for name, function in LANGUAGE.functions.items() if isinstance(function, Function)}
    assert set(re.findall(r"([\w.]+)\(", readings)) == {*FUNCTIONS, *own, "f", "solve"}


async def test_the_prompt_carries_the_problem(client):
    async with client:
        prompt = await client.get_prompt("solveWordProblem", {"problem": "Three pens cost $4.50."})
    text = prompt["messages"][0]["content"]["text"]
    assert "calculate" in text
    assert text.endswith("Three pens cost $4.50.")


async def test_the_description_is_short(client):
    async with client:
        (tool,) = await client.list_tools()
    parameters = tool["inputSchema"]["properties"].values()
    assert len(tool["description"]) + sum(len(each["description"]) for each in parameters) < 1_500


async def test_units_solutions_and_steps_reach_the_client(client):
    async with client:
        converted, solved = await asyncio.gather(
            calculate(client, "d = 5 ft 11 in; d to cm"), calculate(client, "x^2 = 4")
        )
    assert converted.structured_content | {"reading": ""} == {
        "value": "180.34",
        "exact": True,
        "reading": "",
        "unit": "cm",
        "steps": ["d ≈ 5.9166666666666666667 ft"],
    }
    assert solved.structured_content["solutions"] == ["-2", "2"]


@pytest.mark.parametrize(
    ("expressions", "unwanted"),
    [
        (
            ["3847 * 291 - 1560", "100-20-30/2/5", "sum([1,2,3])", "12/(1-20%-20%)", "sqrt(12) / 5"],
            "extended|pint|mpmath|zones",
        ),
        (["2027-01-02 + 90 days", "a = 2; median(a, 3)", "2x = 5"], "pint|mpmath|zones"),
    ],
)
def test_only_what_is_used_is_loaded(expressions, unwanted):
    code = (
        "import sys; from tiebeam.toolsets import calculator; calculator.create_server();"
        f"list(map(calculator.evaluate, {expressions!r})); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert "tiebeam.toolsets.calculator.engine" in loaded
    assert not re.findall(rf"\b(?:{unwanted})\b", loaded)


def test_rational_arithmetic_does_not_load_mpmath():
    code = (
        "import sys; from tiebeam.toolsets import calculator; calculator.create_server();"
        "calculator.evaluate('sqrt(16) / 3'); sys.exit('mpmath' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
