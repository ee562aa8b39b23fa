"""Descriptions as their makers publish them."""

import base64
import email
import email.policy
import json
import random
from urllib.parse import unquote

import jsonschema
import pytest

from tests.support.apis import document, recording, with_body
from tiebeam import DefinitionError
from tiebeam.testing import Client
from tiebeam.toolsets import http, openapi

TEXT, NUMBER, FILE = {"type": "string"}, {"type": "integer"}, {"type": "string", "format": "binary"}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


@pytest.fixture(scope="module")
def api():
    with recording() as found:
        yield found


class Tools(Client):
    """Lists only valid schemas, and returns the request that a call made."""

    async def schemas(self):
        found = {tool["name"]: tool["inputSchema"] for tool in await self.list_tools()}
        for schema in found.values():
            jsonschema.Draft202012Validator.check_schema(schema)
            jsonschema.Draft7Validator.check_schema(schema)
        return found

    async def sent(self, tool="send", /, **arguments):
        result = await self.call_tool(tool, arguments)
        assert not result.is_error, result.text
        return self.requests[-1]

    async def refusal(self, tool="send", /, **arguments):
        error = (await self.call_tool(tool, arguments)).error
        assert error["code"] == "INVALID_ARGUMENTS"
        return f"{error['message']} {error.get('hint')}"


@pytest.fixture
def load(api, tmp_path):
    def load(paths, version="3.0.3", schemas=None, more=None, **options):
        named = {"definitions": schemas} if version == "2.0" else {"components": {"schemas": schemas}}
        client = Tools(
            openapi.create_server(
                document(tmp_path, paths, version, **named | (more or {})), api[0], **options
            )
        )
        client.requests = api[1]
        return client

    return load


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def thing(required=(), **properties):
    return {"type": "object", "required": [*required], "properties": properties}


def parts(request):
    head = f"content-type: {request.headers['content-type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in email.message_from_bytes(head + request.body, policy=email.policy.HTTP).iter_parts()
    ]


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_without_a_body_has_no_content_type(api, load, method):
    async with Client(http.create_server(api[0], tools={"go": {"method": method, "path": "/go"}})) as client:
        await client.call_tool("go")
    optional = {
        "operationId": "send",
        "requestBody": {"content": {"application/json": {"schema": thing(a=TEXT)}}},
    }
    async with load({"/go": {method.lower(): optional}}) as tools:
        await tools.sent()
    assert [(each.method, each.body, "content-type" in each.headers) for each in api[1][-2:]] == [
        (method, b"", False)
    ] * 2


async def test_slashes_are_encoded_where_the_api_wants_that(load):
    get = {"operationId": "send", "parameters": [{"name": "id", "in": "path", "schema": NUMBER}]}
    paths = {"/projects/{id}/files/{file}": {"get": get}}
    async with load(paths) as tools:
        assert "encode_slashes" in await tools.refusal(id=1, file="a/b")
    async with load(paths, encode_slashes=["id", "file"]) as tools:
        for project in ("group/app", "group%2Fapp", "group%2fapp"):
            sent = await tools.sent(id=project, file="a b/.ci.yml")
            assert sent.target == "/projects/group%2Fapp/files/a%20b%2F.ci.yml"
        assert (await tools.sent(id=7, file="100%")).target == "/projects/7/files/100%25"
        for bad in ("a/../b", "a%2F..%2Fb", "%2e%2e%2fb", "a//b", "/a", "a\\b", "a%252F..%252Fb"):
            await tools.refusal(id=bad, file="a")
    with pytest.raises(DefinitionError, match="Did you mean 'file'"):
        load(paths, encode_slashes=["fiel"])


