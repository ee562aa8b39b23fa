"""Who is calling over HTTP.

`gate` asks each source of callers in turn: stored `tokens`, the author's `function`, and one provider, which
is `access_tokens`, `github` or `sign_in`. Each source has its own prefix for caller ids, so none can pass for
another's caller.
"""

import abc
import math
import re
from collections.abc import Callable, Collection

from msgspec import Struct

from tiebeam.caller import Caller
from tiebeam.protocol import wire
from tiebeam.protocol.wire import RpcError


class Verdict(Struct):
    """What a source says about a token that it accepts."""

    caller: Caller
    recheck_after: float
    """Seconds for which this may be believed without asking again."""
    expires: float = math.inf


class Provider(abc.ABC):
    """Where clients get their tokens. An extension offers one by yielding it from its lifespan."""

    scopes: frozenset[str] = frozenset()
    """Scopes that clients should ask for, besides the ones that tools declare."""

    @property
    @abc.abstractmethod
    def issuer(self) -> str: ...

    @abc.abstractmethod
    async def verify(self, token: str) -> Verdict: ...

    @abc.abstractmethod
    def scopes_to_request(self, scopes: Collection[str]) -> list[str]:
        """What a client must ask this provider for, to get these scopes."""


class Exchanger:
    """What an extension yields if it needs callers' own access tokens, to exchange them at their issuer."""

    access_token_of: Callable[[Caller], str | None] = staticmethod(lambda caller: None)


def invalid_token(reason: str) -> RpcError:
    """The reason goes to the client and the log, so it never repeats any part of the token."""
    return RpcError(wire.INVALID_REQUEST, "INVALID_TOKEN", reason, status=401)


def unauthenticated(reason: str) -> RpcError:
    return RpcError(wire.INVALID_REQUEST, "UNAUTHENTICATED", reason, status=401)


def forbidden(reason: str) -> RpcError:
    return RpcError(wire.INVALID_REQUEST, "FORBIDDEN", reason, status=403)


def header_text(text: str) -> str:
    """The text with only the characters that OAuth allows in an error's description or a challenge."""
    return re.sub(r"[^ !#-\[\]-~]", "?", text)


def strings(claim: object) -> set[str]:
    """The texts in a claim, which may be one text or a list."""
    return {each for each in (claim if isinstance(claim, list) else [claim]) if isinstance(each, str)}
