"""How one gateway is set up. `create_server` says what each field means."""

from collections.abc import Callable

from msgspec import Struct

from tiebeam.client import Transport
from tiebeam.client.http import Credentials
from tiebeam.toolkit import Secrets


class Options(Struct, frozen=True, kw_only=True):
    name: str
    connect: Callable[[Credentials | None, bool], Transport]
    """Takes the source of tokens, and whether those are a caller's own."""
    credentials: Callable[[bool], Credentials | None]
    """Makes the gateway's own credentials, once for each worker. Takes whether that worker serves HTTP."""
    secrets: Secrets
    """The credentials that the other server is given. They are hidden in all that goes to a caller."""
    account: str | None
    protocol_version: str | None
    required: bool
    startup_wait: float
    hang_timeout: float
    per_caller: bool
    max_callers: int
    idle_timeout: float
    serial: bool
    questions: frozenset[str]
    """The capabilities under which the other server may ask callers: elicitation, sampling and roots."""
    instructions: bool | None
