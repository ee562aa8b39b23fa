"""What is wrong with a call's arguments, and how to say it so that a model can act on it."""

from typing import Any

from msgspec import Struct
from pydantic_core import ErrorDetails

from tiebeam.components import schemas
from tiebeam.components.schemas import Path
from tiebeam.components.schemas.checker import Checker
from tiebeam.components.schemas.repair import Repairer
from tiebeam.errors import ToolError, did_you_mean, quoted
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json

LISTED_PROBLEMS = 50
_PROBLEMS_IN_MESSAGE = 10


class Problem(Struct):
    path: Path
    text: str
    is_unknown: bool = False
    is_null: bool = False
    value: Any = None
    """What was found there, which a validator of the author's may have made."""
    wants_text: bool = False


def from_pydantic(error: ErrorDetails) -> Problem:
    return Problem(
        error["loc"],
        error["msg"],
        is_unknown=error["type"] in ("extra_forbidden", "unexpected_keyword_argument"),
        is_null=error["input"] is None,
        value=error["input"],
        wants_text=error["type"] == "string_type",
    )


def against_schema(checker: Checker, schema: Json, arguments: Json) -> list[Problem]:
    """For an author's own `input_schema`. Each unknown argument is a problem of its own, as with Pydantic."""
    problems = []
    for path, text in checker.problems(arguments):
        value: Any = arguments
        for part in path:
            value = value[part]
        if text.startswith("Additional properties") and not path and "patternProperties" not in schema:
            unknown = value.keys() - schema.get("properties", {}).keys()
            problems += [Problem((name,), text, is_unknown=True) for name in sorted(unknown)]
        else:
            problems.append(Problem(path, text, is_null=value is None))
    return problems


def deserves_lax_mode(problem: Problem, arguments: Json) -> bool:
    """Whether Pydantic's lax mode may be tried, because it would accept the value only at the author's wish.

    There are two such cases: a value that the author's own validator has converted, such as "1,2" split into a
    list, and a number given for a string, which lax mode accepts only with coerce_numbers_to_str.
    """
    sent: Any = arguments
    for part in problem.path:  # It also names the members of unions, which lead nowhere.
        if isinstance(sent, dict):
            sent = sent.get(part, sent)
        elif isinstance(sent, list) and isinstance(part, int) and part < len(sent):
            sent = sent[part]
    was_converted = isinstance(sent, str) and problem.value is not None and problem.value != sent
    return was_converted or problem.wants_text


def refusal(problems: list[Problem], guide: Repairer, retry_with: Json | None) -> ToolError:
    details = [_detail(problem, guide) for problem in problems[:LISTED_PROBLEMS]]
    message = " ".join(f"{each['field']}: {each['problem']}" for each in details[:_PROBLEMS_IN_MESSAGE])
    if len(problems) > _PROBLEMS_IN_MESSAGE:
        message += f" There are {len(problems)} problems in all."
    return ToolError(message, code="INVALID_ARGUMENTS", details=details, retry_with=retry_with)


def _detail(problem: Problem, guide: Repairer) -> Json:
    text, expected = problem.text[:300].rstrip(".") + ".", guide.schema_at(problem.path)
    if problem.is_unknown:
        known = (guide.schema_at(problem.path[:-1]) or {}).get("properties", {})
        text = f"Unknown argument {quoted(problem.path[-1])}.{did_you_mean(str(problem.path[-1]), known)}"
        expected = {"oneOfTheNames": list(known)} if known else None
    if expected is not None and len(wire.encode(expected)) > 500:
        expected = {key: expected[key] for key in ("type", "required") if key in expected}
    return present(field=schemas.field_name(problem.path), problem=text, expected=expected)
