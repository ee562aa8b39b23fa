"""The author's own `auth` function as a source of callers."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.authentication import AuthenticationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Scope

from tiebeam.auth import forbidden
from tiebeam.caller import Caller, checked_scopes
from tiebeam.errors import DefinitionError, ToolError, quoted
from tiebeam.settings import Settings

TIMEOUT = 10
MAX_THREADS = 40
_threads = ThreadPoolExecutor(MAX_THREADS, "tiebeam-auth")


class AuthFunction:
    def __init__(self, settings: Settings) -> None:
        self.function = function = settings.auth
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            raise DefinitionError("auth must be a function of one argument, the request.") from None
        except ValueError:
            pass  # A function that is written in C may have no signature to check.
        taken = ["anonymous", "token:.*", *(["shared"] if settings.token else [])]
        if (
            settings.sign_in
            or settings.oauth_issuer
            or settings.entra_tenant
            or settings.github_users
            or settings.github_orgs
        ):
            taken.append("(oauth|oauth-client|entra|github):.*")
        self._is_taken = re.compile("|".join(taken), re.DOTALL).fullmatch
        """Whether another source of callers gives out this id."""
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    async def identify(self, scope: Scope) -> Caller | None:
        request = Request(scope, _no_body)
        try:
            async with asyncio.timeout(TIMEOUT):
                found = await (self.function if self._is_async else self._in_thread)(request)
                found = await found if inspect.isawaitable(found) else found
        except AuthenticationError:
            return None
        except HTTPException as error:  # What a host app's own helpers raise.
            if error.status_code == 403:
                raise forbidden(str(error.detail)) from None
            if error.status_code != 401:
                raise
            return None
        except ToolError as error:
            raise error if error.retryable else forbidden(error.message) from None
        return None if found is None else self._checked(found)

    def _in_thread(self, request: Request) -> asyncio.Future[Any]:
        """A plain function may block, as on a database, so it must not run on the loop."""
        run = contextvars.copy_context().run
        return asyncio.get_running_loop().run_in_executor(_threads, run, self.function, request)

    def _checked(self, found: object) -> Caller:
        if not isinstance(found, Caller):
            raise TypeError(f"The auth function must return a Caller or None, not {type(found).__name__}.")
        id: object = found.id
        if isinstance(id, bool) or not isinstance(id, str | int | uuid.UUID) or id == "":
            raise TypeError(f"The auth function returned a Caller whose id is {quoted(id)}.")
        if self._is_taken(str(id)):
            # Where users choose their own names, one could otherwise take over that caller's tasks and keys.
            raise forbidden(
                f"The caller id {quoted(id)} is reserved. Give the ids from auth a prefix, such as user:."
            )
        return Caller(str(id), checked_scopes(found.scopes or ()), found.claims)


async def _no_body() -> Message:
    raise RuntimeError("The auth function gets the request without its body.")
