"""Which deployment a state belongs to, and who may use it now.

A store applies these rules as it connects, in one transaction, before it does anything else. `Label`, `Member`
and `Deployment` are stored formats: fields may be added with defaults, but never changed.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from typing import Protocol

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tiebeam.state.store import StateRefused, digest

ID_KEY, DEPLOYMENT_KEY = "state-id", "deployment"
_PROCESS_SALT = os.urandom(8).hex()


class StateLost(RuntimeError):
    """The database is no longer the one that this deployment has been using."""

    def __init__(self, how: str = "emptied or replaced") -> None:
        super().__init__(
            f"It was {how} while a server was using it, so tokens and keys may be missing. Put it back, "
            "or stop every server that uses it and then start them again."
        )


class Label(Struct):
    """The server that a default state belongs to."""

    name: str
    file: str
    """The server's file, with symlinks resolved."""
    places: list[str]
    """The paths by which the server has been started, with symlinks as typed."""
    content: str = ""
    """A digest of the file."""
    is_named_in_file: bool = False
    """False if the name comes from a variable, which may differ between deployments of one file."""
    first_name: str = ""
    """Its name before any renaming. Unfinished tasks are filed under it."""


class Member(Struct):
    """A worker that uses the state."""

    name: str
    marks: frozenset[str] = frozenset()
    """Workers with a mark in common are one HTTP server. On stdio there are none."""
    has_default_state: bool = False


class Deployment(Struct):
    label: Label | None = None
    members: dict[str, Member] = {}


class Cell(Protocol):
    """An integer that processes may share, such as a `multiprocessing.Value`."""

    value: int


class _OwnCell(Struct):
    value: int = 0


class Tenant(Struct):
    """The process that opens a store. For a command such as `tiebeam token`, `worker` is empty."""

    name: str = ""
    worker: str = ""
    marks: frozenset[str] = frozenset()
    label: Label | None = None
    state_id: Cell = field(default_factory=_OwnCell)
    """0 until it has opened the state. A supervisor shares one among its workers, present and future."""


class Launch(Struct):
    """What `tiebeam serve` knows about this process, and a host app does not."""

    address: str = ""
    state_id: Cell | None = None

    def marks(self) -> frozenset[str]:
        if self.address:  # A process on the same address is this server, or its successor.
            import socket

            return frozenset({f"{socket.gethostname()} {self.address}"})
        # A host app's workers have one command line and the same variables.
        started_as = ascii([sys.argv, os.getcwd(), sorted(os.environ.items())])
        marks = {f"{_PROCESS_SALT} {os.getpid()}", digest(started_as)}
        if os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn"):
            # Its hooks may give each worker variables of its own, and it can hand over to a new master.
            masters = (os.getppid(), os.environ.get("GUNICORN_PID"))
            marks |= {f"gunicorn {pid}" for pid in masters if pid}
        return frozenset(marks)


launch = Launch()


def identify(stored: bytes | None, tenant: Tenant, known: Collection[int]) -> int:
    """The state's id, or a new one if it has none. `known` has the ids that running workers found there."""
    expected = {*known, tenant.state_id.value} - {0}
    if expected and expected != {int(stored or 0)}:
        raise StateLost
    return int(stored) if stored else int.from_bytes(os.urandom(4)) % (2**31 - 1) + 1


def admit(stored: bytes | None, tenant: Tenant, alive: Collection[str], location: str) -> bytes:
    """The deployment's record with the tenant in it. Raises `StateRefused` if that would join two deployments."""
    deployment = msgspec.json.decode(stored, type=Deployment) if stored else Deployment()
    if tenant.worker:
        newcomer = Member(tenant.name, tenant.marks, tenant.label is not None)
        members = {worker: member for worker, member in deployment.members.items() if worker in alive}
        for member in members.values():
            _check(newcomer, member, location)
        deployment.members = members | {tenant.worker: newcomer}
    if tenant.label:
        deployment.label = _relabelled(deployment.label, tenant.label)
    return msgspec.json.encode(deployment, order="deterministic")


def _check(newcomer: Member, member: Member, location: str) -> None:
    if member.name != newcomer.name:
        raise StateRefused(
            f"A running server named {member.name!r} uses {location}, and would share its tokens, keys and "
            f"results with {newcomer.name!r}. Give each a --state of its own."
        )
    is_another_server = newcomer.marks and member.marks and not newcomer.marks & member.marks
    if is_another_server and (newcomer.has_default_state or member.has_default_state):
        raise StateRefused(
            f"Another running server uses {location}, the default state of {member.name!r}. Give each a --state "
            "(or TIEBEAM_STATE): different ones for separate deployments, or the same one for replicas."
        )


def _relabelled(old: Label | None, new: Label) -> Label:
    """Other spellings of the target are kept for as long as they lead to the same file."""
    spellings = [place for place in old.places if os.path.realpath(place) == new.file] if old else []
    return replace(new, places=sorted({*spellings, *new.places}))
