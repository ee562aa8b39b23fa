"""RFC 6570 URI templates, read backwards: from a URI to its variables."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from tiebeam.components.uris import decoded
from tiebeam.errors import DefinitionError

# For each operator: what comes first, what separates values, and what a value cannot hold.
_OPERATORS = {
    "": ("", ",", "/?#"),
    "+": ("", ",", "?#"),
    "#": ("#", ",", ""),
    ".": (".", ".", "/?#."),
    "/": ("/", "/", "/?#"),
    ";": (";", ";", "/?#"),
    "?": ("?", "&", "#"),
    "&": ("&", "&", "#"),
}
_NAMED = ";?&"
_VARIABLE = re.compile(r"([A-Za-z_]\w*)(?:(\*)|:([1-9]\d{0,3}))?")


class Template:
    """Matching takes time at most quadratic in the URI, because only one variable's pattern may backtrack."""

    def __init__(self, text: str, single: Collection[str] = ()) -> None:
        """`single` names the variables whose parameters take no list."""
        # For one value, FastMCP's {path*} means what the RFC writes as {+path}.
        text = re.sub(
            r"\{(\w+)\*\}", lambda found: f"{{+{found[1]}}}" if found[1] in single else found[0], text
        )
        self._single = single
        self.variables: dict[str, bool] = {}
        """For each variable, whether it is a list."""
        self._groups: list[tuple[str, list[str]]] = []
        literals, expressions = (parts := re.split(r"\{([^{}]*)\}", text))[::2], parts[1::2]
        literals = [decoded(literal) for literal in literals]
        if re.search("[{}]", "".join(literals)):
            raise DefinitionError("Its braces do not pair up.")
        # A value must leave room for the {.ext} or {;name} that follows it.
        self._delimiters = "".join(mark for mark in ".;" if "{" + mark in text)
        pieces: list[tuple[str, str, bool]] = []
        for expression, literal in zip(expressions, literals[1:], strict=True):
            *leading, last = self._pieces(expression)
            pieces += [(piece, "", spans) for piece, spans in leading]
            pieces.append((last[0], re.escape(literal), last[1]))
        if sum(spans for _, _, spans in pieces) > 1:
            raise DefinitionError("Only one variable may span several segments, as {+path} and {/path*} do.")
        pattern = re.escape(literals[0])
        for index, (piece, literal, spans) in enumerate(pieces):
            if spans or index == len(pieces) - 1:
                pattern += piece + literal
            elif literal:
                pattern += f"(?>{piece.replace(']+)', ']+?)')}{literal}{self._next_start(pieces, index)})"
            else:
                pattern += f"(?>{piece})"
        self._pattern = re.compile(pattern, re.DOTALL)

    @staticmethod
    def _next_start(pieces: list[tuple[str, str, bool]], index: int) -> str:
        """A literal that ends the path, as in {name}.json{?q}, must not match early."""
        return r"(?=[?#]|\Z)" if pieces[index + 1][0].startswith(("(?:\\?", "(?:\\#")) else ""

    def _pieces(self, expression: str) -> list[tuple[str, bool]]:
        """For each value: its pattern, and whether it may span segments."""
        operator = expression[0] if expression[:1] in _OPERATORS and expression else ""
        first, separator, excluded = _OPERATORS[operator]
        specs = [_VARIABLE.fullmatch(spec) for spec in expression[len(operator) :].split(",")]
        pieces = []
        for index, spec in enumerate(specs):
            if spec is None or spec[1] in self.variables:
                raise DefinitionError(f"{{{expression}}} is not a valid expression, or repeats a variable.")
            self.variables[spec[1]] = is_list = bool(spec[2])
            if operator and operator in _NAMED:
                continue
            stop = excluded.replace(separator, "") if is_list else excluded + separator * (len(specs) > 1)
            stop += self._delimiters.replace(separator * is_list, "") if operator not in ("+", "#") else ""
            letters = f"[^{re.escape(stop)}]" if stop else r"[\s\S]"
            value = f"({letters}{{1,{spec[3]}}})" if spec[3] else f"({letters}+)"
            lead = re.escape(separator if index else first)
            spans = operator == "+" or (operator == "/" and is_list)
            pieces.append((f"(?:{lead}{value})?" if lead else value, spans))
            self._groups.append((operator, [spec[1]]))
        if not pieces:
            self._groups.append((operator, [spec[1] for spec in specs if spec]))
            pieces.append((f"(?:{re.escape(first)}([^{re.escape(excluded)}]*))?", False))
        return pieces

    def match(self, uri: str) -> dict[str, Any] | None:
        found = self._pattern.fullmatch(decoded(uri))
        if found is None:
            return None
        texts: dict[str, list[str]] = {}
        for (operator, names), text in zip(self._groups, found.groups(), strict=True):
            separator = _OPERATORS[operator][1]
            if text and operator and operator in _NAMED:
                # A name that the template lacks is kept, so that it is refused as an unknown argument.
                for name, _, value in (pair.partition("=") for pair in text.split(separator) if pair):
                    texts.setdefault(unquote(name), []).append(value)
            elif text:
                is_split = self.variables[names[0]] and names[0] not in self._single
                texts[names[0]] = text.split(separator) if is_split else [text]
        try:
            values = {name: [unquote(text, errors="strict") for text in many] for name, many in texts.items()}
        except UnicodeDecodeError:
            return None
        in_path = [
            name for operator, names in self._groups if operator not in ("?", "&", "#") for name in names
        ]
        if any(_climbs(value) for name in in_path for value in values.get(name, ())):
            return None
        return {
            name: many
            if (self.variables.get(name) and name not in self._single) or len(many) > 1
            else many[0]
            for name, many in values.items()
        }


def _climbs(value: str) -> bool:
    """Authors join these values to paths, so none may lead out of a folder."""
    return (
        "\0" in value or bool(re.match(r"[/\\]|[A-Za-z]:[/\\]", value)) or ".." in re.split(r"[/\\]", value)
    )
