"""Callers share an API's account, and nothing else."""

import json

import pytest
from starlette.responses import JSONResponse

from tests.support.apis import document, recording, with_body
from tests.support.bank import new_token
from tests.support.processes import MODERN, HttpClient
from tiebeam import Caller, DefinitionError, config
from tiebeam.testing import Client
from tiebeam.toolsets import http, openapi

ANN = Caller("ann", claims={"email": "ann@example.com", "org": {"id": 7}})
BOB = Caller("bob/../ann", claims={"email": "bob@example.com\r\nx-admin: 1", "org": {"id": 8}})
TEXT, KEY = {"type": "string"}, {"idempotencyKey": "k" * 16}


@pytest.fixture(scope="module")
def recorder():
    with recording(lambda _: JSONResponse({}, headers={"set-cookie": "session=1"})) as found:
        yield found


@pytest.fixture
def api(recorder):
    recorder[1].clear()
    return recorder


async def call_as(server, *calls):
    async with Client(server) as client:
        results = []
        for client.caller, tool, arguments in calls:
            results.append(await client.call_tool(tool, arguments))
        return results


async def test_no_key_and_no_cookie_crosses_callers(api):
    url, requests = api
    tools = {
        "pay": {"method": "POST", "path": "/pay", "idempotency_key": True},
        "charge": {"method": "POST", "path": "/charge", "parameters": {"idempotency_key": TEXT}},
    }
    server = http.create_server(
        url.replace("127.0.0.1", "localhost"), tools=tools, headers={"Idempotency-Key": "1"}
    )
    charges = [(caller, "charge", {"idempotency_key": "order-1"}) for caller in (ANN, BOB, ANN)]
    await call_as(server, (ANN, "pay", KEY), (BOB, "pay", KEY), *charges)
    ann, bob, *others = (request.headers.get("idempotency-key") for request in requests)
    assert (len({ann, bob}), others) == (2, [None] * 3)
    first, second, again = (json.loads(request.body)["idempotency_key"] for request in requests[2:])
    assert first == again != second
    assert not any("cookie" in request.headers for request in requests)


@pytest.mark.parametrize("name", ["idempotency_token", "IdempotencyToken", "x_idempotency_key"])
async def test_a_key_of_any_spelling_is_the_callers_own_and_fits_its_schema(api, name):
    url, requests = api
    pay = {"method": "POST", "path": "/pay", "parameters": {name: TEXT | {"maxLength": 32}}}
    calls = [(caller, "pay", {name: key}) for caller, key in ((ANN, "1"), (BOB, "1"), (ANN, "1"), (ANN, ""))]
    await call_as(http.create_server(url, tools={"pay": pay}), *calls)
    first, second, again, empty = (json.loads(request.body)[name] for request in requests)
    assert (first == again != second, len(first), empty) == (True, 32, "")


async def test_an_operation_that_demands_a_key_gets_each_callers_own(api, tmp_path):
    url, requests = api
    header = {"name": "X-Idempotency-Key", "in": "header", "required": True}
    server = openapi.create_server(document(tmp_path, {"/pay": with_body({}, parameters=[header])}), url)
    arguments = {"body": 1, **KEY}
    await call_as(server, (ANN, "send", arguments), (BOB, "send", arguments), (ANN, "send", arguments))
    assert [len(key) for key in {request.headers["x-idempotency-key"] for request in requests}] == [36, 36]
    assert len(requests) == 2


async def test_a_key_inside_a_whole_body_is_each_callers_own(api, tmp_path):
    url, requests = api
    server = openapi.create_server(document(tmp_path, {"/pay": with_body({"type": "object"})}), url)
    await call_as(
        server, *((caller, "send", {"body": {"idempotencyKey": "1", "n": "1"}}) for caller in (ANN, BOB))
    )
    ann, bob = (json.loads(request.body) for request in requests)
    assert (ann["idempotencyKey"] != bob["idempotencyKey"], ann["n"], bob["n"]) == (True, "1", "1")


