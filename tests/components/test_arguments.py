import asyncio
import datetime
import gc
import json
import random
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tests.support.library import call, describe, serving
from tiebeam import Server
from tiebeam.testing import Client, ProtocolError


class Colour(Enum):
    RED = "red"
    GREEN = "green"


class Line(BaseModel):
    sku: str
    count: int = 1
    note: str | None = "unchanged"


class Dated(BaseModel):
    day: datetime.date

    @model_validator(mode="before")
    @classmethod
    def keep(cls, data):
        return data


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


Csv = Annotated[list[str], BeforeValidator(lambda text: text.split(",") if isinstance(text, str) else text)]
REFUSED = object()


async def read(annotation, given):
    received = []

    def tool(value):
        received.append(value)

    tool.__annotations__ = {"value": annotation}
    result = await call(tool, {"value": given})
    assert result.error.get("code") in (None, "INVALID_ARGUMENTS")
    return received[0] if received else REFUSED


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (list[int], "[1,2]", [1, 2]),
        (list[int], ["1", 2.0], [1, 2]),
        (int, "5", 5),
        (int, str(10**30), 10**30),
        (float, "2.5", 2.5),
        (float, 2, 2.0),
        (bool, "true", True),
        (str | None, '{"a":1}', '{"a":1}'),
        (str | None, "null", "null"),
        (str | int, "5", "5"),
        (Any, "[1]", "[1]"),
        (list[str], ["5", "true"], ["5", "true"]),
        (tuple[int, str], ["1", "1"], (1, "1")),
        (dict[str, int], '{"a": "1"}', {"a": 1}),
        (Line, '{"sku": "7", "count": "2"}', Line(sku="7", count=2)),
        (Line, '{"sku": "7", "count": null, "note": null}', Line(sku="7", note=None)),
        (Line | None, {"sku": "7", "count": None}, Line(sku="7")),
        (Line | int, {"sku": "7", "count": None}, Line(sku="7")),
        (Literal[1, 2], "2", 2),
        (Colour, "red", Colour.RED),
        (Decimal, "0.10", Decimal("0.10")),
        (Dated, {"day": "2027-01-02"}, Dated(day=datetime.date(2027, 1, 2))),
        (Csv, "a,b", ["a", "b"]),
        (Open, {"any": 1}, Open(any=1)),
        (int, True, REFUSED),
        (int, 1.5, REFUSED),
        (int, 1e22, REFUSED),
        (int, "1.000", REFUSED),
        (int, "007", REFUSED),
        (int, "5.00000000000000000001", REFUSED),
        (int, None, REFUSED),
        (float, "NaN", REFUSED),
        (float, "1,5", REFUSED),
        (bool, 1, REFUSED),
        (bool, "no", REFUSED),
        (str, 5, REFUSED),
        (list[str], "a", REFUSED),
        (Line, {"sku": "7", "cuont": 2}, REFUSED),
        (Line | Dated, {"sku": "7", "count": True}, REFUSED),
        (datetime.datetime, 1700000000, REFUSED),
        (datetime.datetime, "20270102", REFUSED),
        (datetime.datetime | None, "-1.5", REFUSED),
        (list[datetime.datetime], ["2027-01-02T00:00:00Z", "20270102"], REFUSED),
        (list[datetime.datetime], '["20270102"]', REFUSED),
        (dict[str, datetime.date], {"any": "86400"}, REFUSED),
        (Annotated[int, Field(gt=0)], "-1", REFUSED),
    ],
)
async def test_repairs_need_one_reading(annotation, given, expected):
    value = await read(annotation, given)
    assert (value, type(value)) == (expected, type(expected))


async def test_a_long_decimal_number_keeps_its_digits(stdio, tmp_path):
    (tmp_path / "money.py").write_text(
        "from decimal import Decimal\nfrom tiebeam import Server\nserver = Server('money')\n"
        "@server.tool\ndef keep(amount: Decimal, n: int = 0) -> str: return str(amount)"
    )
    server = stdio(tmp_path / "money.py")
    for more in (b"", b',"n":"1"'):
        arguments = b'{"amount":12345678901234567.89%s}' % more
        server.send(
            b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"keep","arguments":%s}}\n'
            % arguments
        )
        assert server.receive()["result"]["content"][0]["text"] == "12345678901234567.89"


async def test_repairing_one_argument_leaves_the_others_alone():
    def tool(ids: list[int], n: int, note: str | None, tags: Csv, limit: int = 10, missing: str | None = "x"):
        return [ids, n, note, tags, limit, missing]

    given = {"ids": "[1,2]", "n": "5", "note": '{"a":1}', "tags": "a,b", "limit": None, "missing": None}
    assert (await call(tool, given)).data == [[1, 2], 5, '{"a":1}', ["a", "b"], 10, None]
    assert (await call(tool, {"ids": [], "n": 1, "tags": [], "note": None})).data == [
        [],
        1,
        None,
        [],
        10,
        "x",
    ]


