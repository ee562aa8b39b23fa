import pytest

from tiebeam import Caller, DefinitionError, ToolError
from tiebeam.toolsets.caller_parameters import CallerParameters
from tiebeam.toolsets.declaring import input_schema

CLAIMS = {
    "email": "a@example.com",
    "number": 7,
    "digits": "42",
    "https://example.com/tenant": "acme",
    "realm": {"roles": ["x", "y"]},
    "staff": False,
    "blank": "",
    "none": [],
}


def value(parameter, id="token:a", **claims):
    return CallerParameters({"p": parameter}).values(Caller(id, claims=CLAIMS | claims))["p"]


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ({"caller": "id"}, "token:a"),
        ({"caller": "email"}, "a@example.com"),
        ({"caller": "claims.number"}, "7"),
        ({"caller": "claims.digits", "type": "integer"}, 42),
        ({"caller": "claims.staff", "type": "boolean"}, False),
        ({"caller": "claims.https://example.com/tenant"}, "acme"),
        ({"caller": "claims.realm.roles", "type": "array"}, ["x", "y"]),
        ({"caller": "claims.digits", "type": "array", "items": {"type": "integer"}}, [42]),
    ],
)
def test_a_value_comes_from_the_caller(parameter, expected):
    assert value(parameter) == expected
    assert input_schema({"p": parameter})["properties"] == {}


@pytest.mark.parametrize(
    ("parameter", "caller", "reason"),
    [
        ({"caller": "id"}, {"id": "anonymous"}, "nobody who is signed in"),
        ({"caller": "email"}, {"email": None}, "no claim 'email'"),
        ({"caller": "email"}, {"email_verified": False}, "not verified"),
        ({"caller": "claims.email"}, {"email_verified": "false"}, "not verified"),
        ({"caller": "claims.absent"}, {}, "no claim"),
        ({"caller": "claims.blank"}, {}, "no claim"),
        ({"caller": "claims.none", "type": "array"}, {}, "no claim"),
        ({"caller": "claims.staff"}, {}, "not of the type string"),
        ({"caller": "claims.realm.roles"}, {}, "not of the type string"),
        ({"caller": "email", "type": "integer"}, {}, "not of the type integer"),
    ],
)
def test_a_caller_without_the_value_is_refused(parameter, caller, reason):
    with pytest.raises(ToolError, match=reason) as raised:
        value(parameter, **caller)
    assert raised.value.code == "FORBIDDEN"


@pytest.mark.parametrize(
    "parameter",
    [
        {"caller": "name"},
        {"caller": "id", "default": "x"},
        {"caller": "id", "required": False},
        {"caller": "id", "type": "object"},
    ],
)
def test_a_bad_binding_is_refused(parameter):
    with pytest.raises(DefinitionError, match=r"parameters\.p"):
        CallerParameters({"p": parameter})
