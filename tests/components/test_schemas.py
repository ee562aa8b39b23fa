import dataclasses
import datetime
import functools
import uuid
from enum import Enum
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

from tests.support.library import call, describe
from tiebeam import Context, DefinitionError, Icon, Server
from tiebeam.testing import Client


class Size(Enum):
    SMALL = "small"


class Address(BaseModel):
    title: str
    floor: int | None = None


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Tree(BaseModel):
    children: list["Tree"] = []


@dataclasses.dataclass
class Point:
    x: float


def everything(
    at: tuple[int, int],
    mixed: tuple[int, str],
    address: Address,
    pet: Annotated[Cat | Dog, Field(discriminator="kind")],
    tree: Tree,
    points: dict[str, Point],
    bare: list,
    nothing: tuple[()],
    ids: set[uuid.UUID],
    ctx: Context,
    anything: Any = None,
    limit: int | None = None,
    size: Size = Size.SMALL,
    day: Annotated[datetime.date | None, Field(description="When.")] = None,
) -> list[Tree]:
    return [tree]


def walk(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from walk(child)


async def test_schemas_suit_every_client():
    tool = await describe(everything)
    arguments = {
        "at": [1, 2],
        "mixed": [1, "a"],
        "address": {"title": "t"},
        "pet": {"kind": "dog"},
        "tree": {"children": [{"children": []}]},
        "points": {"p": {"x": 1}},
        "bare": [1],
        "nothing": [],
        "ids": [],
    }
    result = await call(everything, arguments)
    for schema, instance in (
        (tool["inputSchema"], arguments),
        (tool["outputSchema"], result.structured_content),
    ):
        assert schema["type"] == "object"
        assert list(schema["$defs"]) == ["Tree"]
        for draft in (jsonschema.Draft7Validator, jsonschema.Draft202012Validator):
            draft.check_schema(schema)
            draft(schema).validate(instance)
        for node in walk(schema):
            assert "$schema" not in node
            assert not isinstance(node.get("title"), str)
            assert node.get("$ref", "#/$defs/Tree") == "#/$defs/Tree"
            assert node.get("type") != "array" or isinstance(node["items"], dict)
    properties = tool["inputSchema"]["properties"]
    assert tool["inputSchema"]["required"] == list(arguments)
    assert properties["limit"] == properties["address"]["properties"]["floor"] == {"type": "integer"}
    assert properties["size"] == {"type": "string", "enum": ["small"], "default": "small"}
    assert properties["day"] == {"type": "string", "format": "date", "description": "When."}
    assert (await call(everything, {**arguments, "mixed": ["a", 1]})).is_error


async def test_a_given_schema_goes_out_untouched():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "title": "Mine"}
    tool = await describe(lambda **_: {}, input_schema=schema, output_schema=schema)
    assert tool["inputSchema"] == tool["outputSchema"] == schema


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    order_id: Such as\n        ord_123.",
        "Parameters\n----------\norder_id : str\n    Such as\n    ord_123.\n\nNotes\n-----",
        ":param order_id: Such as\n    ord_123.",
    ],
)
async def test_docstrings_describe_the_tool_and_its_arguments(section):
    def tool(order_id: str):
        pass

    tool.__doc__ = f"Look one up.\n\nCarefully.\n\n{section}\n\nNever guess an id."
    described = await describe(tool)
    assert described["inputSchema"]["properties"]["order_id"]["description"] == "Such as ord_123."
    assert described["description"].startswith("Look one up.\n\nCarefully.")
    assert described["description"].endswith("Never guess an id.")
    assert "ord_123" not in described["description"]


async def test_titles_annotations_and_icons():
    icon = Icon("data:image/png;base64,AA==", mime_type="image/png")
    tool = await describe(
        lambda: 1, title="One", read_only=True, open_world=False, icons=[icon], meta={"a/b": 1}
    )
    assert tool["annotations"] == {"title": "One", "readOnlyHint": True, "openWorldHint": False}
    assert (tool["title"], tool["_meta"]) == ("One", {"a/b": 1})
    assert tool["icons"] == [{"src": icon.src, "mimeType": "image/png"}]


class Adder:
    async def __call__(self, a: int) -> int:
        return a + 1

    def method(self, a: int, step: int = 1) -> int:
        return a + step


@functools.wraps(Adder().__call__)
def decorated(**arguments):
    return Adder()(**arguments)


