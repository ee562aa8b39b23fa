"""The operations that a document lists, each as a tool."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from tiebeam import DefinitionError, Server
from tiebeam.extension import Json
from tiebeam.toolkit import MAX_DESCRIPTION, is_header_name
from tiebeam.toolsets.caller_parameters import CallerParameters
from tiebeam.toolsets.http.bodies import essence, is_json
from tiebeam.toolsets.http.operation import Operation
from tiebeam.toolsets.http.request import PLACEHOLDER, Template

from .arguments import Arguments
from .document import as_object, resolved
from .inheritance import Inheritance
from .policy import Policy
from .schemas import Converter
from .swagger import is_true, upgraded

METHODS = ("GET", "HEAD", "OPTIONS", "QUERY", "POST", "PUT", "PATCH", "DELETE")


class Listed(Struct):
    method: str
    path: str
    source: Json
    shared: Any
    """The parameters of all operations at its path."""

    @property
    def label(self) -> str:
        return str(self.source.get("operationId") or f"{self.method.lower()} {self.path}")

    @property
    def tags(self) -> set[str]:
        tags = self.source.get("tags") or []
        return {*map(str, tags if isinstance(tags, list) else [tags])}


class Operations:
    def __init__(self, document: Json, policy: Policy, shown_headers: Sequence[str]) -> None:
        self._document, self._policy, self._shown_headers = document, policy, shown_headers
        self._inheritance = Inheritance(document)
        self.listed: list[Listed] = []
        self.unreadable: list[str] = []
        for path, item in as_object(document.get("paths")).items():
            try:
                if not path.startswith("x-") and isinstance(item := resolved(document, item), dict):
                    self._list(path, item)
            except DefinitionError as error:
                self.unreadable.append(f"{path}: {error}")

    def _list(self, path: str, item: Json) -> None:
        sources = {method: item.get(method.lower()) for method in (*METHODS, "TRACE")}
        for method, source in (sources | as_object(item.get("additionalOperations"))).items():
            if isinstance(source, dict):
                self.listed.append(Listed(method.upper(), path, source, item.get("parameters")))

    def add_to(self, server: Server, name: str, listed: Listed) -> dict[str, None]:
        """Returns what kept parts of its schemas from being read."""
        if listed.method in ("TRACE", "CONNECT") or not is_header_name(listed.method):
            raise DefinitionError("That method is never sent.")  # TRACE would echo the credentials.
        source, converter = listed.source, Converter(self._document, self._inheritance)
        path, parameters = self._parameters(listed)
        parameters, body = upgraded(parameters, source.get("consumes", self._document.get("consumes")))
        body = resolved(self._document, source.get("requestBody")) or body or {}
        arguments = Arguments(converter, self._policy)
        for parameter in parameters:
            arguments.add_parameter(parameter)
        content = self._content(body)
        media_type = arguments.add_body(body, content) if content else None
        template = Template(
            self._policy.upstream,
            listed.method,
            path,
            arguments.slots,
            bound=arguments.bound,
            reserved=self._policy.bound,
            media_type=media_type,
            needs_body=bool(content) and is_true(body.get("required")),
            headers=self._accept(source),
        )
        bound = CallerParameters(arguments.bound)
        operation = Operation(
            template, bound, {}, arguments.requirements, arguments.key_header, self._shown_headers
        )
        options = {"name": name, "description": _description(listed), "input_schema": arguments.schema()}
        operation.add_to(server, options)
        return converter.problems

    def _parameters(self, listed: Listed) -> tuple[str, list[Json]]:
        """The path in its plain form, and one parameter for each name and place."""
        # Google writes {+name} and {name=shelves/*}, and AWS {Key+}.
        written = re.sub(r"\{\+?([^{}=]+?)(\+|=[^{}]*)?\}", r"{\1}", listed.path.partition("#")[0])
        path, _, query = f"/{written.removeprefix('/')}".partition("?")
        pairs = [*filter(None, query.split("&"))]
        in_query = {match[2]: match[1] for pair in pairs if (match := re.fullmatch(r"(.+)=\{(.+)\}", pair))}
        in_path = PLACEHOLDER.findall(path)
        found: list[Any] = [{"name": name, "in": "path", "type": "string"} for name in (*in_path, *in_query)]
        for group in (listed.shared, listed.source.get("parameters")):
            found += [resolved(self._document, each) for each in group] if isinstance(group, list) else []
        found += [{"name": name, "in": "header"} for name, each in self._policy.bound.items() if "in" in each]
        parameters = {}
        for each in found:
            if not isinstance(each, dict) or ("name" not in each and each.get("in") != "body"):
                continue
            name, place = str(each.get("name")), str(each.get("in")).strip().lower()
            if place == "path" and name in in_query:
                name, place, each = in_query[name], "query", each | {"required": True}
            if place != "path" or name in in_path:
                parameters[place, name.lower() if place == "header" else name] = each | {
                    "name": name,
                    "in": place,
                }
        fixed = "&".join(
            pair for pair in pairs if "{" not in pair and ("query", pair.partition("=")[0]) not in parameters
        )
        return f"{path}?{fixed}" if fixed else path, [*parameters.values()]

    def _content(self, holder: Any) -> dict[str, Json]:
        content = as_object(as_object(holder).get("content"))
        return {kind: as_object(resolved(self._document, media)) for kind, media in content.items()}

    def _accept(self, source: Json) -> dict[str, str]:
        """Asks for JSON where it is one of several forms, since some APIs give XML to whoever takes anything."""
        kinds = source.get("produces", self._document.get("produces")) or []
        if not kinds and isinstance(responses := source.get("responses"), dict):
            with contextlib.suppress(DefinitionError):
                kinds = [*self._content(resolved(self._document, responses.get("200")))]
        offered = [essence(str(kind)) for kind in kinds] if isinstance(kinds, list) else []
        if (
            "accept" in self._policy.upstream.headers
            or "application/json" not in offered
            or all(map(is_json, offered))
        ):
            return {}
        return {"accept": "application/json, */*;q=0.8"}


def _description(listed: Listed) -> str:
    source = listed.source
    texts = (
        is_true(source.get("deprecated")) and "Deprecated.",
        # The tool's name is only an ASCII rendering of the label.
        not listed.label.isascii() and listed.label,
        source.get("summary"),
        source.get("description"),
    )
    text = "\n\n".join(dict.fromkeys(each for each in texts if each and isinstance(each, str)))
    data, mark = (text or f"{listed.method} {listed.path}").encode(), " [The rest is left out.]"
    if len(data) <= MAX_DESCRIPTION:
        return data.decode()
    return data[: MAX_DESCRIPTION - len(mark)].decode(errors="ignore") + mark
