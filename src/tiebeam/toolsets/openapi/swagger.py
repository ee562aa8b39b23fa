"""Swagger 2.0's parameters in OpenAPI 3's form. It goes by their shape, since some documents mix the two."""

from tiebeam.extension import Json
from tiebeam.toolsets.http.bodies import essence
from tiebeam.toolsets.http.styles import FORM, JSON, MULTIPART

from .document import as_object

_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_NOT_OF_SCHEMA = ("name", "in", "required", "description", "deprecated")


def upgraded(parameters: list[Json], consumes: object) -> tuple[list[Json], Json | None]:
    """The parameters that are not of the body, and the request body if there is one."""
    kinds = [str(kind) for kind in consumes] if isinstance(consumes, list) else []
    parameters = [*map(_with_schema, parameters)]
    rest = [each for each in parameters if each["in"] not in ("body", "formdata")]
    for whole in (each for each in parameters if each["in"] == "body"):
        content = {kind: {"schema": whole.get("schema")} for kind in kinds or [JSON]}
        return rest, {**whole, "content": content}
    if not (fields := {each["name"]: each for each in parameters if each["in"] == "formdata"}):
        return rest, None
    required = [name for name, field in fields.items() if is_true(field.get("required"))]
    properties = {name: _described(field) for name, field in fields.items()}
    has_file = any(
        "file" in (each.get("type"), as_object(each.get("items")).get("type")) for each in properties.values()
    )
    forms = {*map(essence, kinds)} & {FORM, MULTIPART}
    media = {"schema": {"type": "object", "properties": properties, "required": required}, "encoding": fields}
    kind = MULTIPART if has_file or forms == {MULTIPART} else FORM
    return rest, {"required": bool(required), "content": {kind: media}}


def is_true(flag: object) -> bool:
    return flag is True or flag == "true"


def _with_schema(parameter: Json) -> Json:
    if "schema" in parameter or "content" in parameter or parameter["in"] == "body":
        return parameter
    schema = {key: value for key, value in parameter.items() if key not in _NOT_OF_SCHEMA}
    if parameter.get("type") != "array" or "style" in parameter:
        return parameter | {"schema": schema}
    written = str(parameter.get("collectionFormat", "csv"))
    style = "simple" if parameter["in"] in ("path", "header") else _STYLES.get(written, "form")
    return parameter | {"schema": schema, "style": style, "explode": written == "multi"}


def _described(field: Json) -> Json:
    schema = as_object(field.get("schema"))
    return schema | ({"description": field["description"]} if "description" in field else {})