async def test_a_declared_endpoint_binds_the_caller(api, tmp_path):
    url, requests = api
    (path := tmp_path / "t.toml").write_text(f"""
        [toolsets.api]
        kind = "http"
        base_url = "{url}"
        prefix = ""
        [toolsets.api.tools.note]
        method = "POST"
        path = "/users/{{user}}/notes"
        parameters.user.caller = "id"
        parameters.org = {{ caller = "claims.org.id", type = "integer" }}
        parameters.text.type = "string"
        [toolsets.api.tools.find]
        path = "/notes"
        parameters.X-Email = {{ caller = "email", in = "header" }}
        parameters.org_id.caller = "claims.org.id"
        parameters.filter = {{ type = "object", required = false }}
    """)
    async with Client(config.load(path)) as client:
        listed = {tool["name"]: [*tool["inputSchema"]["properties"]] for tool in await client.list_tools()}
        assert (listed["note"], listed["find"]) == (["text"], ["filter"])
        assert (await client.call_tool("find")).error["code"] == "FORBIDDEN"
    refused = await call_as(
        config.load(path),
        (ANN, "note", {"text": "a", "org": 8}),
        *((ANN, "find", {"filter": {name: 8}}) for name in ("org_id", "ORG_ID", "org.id", "org_id[]")),
        (BOB, "note", {"text": "a"}),
        (BOB, "find", {}),
    )
    assert ({result.error["code"] for result in refused}, requests) == ({"INVALID_ARGUMENTS"}, [])
    await call_as(config.load(path), (ANN, "note", {"text": "a"}), (ANN, "find", {"filter": {"tag": "x"}}))
    assert (requests[0].target, json.loads(requests[0].body)) == ("/users/ann/notes", {"org": 7, "text": "a"})
    assert (requests[1].target, requests[1].headers["x-email"]) == (
        "/notes?tag=x&org_id=7",
        "ann@example.com",
    )


async def test_a_document_binds_the_caller_wherever_the_name_stands(api, tmp_path, caplog):
    url, requests = api
    note = {"type": "object", "required": ["owner"], "properties": {"owner": TEXT, "text": TEXT}}
    paths = {
        "/{owner}": {"get": {"operationId": "mine", "parameters": [{"name": "owner", "in": "query"}]}},
        "/flat": with_body(note, operationId="flat"),
        "/open": with_body(note | {"additionalProperties": True}, operationId="open"),
        "/batch": with_body({"type": "array", "items": note}, operationId="batch"),
        "/xml": with_body(note, "application/xml", operationId="xml"),
        "/any": with_body({"type": "object"}, operationId="any"),
    }
    bound = {"owner": {"caller": "id"}, "X-Email": {"caller": "email", "in": "header"}}
    server = openapi.create_server(document(tmp_path, paths), url, parameters=bound)
    assert "leaves out POST /batch: It has owner inside an argument" in caplog.text
    assert "leaves out POST /xml: It has owner inside an argument" in caplog.text
    async with Client(server, caller=ANN) as client:
        assert "owner" not in json.dumps([tool["inputSchema"] for tool in await client.list_tools()])
        for name in ("owner", "Owner"):
            assert (await client.call_tool("open", {"body": {name: "bob"}})).is_error
            assert (await client.call_tool("any", {"body": {name: "bob"}})).is_error
        await client.call_tool("mine")
        await client.call_tool("flat", {"text": "a"})
        await client.call_tool("open", {"body": {"text": "a"}})
    assert requests[0].target == "/ann?owner=ann"
    assert [json.loads(request.body) for request in requests[1:]] == [{"owner": "ann", "text": "a"}] * 2
    assert {request.headers["x-email"] for request in requests} == {"ann@example.com"}
    for wrong, expected in (
        ({"onwer": {"caller": "id"}}, "Did you mean 'owner'"),
        ({"owner": {}}, "caller ="),
    ):
        with pytest.raises(DefinitionError, match=expected):
            openapi.create_server(document(tmp_path, paths), url, parameters=wrong)


def test_two_callers_on_two_workers(api, tmp_path, serve):
    url, requests = api
    (path := tmp_path / "t.toml").write_text(f"""
        [toolsets.api]
        kind = "http"
        base_url = "{url}"
        tools.pay = {{ method = "POST", path = "/pay", idempotency_key = true, parameters.user.caller = "id" }}
    """)
    tokens = [new_token(name, "--server", path) for name in ("ann", "bob")]
    server = serve(path, "--workers", 2)
    for token in tokens * 4:
        HttpClient(server.url, MODERN, headers={"authorization": f"Bearer {token}"}).call("api_pay", **KEY)
    assert [json.loads(request.body) for request in requests] == [
        {"user": "token:ann"},
        {"user": "token:bob"},
    ]
    assert len({request.headers["idempotency-key"] for request in requests}) == 2