class Counted:
    def __init__(self, fn):
        functools.update_wrapper(self, fn)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


async def test_a_decorated_generator_still_streams():
    @Counted
    def letters():
        yield from "ab"

    assert (await call(letters)).text == "ab"


class Leaf(BaseModel):
    day: datetime.date


class Both(BaseModel):
    parts: list["Leaf | Both | Either | Neither"]


class Either(Both): ...


class Neither(Both): ...


async def test_mutually_recursive_types_stay_small_and_quick():
    def tool(where: Leaf | Both | Either | Neither) -> None: ...

    assert len(str(await describe(tool))) < 2000
    where = {"day": "2027-01-02"}
    for _ in range(6):
        where = {"parts": [where]}
    assert not (await call(tool, {"where": where})).is_error


@pytest.mark.parametrize(
    "fn",
    [Adder(), Adder().method, functools.partial(Adder().method, step=1), decorated, Counted(Adder().method)],
)
async def test_any_callable_can_be_a_tool(fn):
    assert (await call(fn, {"a": "1"})).structured_content == {"result": 2}


class Opaque:
    pass


def takes_opaque(thing: Opaque): ...
def gives_opaque() -> Opaque: ...
def takes_unknown(thing: "Missing"): ...  # noqa: F821
def takes_many(*things: int): ...
def takes_any(**things: int): ...
def mirrors_a_float(x: Annotated[float, Field(json_schema_extra={"x-mcp-header": "X"})]): ...
def two_defaults(x: Annotated[int, Field(default=3)] = 5): ...
def fine(order_id: str = ""): ...


@pytest.mark.parametrize(
    ("fn", "options", "advice"),
    [
        (takes_opaque, {}, "'thing' is unusable.*Pydantic model"),
        (gives_opaque, {}, "return type is unusable"),
        (takes_unknown, {}, "'Missing' is not defined.*top level"),
        (takes_many, {}, "by name"),
        (takes_any, {}, "input_schema="),
        (mirrors_a_float, {}, "string, integer or boolean"),
        (two_defaults, {}, "Remove one"),
        (lambda: 1, {}, "Pass name="),
        (fine, {"name": "two words"}, "ASCII letters"),
        (fine, {"name": "taken"}, "another name"),
        (fine, {"readonly": True}, "Did you mean 'read_only'"),
        (fine, {"timeout": 0}, "above zero"),
        (fine, {"scopes": "orders:write"}, "list of names"),
        (fine, {"retry": 3}, "run it twice"),
        (fine, {"confirm": "Refund {order}?"}, "Did you mean 'order_id'"),
        (fine, {"confirm": "Refund {order_id?"}, "braces"),
        (fine, {"rate_limit": "often"}, "10/second"),
        (fine, {"input_schema": {"type": "array"}}, "object"),
        (fine, {"input_schema": {"type": "object", "properties": {"a": {"type": "int"}}}}, "not valid"),
        (fine, {"input_schema": {"type": "object", "$ref": "file:///schema.json"}}, "never fetched"),
    ],
)
def test_an_authors_mistake_fails_at_registration(fn, options, advice):
    server = Server("test")
    server.add_tool(fine, name="taken")
    with pytest.raises(DefinitionError, match=advice):
        server.tool(**options)(fn)


@pytest.mark.parametrize("earlier", [{}, {"read_only": True}, {"annotations": {"readOnlyHint": True}}])
async def test_a_mounts_annotations_beat_earlier_options(earlier):
    inner, outer = Server("inner"), Server("outer")
    inner.add_tool(lambda: 1, name="look", read_only=True, open_world=True)
    outer.mount(inner, options={"*": earlier, "look": {"annotations": {"readOnlyHint": False}}})
    async with Client(outer) as client:
        (tool,) = await client.list_tools()
    assert tool["annotations"] == {"readOnlyHint": False, "openWorldHint": True}


async def test_annotations_as_other_libraries_spell_them():
    def look() -> None: ...

    wanted = await describe(look, title="Look", read_only=True, open_world=False)
    given = {"title": "Look", "readOnlyHint": True, "openWorldHint": False}
    for annotations in (given, ToolAnnotations(**given)):
        assert await describe(look, annotations=annotations) == wanted
    with pytest.raises(DefinitionError, match="Did you mean 'readOnlyHint'"):
        await describe(look, annotations={"readOnly": True})