async def test_a_forgotten_argument_is_not_taken_for_null():
    def set_cell(value: str | None) -> bool:
        return value is None

    assert (await call(set_cell, {})).error["message"] == "value: Field required."
    assert (await call(set_cell, {"value": None})).data is True
    schema = (await describe(set_cell))["inputSchema"]
    assert (schema["required"], {"type": "null"} in schema["properties"]["value"]["anyOf"]) == (
        ["value"],
        True,
    )


def search(
    q: str, limit: int = 10, colour: Colour = Colour.RED, lines: list[Line] = Field(default_factory=list)
):
    return [q, limit, lines]


async def test_an_unknown_argument_gets_the_nearest_name_and_a_fix():
    error = (await call(search, {"q": "x", "limt": 5, "colour": "Green", "lines": [{"skuu": 7}]})).error
    assert (error["code"], error["retryable"]) == ("INVALID_ARGUMENTS", False)
    assert "Did you mean 'limit'?" in error["message"]
    assert "Did you mean 'sku'?" in error["message"]
    assert error["retryWith"] == {"q": "x", "limit": 5, "colour": "green", "lines": [{"sku": "7"}]}
    assert not (await call(search, error["retryWith"])).is_error


async def test_every_bad_field_is_listed_with_what_is_expected():
    error = (
        await call(search, {"limit": "many", "colour": "blue", "lines": [{"sku": "a", "count": []}]})
    ).error
    assert {detail["field"]: detail["expected"]["type"] for detail in error["details"]} == {
        "q": "string",
        "limit": "integer",
        "colour": "string",
        "lines[0].count": "integer",
    }
    assert "retryWith" not in error


async def test_a_long_list_is_repaired_or_refused_briefly():
    assert await read(list[int], ["1"] * 5000) == [1] * 5000
    error = (await call(search, {"q": "x", "lines": [1] * 5000})).error
    assert "5000 invalid values" in error["message"]


async def test_a_mapping_may_have_any_number_of_keys():
    counts = {str(n): n for n in range(250_000)}
    assert await read(Line | dict[str, int], counts) == counts


async def test_a_setting_lists_arguments_to_ignore():
    async with Client(serving(search), ignore_arguments=["sessionId", "limit"]) as client:
        assert (await client.call_tool("tool", {"q": "x", "limit": 3, "sessionId": "s"})).data == ["x", 3, []]


async def test_camel_case_and_aliases():
    server = Server("test", camel_case=True)

    @server.tool
    def find(order_id: str, page_size: int = Field(5, le=9), kind: Annotated[str, Field(alias="type")] = "a"):
        return [order_id, page_size, kind]

    async with Client(server) as client:
        assert list((await client.list_tools())[0]["inputSchema"]["properties"]) == [
            "orderId",
            "pageSize",
            "type",
        ]
        assert (await client.call_tool("find", {"orderId": "1", "type": "b"})).data == ["1", 5, "b"]
        assert (await client.call_tool("find", {"order_id": "1"})).error["retryWith"] == {"orderId": "1"}
        assert (await client.call_tool("find", {"orderId": "1", "pageSize": 10})).is_error


async def test_a_given_schema_is_enforced_with_the_same_repairs():
    schema = {
        "type": "object",
        "properties": {
            "ids[]": {"type": "array", "items": {"type": "integer"}},
            "limit": {"type": "integer"},
        },
        "required": ["ids[]"],
        "additionalProperties": False,
    }

    def tool(**arguments):
        return arguments

    assert (await call(tool, {"ids[]": "[1]", "limit": None}, input_schema=schema)).data == {"ids[]": [1]}
    error = (await call(tool, {"ids[]": [1], "limt": 1}, input_schema=schema)).error
    assert error["retryWith"] == {"ids[]": [1], "limit": 1}


async def test_arguments_that_are_no_object_and_unknown_tools_are_protocol_errors():
    async with Client(serving(search)) as client:
        for params, text in [({"name": "tool", "arguments": [1]}, "arguments"), ({"name": "tol"}, "'tool'?")]:
            with pytest.raises(ProtocolError, match=text.replace("?", r"\?")) as caught:
                await client.request("tools/call", params)
            assert caught.value.code == -32602


def random_case(chance, depth=0):
    """A type and a valid value of it."""
    kind = chance.randrange(7 if depth < 3 else 4)
    if kind < 4:
        texts = ["5", "true", "null", "[1]", "", " x "]
        return [(int, chance.randint(-9, 9) ** 21), (str, chance.choice(texts)), (bool, True), (float, 0.5)][
            kind
        ]
    inner, value = random_case(chance, depth + 1)
    return [(list[inner], [value] * 2), (dict[str, inner], {"k": value}), (inner | None, value)][kind - 4]


async def test_valid_values_never_change_and_quoted_ones_come_back():
    chance = random.Random(1)
    for _ in range(150):
        annotation, value = random_case(chance)
        assert await read(annotation, value) == value
        if not isinstance(value, str):
            assert await read(annotation, json.dumps(value)) == value