async def test_swagger_2(load):
    def array(name, place, written=None):
        return {"name": name, "in": place, "type": "array", "items": NUMBER} | (
            {"collectionFormat": written} if written else {}
        )

    token = {"name": "token", "in": "header", "type": "string", "required": True}
    lists = [
        array("ids", "path"),
        array("a", "query"),
        *(array(each, "query", each) for each in ("multi", "ssv", "tsv", "pipes")),
    ]
    fields = [{"name": "text", "in": "formData", "type": "string", "required": True}, array("to", "formData")]
    paths = {
        "/list/{ids}": {
            "get": {"operationId": "list", "parameters": [*lists, {"$ref": "#/parameters/limit"}]}
        },
        "/chat": {
            "post": {
                "operationId": "chat.post",
                "consumes": [FORM, "application/json"],
                "parameters": [token, *fields],
            }
        },
        "/files": {
            "post": {
                "operationId": "upload",
                "parameters": [*fields, {"name": "file", "in": "formData", "type": "file"}],
            }
        },
        "/pets": {
            "post": {
                "operationId": "add",
                "parameters": [
                    {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}}
                ],
            }
        },
    }
    limit = {"name": "limit", "in": "query", "type": "integer", "maximum": 5, "exclusiveMaximum": True}
    more = {"parameters": {"limit": limit}, "produces": ["application/xml", "application/json"]}
    async with load(
        paths, "2.0", {"Pet": thing(["name"], name=TEXT | {"x-nullable": True})}, more, omit=["token"]
    ) as tools:
        assert (await tools.schemas())["list"]["properties"]["limit"] == {
            "type": "integer",
            "exclusiveMaximum": 5,
        }
        sent = await tools.sent("list", **dict.fromkeys(["ids", "a", "multi", "ssv", "tsv", "pipes"], (1, 2)))
        assert sent.target == "/list/1,2?a=1,2&multi=1&multi=2&ssv=1%202&tsv=1%092&pipes=1%7C2"
        assert sent.headers["accept"].startswith("application/json")
        sent = await tools.sent("chat_post", text="a&b", to=[1, 2])
        assert (sent.headers["content-type"], sent.body, "token" in sent.headers) == (
            FORM,
            b"text=a%26b&to=1,2",
            False,
        )
        assert "text" in await tools.refusal("chat_post")
        sent = await tools.sent("upload", file=encoded(b"\xff"), text="a", to=[1, 2])
        assert [(name, data) for name, _, _, data in parts(sent)] == [
            ("text", b"a"),
            ("to", b"1,2"),
            ("file", b"\xff"),
        ]
        sent = await tools.sent("add", name=None)
        assert (sent.headers["content-type"], sent.body) == ("application/json", b'{"name":null}')


async def test_openapi_3_2(load, caplog):
    def whole(name, kind, schema):
        return {
            "get": {
                "operationId": name,
                "parameters": [{"name": "q", "in": "querystring", "content": {kind: {"schema": schema}}}],
            }
        }

    paths = {
        "/form": whole("form", FORM, thing(foo=TEXT, bar={"type": "boolean"})),
        "/json": whole("json", "application/json", {}),
        "/text": whole("text", "application/jsonpath", TEXT),
        "/search": {
            "query": {
                "operationId": "search",
                "requestBody": {"content": {"application/json": {"$ref": "#/Media"}}},
            },
            "additionalOperations": {"COPY": {"operationId": "copy"}},
            "trace": {},
        },
    }
    async with load(paths, "3.2.0", more={"Media": {"schema": thing(word=TEXT)}}) as tools:
        assert (await tools.sent("form", q={"bar": True, "foo": "a + b"}))[1::2] == (
            "/form?foo=a%20%2B%20b&bar=true",
            b"",
        )
        assert (
            unquote((await tools.sent("json", q={"n": [1, 2], "flag": None})).target)
            == '/json?{"n":[1,2],"flag":null}'
        )
        assert (await tools.sent("text", q="$.a.b[1:1]")).target == "/text?%24.a.b%5B1%3A1%5D"
        sent = await tools.sent("search", word="a")
        assert (sent.method, sent.body, (await tools.sent("copy")).method) == (
            "QUERY",
            b'{"word":"a"}',
            "COPY",
        )
        hints = {tool["name"]: tool["annotations"]["readOnlyHint"] for tool in await tools.list_tools()}
    assert (hints["search"], hints["copy"], "leaves out TRACE /search" in caplog.text) == (True, False, True)
    async with load(paths, "3.2.0", more={"Media": {}}, methods=["copy"]) as tools:
        assert [*await tools.schemas()] == ["copy"]


