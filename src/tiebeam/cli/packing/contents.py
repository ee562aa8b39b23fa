"""The files and variables that a server needs. A file is packed only if something names it."""

import contextlib
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tiebeam import sources
from tiebeam.cli.installing.references import References
from tiebeam.cli.packing import imports
from tiebeam.config import document
from tiebeam.errors import DefinitionError
from tiebeam.state import sqlite_path
from tiebeam.state.sqlite_file import connect_read_only

MAX_SIZE = 512 * 1024 * 1024
"""Bytes in all the files."""
_OF_THE_SYSTEM = ("HOME", "USERPROFILE", "USER", "PATH", "TMPDIR", "APPDATA", "LOCALAPPDATA")
_PATH_KEYS = ("document", "path", "ca_file", "client_cert", "client_key")
_NO_SECRET = re.compile(
    r"(?:_id|tenant|audience|issuer|header|scopes|members|description|instructions|statement|confirm|prompt|src)$"
)
_LOST = "An upgrade replaces the packed files, so what is written there would be lost."

Key = tuple[str, ...]


class Variable(NamedTuple):
    description: str
    is_required: bool = True


class Contents:
    def __init__(
        self, target: str, include: Sequence[str], env: Sequence[str], *, allows_secrets: bool
    ) -> None:
        source, name = sources.split(target)
        path = Path(os.path.abspath(os.path.expanduser(source)))
        if not path.is_file():
            raise DefinitionError(f"There is no file at {path}.")
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in env):
            raise DefinitionError("--env takes the name of a variable, and not its value.")
        self.root = path.parent
        self.target = f"{path.name}:{name}" if name else path.name
        self.files: dict[str, bytes] = {}
        self.variables = {name: Variable(f"The variable {name}.") for name in env}
        self.extras: set[str] = set()
        """Tiebeam's extras that the trial start may not show, because they depend on the user's variables."""
        self.config: dict[str, Any] = {}
        self._allows_secrets = allows_secrets
        self.imported: dict[str, str] = {}
        """Each imported module that is not among the files, and a file that imports it."""
        self._add(path, self.root)
        if sources.is_config(source):
            self._add_config(path)
        for pattern in include:
            self._include(pattern)

    def _include(self, pattern: str) -> None:
        is_inside = pattern and not Path(pattern).anchor
        found = [self.root] if pattern == "." else is_inside and sorted(self.root.glob(pattern))
        if not found:
            raise DefinitionError(f"--include {pattern!r} matches nothing. Patterns start at {self.root}.")
        for each in found:
            if _is_hidden(Path(pattern)) or not _is_hidden(each.relative_to(self.root)):
                self._add(each, self.root)

    def _add(self, path: Path, base: Path) -> None:
        """`base` is the folder where its imports are looked for."""
        path = Path(os.path.abspath(path))
        if not (path.is_relative_to(self.root) and path.resolve().is_relative_to(self.root.resolve())):
            raise DefinitionError(f"{path} is outside {self.root}, or links to outside it. Copy it there.")
        if path.is_dir():
            for each in sorted(path.iterdir()):
                if not _is_hidden(Path(each.name)):
                    self._add(each, base)
        elif (name := path.relative_to(self.root).as_posix()) not in self.files:
            if path.stat().st_size + sum(map(len, self.files.values())) > MAX_SIZE:
                raise DefinitionError(f"With {name}, the files have over {MAX_SIZE} bytes.")
            data = self.files[name] = _read(path)
            if re.search(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----\s+[\w+/]{16}", data):
                self._refuse_secret(f"{name} holds a private key")
            if path.suffix == ".py" and not _is_in_skill(path, self.root):
                needs = imports.of_file(path, base)
                self.imported = dict.fromkeys(needs.modules, name) | self.imported
                for each in needs.files:
                    self._add(each, base)

    def _add_config(self, path: Path) -> None:
        _, self.config = document.read(path)
        for key, text in _strings(self.config, ()):
            for name, has_default in document.variables(text):
                if name not in _OF_THE_SYSTEM and not (has_default and name in self.variables):
                    advice = " Leave it empty for the default." if has_default else ""
                    self.variables[name] = Variable(f"For {'.'.join(key)}.{advice}", not has_default)
        for key in _secrets(self.config, ()):
            self._refuse_secret(f"{'.'.join(key)} in {path.name} looks like a secret")
        if isinstance(state := self.config.get("state"), str):
            refuse_packed_state(document.with_defaults(state, required="/"))
            self.extras |= {"postgres"} if "${" in state else set()
        toolsets = self.config.get("toolsets")
        for name, table in toolsets.items() if isinstance(toolsets, dict) else ():
            if isinstance(table, dict):
                self._add_toolset(name, table)

    def _add_toolset(self, name: str, table: dict[str, Any]) -> None:
        texts = {
            key: document.with_defaults(each, required="/")
            for key, each in table.items()
            if isinstance(each, str)
        }
        for key in (key for key in ("target", "document", "path") if os.path.isabs(str(table.get(key)))):
            raise DefinitionError(f"toolsets.{name}.{key} is a path of this machine. Make it relative.")
        folder = self.root / texts.get("cwd", "")
        paths = [self.root / texts[key] for key in _PATH_KEYS if _is_relative(texts.get(key, ""))]
        words = [word for _, word in _strings(table.get("command"), ()) if _is_relative(word)]
        paths += [folder / word for word in words if os.path.isfile(folder / word)]
        for path in paths:
            self._add(path, path.parent)
        if table.get("kind") == "python" and _is_relative(
            source := sources.split(texts.get("target", ""))[0]
        ):
            if sources.is_file(source):
                self._add(self.root / source, (self.root / source).parent)
            elif found := imports.own_files(source, self.root):
                for path in found:
                    self._add(path, self.root)
            else:
                self.imported.setdefault(source.partition(".")[0], self.target)
        elif table.get("kind") == "sql":
            self.extras |= {"postgres", "mysql"} if str(table.get("url")).startswith("${") else set()
            file = re.match(r"(?:jdbc:)?(?:sqlite[+\w]*:///|file:(?://)?)(.+)", texts.get("url", ""))
            if file and _is_relative(file[1]):
                tools = table.get("tools")
                if isinstance(tools, dict) and any(
                    isinstance(t, dict) and t.get("write") for t in tools.values()
                ):
                    raise DefinitionError(
                        f"toolsets.{name} writes to {file[1]}. {_LOST} Take its url from a variable, or start "
                        "the path with ~."
                    )
                self._add(self.root / file[1], self.root)
        elif table.get("kind") == "mcp" and "url" in table:
            self.extras.add("oauth")

    def _refuse_secret(self, problem: str) -> None:
        if not self._allows_secrets:
            raise DefinitionError(
                f"{problem}, and whoever gets the package could read it. Have each user give theirs with "
                "${NAME}, or pass --allow-secrets."
            )


def refuse_packed_state(state: str) -> None:
    if state and _is_relative(path := sqlite_path(state) or "") and path != ":memory:":
        raise DefinitionError(
            f"state is the relative path {path}. {_LOST} Remove it, and each user gets a state that lasts."
        )


def _is_relative(text: str) -> bool:
    return bool(text) and "://" not in text and not re.match(r"[/\\~]|[A-Za-z]:[/\\]", text)


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in path.parts)


