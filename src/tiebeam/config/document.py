"""A config file's text: its values, with `${VAR}` filled in, and the line that each key is on."""

import contextlib
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tiebeam import secrets
from tiebeam.errors import DefinitionError

Key = Sequence[str | int]
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^}]*))?\})?")
_PUBLIC = ("name", "version", "host", "port", "public_url")
"""Keys whose values the server announces anyway."""


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text, written = read(path)
        self.values: dict[str, Any] = self._filled(written, ())

    def error(self, key: Key, problem: str) -> DefinitionError:
        line = self._line(key)
        name = ".".join(str(part) if re.fullmatch(r"[\w-]+", str(part)) else f'"{part}"' for part in key)
        place = f"{self.path}{f', line {line}' if line else ''}"
        return DefinitionError(f"{place}: {name}: {secrets.conceal(problem)}")

    @contextlib.contextmanager
    def blaming(self, *key: str) -> Iterator[None]:
        try:
            yield
        except DefinitionError as error:
            raise self.error(key, str(error)) from None

    def _filled(self, value: Any, key: Key) -> Any:
        def fill(match: re.Match[str]) -> str:
            name, default = match.groups()
            if match[0] == "$${":
                return "${"
            if name is None:
                raise self.error(key, "Write ${NAME} or ${NAME:-default}, or $${ for a literal ${.")
            if found := os.environ.get(name):
                if key[0] not in _PUBLIC:
                    secrets.remember(name, found)
                return found
            if default is None:
                advice = f"Set it, or give a default as in ${{{name}:-value}}."
                raise self.error(key, f"The environment variable {name} is not set, or is empty. {advice}")
            return default

        if isinstance(value, dict):
            return {name: self._filled(member, (*key, name)) for name, member in value.items()}
        if isinstance(value, list):
            return [self._filled(member, (*key, index)) for index, member in enumerate(value)]
        return _VARIABLE.sub(fill, value) if isinstance(value, str) else value

    def _line(self, key: Key) -> int | None:
        """tomllib keeps no positions, so this finds the first line with which the file has the key."""
        lines = self._text.split("\n")
        for start in (number for number, line in enumerate(lines) if key and str(key[-1]) in line):
            for end in range(start + 1, len(lines) + 1):  # A value may go on for several lines.
                with contextlib.suppress(tomllib.TOMLDecodeError):
                    if len(existing(tomllib.loads("\n".join(lines[:end])), key)) == len(key):
                        return start + 1
                    break
        return self._line(key[:-1]) if key else None


def read(path: Path) -> tuple[str, dict[str, Any]]:
    """A config's text, and its values with no variable filled in."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except OSError as error:
        raise DefinitionError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DefinitionError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise DefinitionError(
            f"{path} is not valid TOML: {error}.{_likely_cause(text, str(error))}"
        ) from None


def _likely_cause(text: str, error: str) -> str:
    """The line itself is not shown, since it may hold a secret."""
    if not (place := re.search(r"line (\d+), column (\d+)", error)):
        return ""
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2]) - 1
    if not (character := line[column : column + 1]).isascii():
        return f" That character is {unicodedata.name(character, repr(character))}. Type a plain one."
    if "\\" in line[: column + 1]:
        return r" Write a path with backslashes in single quotes, as in 'C:\data\shop.db'."
    return ""


def variables(value: Any) -> Iterator[tuple[str, bool]]:
    """Each variable that these values name, and whether it has a default there."""
    if isinstance(value, str):
        yield from ((found[1], found[2] is not None) for found in _VARIABLE.finditer(value) if found[1])
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from variables(member)


def with_defaults(text: str, required: str = "") -> str:
    """The text with each variable's default in its place, or `required` for one that has none."""

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        return found[0] if name is None else required if default is None else default

    return _VARIABLE.sub(fill, text)


def existing(values: Any, key: Key) -> list[str | int]:
    """The parts of a key that lead somewhere in these values."""
    found = []
    for part in key:
        if isinstance(values, dict | list) and part in (
            values if isinstance(values, dict) else range(len(values))
        ):
            values = values[part]  # type: ignore[index]
            found.append(part)
    return found