PETS = {
    "Pet": thing(["kind"], kind=TEXT, name=TEXT, friend=ref("Pet"))
    | {"discriminator": {"propertyName": "kind", "mapping": {"dog": "Dog"}}, "additionalProperties": False},
    "Cat": {"allOf": [ref("Pet"), thing(["lives"], lives=NUMBER)]},
    "Lion": {"allOf": [ref("Cat"), thing(mane=TEXT)]},
    "Dog": {"allOf": [ref("Pet")], "properties": {"bark": TEXT}},
}


async def test_a_parent_takes_its_childrens_fields(load):
    async with load({"/pets": with_body(ref("Pet"))}, schemas=PETS) as tools:
        listed = (await tools.schemas())["send"]["properties"]
        assert sorted(listed["kind"]["enum"]) == ["Cat", "Lion", "Pet", "dog"]
        assert listed["bark"]["description"] == "Only when kind is dog."
        lion = {"kind": "Lion", "lives": 9, "mane": "red", "friend": {"kind": "dog", "bark": "loud"}}
        assert json.loads((await tools.sent(**lion)).body) == lion
        assert (await tools.sent(name="Rex", kind="Pet")).body == b'{"kind":"Pet","name":"Rex"}'
        assert "lives: Required when kind is 'Cat'" in await tools.refusal(kind="Cat")
        assert "friend" in await tools.refusal(kind="Pet", friend={"kind": "Cat", "bark": "loud"})


async def test_a_parent_that_lists_its_children(load):
    pet = thing(["kind"], kind=TEXT) | {
        "oneOf": [ref("Cat"), ref("Dog")],
        "discriminator": {"propertyName": "kind", "mapping": {"Cat": "Cat"}},
    }
    async with load(
        {"/pets": with_body({"type": "array", "items": ref("Pet")})}, schemas=PETS | {"Pet": pet}
    ) as tools:
        assert '"enum": ["Dog"]' in json.dumps(await tools.schemas())
        pets = [{"kind": "Dog", "bark": "loud"}, {"kind": "Cat", "lives": 9}]
        assert json.loads((await tools.sent(body=pets)).body) == pets
        await tools.refusal(body=[{"kind": "Cat"}])
    pet["discriminator"] = {"propertyName": "kind"}
    async with load({"/pets": with_body(ref("Pet"))}, schemas=PETS | {"Pet": pet}) as tools:
        assert "Probably Dog." in json.dumps(await tools.schemas())
        assert (await tools.sent(body={"kind": "dog"})).body == b'{"kind":"dog"}'


@pytest.mark.parametrize(
    ("offered", "value", "expected"),
    [
        (
            ["json-patch+json", "strategic-merge-patch+json", "merge-patch+json", "apply-patch+yaml"],
            {"a": 1},
            "merge-patch+json",
        ),
        (["json-patch+json", "strategic-merge-patch+json"], {"a": 1}, "strategic-merge-patch+json"),
        (["json-patch+json"], [{"op": "remove", "path": "/a"}], "json-patch+json"),
        (["*+json"], {"a": 1}, "json"),
        (
            ["xml", "vnd.shop+json; version=2; charset=latin1"],
            {"a": 1},
            "vnd.shop+json; version=2; charset=utf-8",
        ),
    ],
)
async def test_the_media_type_suits_the_body(load, offered, value, expected):
    content = {f"application/{kind}": {"schema": {"type": "object"}} for kind in offered}
    async with load({"/a": {"patch": {"operationId": "send", "requestBody": {"content": content}}}}) as tools:
        sent = await tools.sent(body=value)
    assert (sent.headers["content-type"], json.loads(sent.body)) == (f"application/{expected}", value)


