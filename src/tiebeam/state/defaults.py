"""Finding a server's state when no setting names one.

Each default state carries a label that says whose it is. A server takes the one with its own label, or the one
that it left behind when it was moved, upgraded or renamed. Starting afresh beside a state that may be its own would
turn auth off and forget keys, so where it cannot tell, it refuses.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import re
import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

import msgspec
import platformdirs

from tiebeam.errors import DefinitionError
from tiebeam.state.deployment import DEPLOYMENT_KEY, Deployment, Label
from tiebeam.state.sqlite_file import connect_read_only
from tiebeam.state.store import LAST_CHARACTER, digest

ENTRY_VARIABLE = "TIEBEAM_ENTRY"
"""`tiebeam install` sets it, so that each entry of a client has states of its own."""
_PRECIOUS = ("token", "key:", "secret-keys")
"""Key prefixes of records that must not be left behind: tokens, idempotency keys and encryption keys."""
_PACKAGE, _URL = "package:", "url:"


class _State(NamedTuple):
    path: Path
    label: Label | None
    """None if release 0.1.0 wrote it, or if it cannot be read."""
    is_precious: bool
    """It holds tokens or keys, or cannot be read and so may hold some."""


def find(name: str, origin: str) -> tuple[Path, Label]:
    """`origin` is the server's file with symlinks unresolved, or the URL that it relays, or empty."""
    folder = platformdirs.user_state_path("tiebeam", appauthor=False)
    if entry := os.environ.get(ENTRY_VARIABLE, "").strip():
        folder = folder / "entries" / f"{_slug(entry)}-{digest(entry)[:8]}"
    here, text = _describe(name, origin)
    found = _read(folder / _file_name(name, here.file))
    if not (found.label and _is_same(found.label, here) and _is_at(found.label, here)):
        states = [_read(path) for path in sorted(folder.glob("*.db"))]
        search = _Search(here, text, states, _fresh_path(folder, here))
        found = search.own() or search.left_behind() or _State(search.fresh, None, False)
    here.first_name = found.label.first_name if found.label else name
    return found.path, here


class _Search:
    def __init__(self, here: Label, text: str, states: list[_State], fresh: Path) -> None:
        self._here, self._text, self._states, self.fresh = here, text, states, fresh
        self._namesakes = [(state, state.label) for state in states if self._is_namesake(state)]

    def _is_namesake(self, state: _State) -> bool:
        if state.label:
            return state.label.name == self._here.name
        return bool(re.fullmatch(rf"{_slug(self._here.name)}-[0-9a-f]{{12}}\.db", state.path.name))

    def own(self) -> _State | None:
        here = self._here
        unlabelled = [state for state, label in self._namesakes if not label and state.path == self.fresh]
        by_file = [state for state, label in self._namesakes if label and label.file == here.file]
        by_place = [state for state, label in self._namesakes if label and _is_at(label, here)]
        if here.places[0].startswith(_PACKAGE):
            # Two environments may hold one package, each with a state of its own.
            replaced = [state for state in by_place if state.label and _is_gone(state.label)]
            return self._only(by_file + unlabelled or replaced or by_place)
        return self._only((by_place or by_file) + unlabelled)

    def left_behind(self) -> _State | None:
        here = self._here
        left = [state for state, label in self._namesakes if label and _is_gone(label)]
        related = [state for state, _ in self._namesakes]
        for state in self._states:
            if (label := state.label) and label.name != here.name and self._is_same_source(label):
                related.append(state)
                if label.is_named_in_file and here.is_named_in_file and not self._is_still_named(label):
                    left.append(state)
        unchanged = [state for state in left if state.label and state.label.content == here.content]
        if likely := [state for state in unchanged or left if state.is_precious]:
            return self._only(likely)
        if len(unchanged) != 1 and (doubtful := [state for state in related if state.is_precious]):
            raise self._cannot_tell(doubtful)
        return candidates[0] if len(candidates := unchanged or left) == 1 else None

    def _is_same_source(self, label: Label) -> bool:
        here = self._here
        is_moved = label.content == here.content and _is_gone(label)
        return bool(here.content) and (label.file == here.file or _is_at(label, here) or is_moved)

    def _is_still_named(self, label: Label) -> bool:
        """One file may define several servers."""
        return _is_quoted(label.name, self._text)

    def _only(self, states: list[_State]) -> _State | None:
        precious = [state for state in states if state.is_precious]
        if len(precious) > 1:
            raise self._cannot_tell(precious)
        return next(iter(precious or states), None)

    def _cannot_tell(self, states: list[_State]) -> DefinitionError:
        def described(state: _State) -> str:
            label = state.label
            return f"{state.path} (of {label.name!r} at {label.places[0]})" if label else str(state.path)

        return DefinitionError(
            f"Cannot tell which state belongs to {self._here.name!r}. There are tokens or idempotency keys in "
            f"{' and in '.join(map(described, states))}. If this server is the same deployment, pass that file "
            "as --state (or TIEBEAM_STATE). If it is another, give --state a new file."
        )