async def test_arguments_beside_a_long_text_are_read_as_beside_a_short_one():
    async def save(
        text: str,
        copies: Annotated[int, Field(ge=0)] = 1,
        ratio: float | None = None,
        append: bool = False,
        mode: Literal["a", "1"] = "a",
        file_name: Annotated[str, Field(max_length=3, alias="fileName")] = "",
    ) -> str:
        return repr((text[:9], copies, ratio, append, mode, file_name))

    values = [0, 1, -1, 2**70, 1.0, 0.1, 1e300, True, None, "a", "1", "1.5", "true", "é😀\n", "long", [], {}]
    names, chance, accepted = ["copies", "ratio", "append", "mode", "fileName", "other"], random.Random(11), 0
    async with Client(serving(save)) as client:
        for _ in range(300):
            more = {name: chance.choice(values) for name in chance.sample(names, chance.randint(1, 2))}
            short, long = [
                await client.call_tool("tool", {"text": 'é"😀,\t' * count, **more}) for count in (2, 60_000)
            ]
            assert (short.error and short.error["details"]) == (long.error and long.error["details"]), more
            assert short.error or short.data == long.data, more
            accepted += not short.error
    assert 30 < accepted < 270


@pytest.mark.parametrize(
    "annotation",
    [
        list[float],
        list[int],
        list[bool],
        list[str] | None,
        list[Literal["a", "1"]],
        list[Annotated[float, Field(ge=0)]],
        Annotated[list[int], Field(max_length=1)],
        list[Annotated[str, Field(json_schema_extra={"format": "date"})]],
    ],
    ids=str,
)
async def test_lists_in_a_long_message_are_read_as_in_a_short_one(annotation):
    async def save(text: str, items: annotation = None) -> str:
        return repr(items)

    values = [0, 1, -1, 2**53 + 1, 2**70 + 1, 1.0, -0.0, 0.1, 1e300, True, None, "a", "1", "é😀\n", [], {}]
    chance = random.Random(12)
    cases = [*values, *([value] for value in values), *(chance.sample(values[:10], 2) for _ in range(30))]
    accepted = 0
    async with Client(serving(save)) as client:
        for items in cases:
            short, long = [
                await client.call_tool("tool", {"text": "x" * size, "items": items}) for size in (1, 60_000)
            ]
            assert (short.error and short.error["details"]) == (long.error and long.error["details"]), items
            assert short.error or short.data == long.data, items
            accepted += not short.error
    assert 1 < accepted < len(cases)


async def test_long_arguments_leave_the_collector_as_it_was():
    async def count(items: list[int]) -> int:
        return len(items)

    before = gc.get_threshold()
    async with Client(serving(count)) as client:
        calls = [client.call_tool("tool", {"items": [1] * size}) for size in (60_000, 90_000)]
        assert [result.data for result in await asyncio.gather(*calls)] == [60_000, 90_000]
    assert gc.get_threshold() == before


@pytest.mark.parametrize("before", ["", "é" * 100_000], ids=["early", "late"])
@pytest.mark.parametrize("place", ["(top level)", "line", "counts"])
async def test_very_many_names_are_refused_only_where_they_are_unknown(place, before):
    async def save(note: str, line: Line | None = None, counts: dict[str, int] | None = None) -> int:
        return len(counts)

    names = {f"k{number}": 1 for number in range(200_001)}
    async with Client(serving(save)) as client:
        result = await client.call_tool(
            "tool", {"note": before, **({place: names} if place.isalpha() else names)}
        )
    if place == "counts":
        assert result.data == len(names)
    else:
        assert result.error["message"].startswith(f"{place}: It has over 1000 names")


@pytest.mark.parametrize("seed", range(4))
async def test_no_text_hides_an_object_of_very_many_names(seed):
    async def save(notes: list[dict[str, str]], line: Line) -> None: ...

    dice = random.Random(seed)
    texts = ["".join(dice.choices('{}:"\\a', k=dice.randrange(6))) for _ in range(60_000)]
    names = {f"{dice.choice(texts)}{number}": dice.choice([{}, "}", 1]) for number in range(160_000)}
    async with Client(serving(save)) as client:
        result = await client.call_tool("tool", {"notes": [{text: text} for text in texts], "line": names})
    assert result.error["message"].startswith("line: It has over 1000 names")


async def test_megabytes_of_records_are_repaired_like_a_few():
    async def total(lines: list[Line], price: Decimal, tags: list[str]) -> str:
        return f"{sum(line.count for line in lines)} {lines[-1].sku} {price} {tags}"

    lines = [{"sku": f"[{{é{number}", "count": str(number)} for number in range(70_000)]
    async with Client(serving(total)) as client:
        result = await client.call_tool("tool", {"lines": lines, "price": "0.10", "tags": '["a"]'})
    assert result.text == f"{sum(range(70_000))} [{{é69999 0.10 ['a']"