async def test_an_upload_has_a_name_and_the_documents_order(load):
    schema = thing(attributes={"type": "object"}, file=FILE, **{"more[]": {"type": "array", "items": FILE}})
    async with load({"/files": with_body(schema, MULTIPART)}) as tools:
        sent = await tools.sent(
            more=[encoded(b"1"), encoded(b"%PDF-")],
            more_filename=["é.txt"],
            file_filename='q "1".csv',
            file=encoded(b"a,b"),
            attributes={"id": 1},
        )
        assert parts(sent) == [
            ("attributes", None, "application/json", b'{"id":1}'),
            ("file", 'q "1".csv', "text/csv", b"a,b"),
            ("more[]", "é.txt", "text/plain", b"1"),
            ("more[]", "more.pdf", "application/pdf", b"%PDF-"),
        ]
        assert "line break" in await tools.refusal(file="", file_filename="a\r\nb: c")


async def test_a_form_that_is_described_without_fields(load):
    columns = {"schema": {"type": "array", "items": TEXT}}
    put = {"operationId": "columns", "requestBody": {"content": {MULTIPART: columns, "*/*": columns}}}
    async with load({"/a": with_body(FILE, MULTIPART) | {"put": put}}) as tools:
        assert parts(await tools.sent(file=encoded(b"a"), file_filename="a.txt")) == [
            ("file", "a.txt", "text/plain", b"a")
        ]
        assert (await tools.sent("columns", body=["a"])).body == b'["a"]'


async def test_a_forms_objects_and_required_fields(load):
    body = {"content": {FORM: {"schema": thing(["To"], To=TEXT, Data={"type": "object"})}}}
    async with load({"/sms": {"post": {"operationId": "send", "requestBody": body}}}) as tools:
        assert unquote((await tools.sent(Data={"To": 1}, To="a")).body) == 'To=a&Data={"To":1}'
        assert "To: Required when Data is given" in await tools.refusal(Data={})
        assert (await tools.sent()).body == b""


async def test_names_in_any_script_stay_apart(load):
    names = ["姓名", "年龄", "他", "她", "ｐａｇｅ", "größe", "Date", "Date<", "Date>"]
    parameters = [{"name": name, "in": "query", "schema": TEXT} for name in names]
    paths = {
        "/a": {
            "get": {"operationId": "查询用户", "parameters": parameters},
            "put": {"operationId": "更新用户"},
        }
    }
    async with load(paths) as tools:
        schemas = await tools.schemas()
        assert [*schemas] == ["ChaXunYongHu", "GengXinYongHu"]
        listed = schemas["ChaXunYongHu"]["properties"]
        assert [name[:8] for name in listed] == [
            "XingMing",
            "NianLing",
            "Ta",
            [*listed][3][:8],
            "page",
            "grosse",
            "Date",
            "Date_lt",
            "Date_gt",
        ]
        assert all(
            name in shape["description"] for name, shape in zip(names[:6], listed.values(), strict=False)
        )
        sent = await tools.sent("ChaXunYongHu", **dict.fromkeys(listed, "x"))
        assert unquote(sent.target) == "/a?" + "&".join(f"{name}=x" for name in names)
        assert (await tools.list_tools())[1]["description"] == "更新用户"


async def test_odd_paths_and_header_arguments(load):
    stray = {"name": "gone", "in": "path", "required": True}
    match = {"name": "If-Match", "in": "header", "required": True, "schema": TEXT}
    paths = {
        "/v1/{+name}?fixed=a b&q={word}#Action": {
            "put": {"operationId": "send", "parameters": [None, stray, match]}
        }
    }
    async with load(paths, header_arguments=["if-match"]) as tools:
        sent = await tools.sent(name="a", q="b&c", If_Match='"v1"')
        assert (sent.target, sent.headers["if-match"]) == ("/v1/a?fixed=a%20b&q=b%26c", '"v1"')
        await tools.refusal(name="a", q="b", If_Match="a\r\nb: c")
    with pytest.raises(DefinitionError, match="since the server does"):
        load(paths, header_arguments=["If-Match"], headers={"If-Match": "*"})