def _describe(name: str, origin: str) -> tuple[Label, str]:
    """The label of the server that is starting, and the text of its file."""
    if not origin or "://" in origin:
        place = origin and _URL + digest(origin)  # A URL may hold a credential.
        return Label(name, place, [place]), ""
    file, source = os.path.realpath(origin), b""
    with contextlib.suppress(OSError):
        source = Path(file).read_bytes()
    text, content = source.decode(errors="replace"), hashlib.sha256(source).hexdigest()[:32] if source else ""
    in_package = re.search(r"(?:site|dist)-packages[/\\](.+)", origin)
    place = _PACKAGE + in_package[1] if in_package else _as_typed(origin)
    if in_package and not re.search(r"[/\\]", in_package[1]):  # Many packages install a lone server.py.
        place += f":{_installer_of(Path(origin)) or name}"
    is_named = _is_quoted(name, text) or (file.endswith(".toml") and name == Path(file).stem)
    return Label(name, file, [place], content, is_named), text


def _installer_of(module: Path) -> str | None:
    """The name of the distribution that installed a top-level module."""
    with contextlib.suppress(OSError):
        for record in module.parent.glob("*.dist-info/RECORD"):
            if f"\n{module.name},".encode() in b"\n" + record.read_bytes():
                return record.parent.name.partition("-")[0]
    return None


def _as_typed(path: str) -> str:
    """The system resolves symlinks in the current folder, but a shell keeps them in PWD."""
    path, typed = os.path.abspath(path), os.environ.get("PWD", "")
    with contextlib.suppress(OSError, ValueError):
        if os.path.isabs(typed) and os.path.samefile(typed, "."):
            return str(typed / Path(path).relative_to(os.getcwd()))
    return path


def _is_quoted(name: str, text: str) -> bool:
    return f'"{name}"' in text or f"'{name}'" in text


def _is_at(label: Label, here: Label) -> bool:
    return here.places[0] in label.places


def _is_gone(label: Label) -> bool:
    return os.path.isabs(label.file) and not any(map(os.path.exists, [label.file, *label.places]))


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:40]


def _file_name(name: str, file: str, *more: int) -> str:
    """Without `more`, this is where release 0.1.0 keeps the state of that server."""
    if file.startswith(_URL) and not more:  # 0.1.0 named every relay's state after this module.
        file = os.path.realpath(Path(__file__).parents[1] / "toolsets" / "mcp" / "__init__.py")
    return f"{_slug(name)}-{digest(name, file, *more)[:12]}.db"


def _fresh_path(folder: Path, here: Label) -> Path:
    """The usual file, unless a server that moved away still has it. Racing workers all pick the same one."""
    others = (_file_name(here.name, here.file, number) for number in itertools.count())
    paths = (folder / name for name in itertools.chain([_file_name(here.name, here.file)], others))
    return next(path for path in paths if not (label := _read(path).label) or _is_same(label, here))


def _is_same(label: Label, here: Label) -> bool:
    return (label.name, label.file) == (here.name, here.file)


def _read(path: Path) -> _State:
    if not os.path.lexists(path):
        return _State(path, None, False)
    try:
        if not path.stat().st_size:  # Connecting to an empty file would discard its write-ahead log.
            return _State(path, None, True)
        with contextlib.closing(connect_read_only(str(path))) as db:
            stored = db.execute("SELECT value FROM records WHERE key = ?", (DEPLOYMENT_KEY,)).fetchone()
            sql = "SELECT 1 FROM records WHERE key >= ? AND key < ? AND +expires > ? LIMIT 1"
            bounds = [(prefix, prefix + LAST_CHARACTER, time.time()) for prefix in _PRECIOUS]
            is_precious = any(db.execute(sql, each).fetchone() for each in bounds)
        return _State(path, stored and msgspec.json.decode(stored[0], type=Deployment).label, is_precious)
    except (sqlite3.Error, OSError, ValueError):
        return _State(path, None, True)