def _is_in_skill(path: Path, root: Path) -> bool:
    """A skill's scripts run in the host, so their imports are no needs of the server."""
    return any((root / folder / "SKILL.md").is_file() for folder in path.relative_to(root).parents[:-1])


def _strings(value: Any, key: Key) -> Iterator[tuple[Key, str]]:
    """An item of a list goes by the list's key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from _strings(member, (*key, name))
    elif isinstance(value, list):
        for member in value:
            yield from _strings(member, key)


def _secrets(table: dict[str, Any], key: Key) -> Iterator[Key]:
    """The keys whose values `tiebeam import` would have moved into variables."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _secrets(value, (*key, name))
        elif not _NO_SECRET.search(name):
            references = References(Path(), expands=False, bare=False)
            texts = [document.with_defaults(text) for _, text in _strings(value, ())]
            if name == "command":
                references.arguments(texts, "")
            else:
                for text in texts:
                    references.value(name, text, "")
            if references.variables:
                yield (*key, name)


def _read(path: Path) -> bytes:
    data = path.read_bytes()
    if not data.startswith(b"SQLite format 3\0"):
        return data
    # The file alone may lack the latest writes, and still hold deleted rows.
    try:
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(connect_read_only(str(path))) as db:
            db.execute("VACUUM INTO ?", (copy := os.path.join(folder, "copy"),))
            return Path(copy).read_bytes()
    except sqlite3.Error as error:
        raise DefinitionError(f"Cannot copy the database {path}: {error}.") from None