@pytest.mark.parametrize(
    ("odd", "published", "value"),
    [
        ({"type": "int", "minimum": "1", "maxLength": -1}, {"type": "integer", "minimum": 1}, 3),
        ({"type": "Any", "description": 7, "format": None, "multipleOf": 0}, {}, [1]),
        ({"type": "string", "enum": [1, 2, 2], "default": 9}, {"type": "string", "enum": ["1", "2"]}, "1"),
        ({"type": "boolean", "default": "true", "enum": []}, {"type": "boolean", "default": True}, False),
        ({"type": "array", "enum": ["a"]}, {"type": "array", "items": {"enum": ["a"]}}, ["a"]),
        (
            {"type": "array", "items": [TEXT], "minItems": 3, "maxItems": 1},
            {"type": "array", "items": {}},
            [1],
        ),
        ({"pattern": "/^a+$/"}, {"pattern": "^a+$"}, "aa"),
        ({"pattern": r"\Aa\z", "not": {"pattern": "("}}, {}, "b"),
        ({"properties": None, "allOf": {}, "oneOf": [], "required": "a"}, {}, {}),
        ({"$ref": "#/nowhere", "description": "Gone."}, {"description": "Gone."}, 1),
        ({"$ref": "other.yaml#/Thing"}, {}, 1),
        ({"allOf": [TEXT, NUMBER]}, NUMBER, 1),
        (
            {"type": "string", "format": "int-or-string"},
            {"type": ["string", "integer"], "format": "int-or-string"},
            80,
        ),
        ({"required": ["a"], "additionalProperties": False}, {"additionalProperties": False}, {}),
        ({"properties": {"a": {"allOf": [TEXT, {"readOnly": True}]}}}, {"properties": {}}, {}),
        (
            {
                "allOf": [
                    {"properties": {"id": TEXT | {"readOnly": True}, "type": TEXT}},
                    {"required": ["id"]},
                ]
            },
            {"properties": {"type": TEXT, "id": TEXT}},
            {"id": "P1"},
        ),
        (
            {"oneOf": [{"required": ["a"]}, {"required": ["b", "c"]}]},
            {
                "anyOf": [{"required": ["a"]}, {"required": ["b", "c"]}],
                "description": "Give only one of: a; b with c.",
            },
            {"a": 1},
        ),
        (ref("Circle"), {"type": "object"}, {}),
    ],
)
async def test_an_odd_keyword_is_mended_or_dropped(load, odd, published, value):
    circle = {"Circle": {"allOf": [ref("Circle")], "type": "object"}}
    async with load({"/a": with_body(thing(odd=odd, plain=NUMBER))}, schemas=circle) as tools:
        assert (await tools.schemas())["send"]["properties"] == {"odd": published, "plain": NUMBER}
        assert json.loads((await tools.sent(odd=value)).body) == {"odd": value}


async def test_no_schema_costs_a_tool(load, caplog):
    chance = random.Random(21)
    keywords = (
        "type enum const default format pattern minimum exclusiveMinimum maxLength multipleOf required items "
        "prefixItems properties patternProperties additionalProperties allOf anyOf oneOf not if then nullable "
        "readOnly discriminator description $ref contentMediaType"
    )
    atoms = [
        None,
        True,
        False,
        0,
        -1,
        1.5,
        "",
        "a",
        "(",
        "array",
        "string",
        "object",
        "binary",
        "#/components/schemas/B",
    ]

    def junk(depth):
        roll = chance.random()
        if not depth or roll < 0.3:
            return chance.choice([*atoms, ref("A"), ref("B"), ref("Pet"), {}, []])
        if roll < 0.5:
            return [junk(depth - 1) for _ in range(chance.randrange(3))]
        return {key: junk(depth - 1) for key in chance.sample(keywords.split(), chance.randrange(1, 6))}

    for _ in range(10):
        paths = {
            f"/{n}": with_body(
                junk(4),
                chance.choice(["application/json", FORM, MULTIPART, "*/*"]),
                operationId=f"t{n}",
                parameters=[{"name": "q", "in": "query", "schema": junk(3)}],
            )
            for n in range(25)
        }
        async with load(paths, schemas=PETS | {"A": junk(3), "B": junk(3)}) as tools:
            assert len(await tools.schemas()) == len(paths), caplog.text
            for n in range(25):
                assert (await tools.call_tool(f"t{n}", {"body": {"a": 1}})).error.get("code") in (
                    None,
                    "INVALID_ARGUMENTS",
                )


async def test_what_cannot_be_read_is_logged(load, caplog):
    parameters = [{"name": "a", "in": "Query", "schema": {"$ref": "#/gone"}}, {"name": "b", "in": "qeury"}]
    async with load({"/a": {"get": {"operationId": "send", "parameters": parameters}}}) as tools:
        assert (await tools.sent(a=1)).target == "/a?a=1"
    assert ("'#/gone' leads nowhere" in caplog.text, "b is in 'qeury'" in caplog.text) == (True, True)


async def test_a_document_saved_oddly(api, tmp_path):
    text = '{"openapi": "3.1.0", "paths": {"/a": {"get": {"summary": "Cut \\ud83d", "x-most": Infinity}}}}'
    (tmp_path / "api.json").write_bytes(text.encode("utf-16"))
    async with Client(openapi.create_server("api.json", api[0], folder=tmp_path)) as client:
        assert [tool["description"] for tool in await client.list_tools()] == ["Cut ?"]


async def test_a_number_keeps_every_digit(load):
    parameters = [{"name": "least", "in": "query", "schema": {"type": "number"}}]
    async with load({"/a": with_body(thing(lines={"type": "array"}), parameters=parameters)}) as tools:
        # As text, which is repaired, since a float here would already be rounded.
        sent = await tools.sent(least="12345678901234567.89", lines='[{"amount": 12345678901234567.89}]')
    assert (sent.target, sent.body) == (
        "/a?least=12345678901234567.89",
        b'{"lines":[{"amount":12345678901234567.89}]}',
    )


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"format": "byte"}, b"/9j/"),
        ({"format": "base64"}, b"/9j/"),
        ({"contentEncoding": "base64", "contentMediaType": "image/jpeg"}, b"/9j/"),
        ({"format": "binary"}, b"\xff\xd8\xff"),
        ({}, b"\xff\xd8\xff"),
    ],
)
async def test_a_body_stays_in_base64_where_the_api_wants_that(load, keywords, expected):
    paths = {"/cover": with_body(ref("Cover"), "image/jpeg")}
    async with load(paths, schemas={"Cover": TEXT | keywords}) as tools:
        assert "in base64" in (await tools.schemas())["send"]["properties"]["body"]["description"]
        sent = await tools.sent(body="/9j/")
    assert (sent.body, sent.headers["content-type"]) == (expected, "image/jpeg")


async def test_header_parameters_that_openapi_ignores(load):
    ignored = [
        {"name": name, "in": "header", "required": True, "schema": TEXT | {"default": "text/csv"}}
        for name in ("Accept", "Content-Type", "Authorization")
    ]
    async with load({"/notes": with_body(thing(text=TEXT), parameters=ignored)}) as tools:
        assert (await tools.schemas())["send"]["properties"].keys() == {"text"}
        sent = await tools.sent(text="a")
    assert (sent.headers["content-type"], "text/csv" in sent.headers.values()) == ("application/json", False)
