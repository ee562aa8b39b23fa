"""Linking an account in the browser.

Whoever opens a link must prove that they are the caller it was made for. Otherwise one user could send theirs to
another, and so get the other's account.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from tiebeam.auth.accounts.sources import Linked
from tiebeam.auth.callers import Callers, label_of
from tiebeam.auth.function import AuthFunction
from tiebeam.auth.login import pages
from tiebeam.auth.login.browser import Arrival, payload_of
from tiebeam.auth.login.pages import Problem, codes, markup
from tiebeam.auth.login.providers import OpenId
from tiebeam.auth.login.service import Login
from tiebeam.caller import Caller
from tiebeam.errors import ToolError
from tiebeam.protocol.wire import RpcError
from tiebeam.settings import Settings

PATH = "/oauth/link"
PURPOSE = "link"
LINK_LIFETIME = 1800
_ASK_AGAIN = "Ask your app to try again, and it will give you a new link."


class Ticket(Struct, array_like=True):
    account: str
    caller: str
    label: str | None


class Linking:
    def __init__(self, login: Login, accounts: Mapping[str, Linked], settings: Settings) -> None:
        self._login = login
        self._browser = login.browser
        self._accounts = accounts
        self._settings = settings
        self._callers = Callers(login.vault.store)

    async def _provider_of(self, caller_id: str) -> OpenId | None:
        """The provider, if the caller is one of its users."""
        if provider := self._login.provider:
            await provider.issuer.metadata()  # It gives the issuer's exact spelling, which is part of the id.
        return provider if provider and caller_id.startswith(provider.id_prefix) else None

    async def link_for(self, account: str, caller: Caller) -> str:
        is_authors = self._settings.auth and not caller.id.startswith("token:") and caller.id != "shared"
        if not is_authors and not await self._provider_of(caller.id):
            raise ToolError(
                f"This caller cannot link a {account} account, since a browser could not prove to be theirs.",
                code="SIGN_IN_REQUIRED",
                hint="Only people who sign in can. With oauth_issuer, the server also needs oauth_client_id.",
            )
        ticket = Ticket(account, caller.id, label_of(caller))
        return f"{self._browser.base}{PATH}?ticket={await self._login.vault.pack(PURPOSE, ticket, LINK_LIFETIME)}"

    async def open(self, request: Request) -> Response:
        if request.method == "POST":
            return await self._decide(request)
        ticket = await self._login.vault.unpack(
            PURPOSE, self._browser.query(request).get("ticket", ""), Ticket
        )
        if not ticket or ticket.account not in self._accounts:
            raise Problem("This link has expired", _ASK_AGAIN)
        account = self._accounts[ticket.account].account
        table = pages.facts(
            ("Service", ticket.account, urlsplit(account.issuer or account.authorize_url or "").hostname),
            ("For", ticket.label or ticket.caller, "Nobody else can use this link."),
            ("Access", codes(account.scopes) or "What the service gives by default", ""),
        )
        title = f"Let {self._browser.name} use your {ticket.account} account?"
        return await self._browser.ask(request, PATH, title, table, ticket)

    async def _decide(self, request: Request) -> Response:
        ticket, is_allowed = await self._browser.answer(request, PATH, Ticket)
        if not is_allowed:
            return self._not_linked(ticket)
        if provider := await self._provider_of(ticket.caller):
            scopes, _ = await provider.request()
            own = [scope for scope in scopes if scope != "offline_access"]
            return await self._browser.send(provider.client, own, PURPOSE, ticket)
        visitor = None
        if self._settings.auth:
            with contextlib.suppress(RpcError):
                visitor = await AuthFunction(self._settings).identify(request.scope)
        if visitor is None:
            raise Problem(
                "You are not signed in", "Sign in to this site in this browser, and open the link again.", 403
            )
        return await self._go_on(ticket, visitor.id)

    async def identified(self, request: Request, arrival: Arrival) -> Response:
        """Back from the identity provider."""
        ticket, provider = payload_of(arrival, Ticket), self._login.provider
        if not arrival.tokens or not provider:
            return self._not_linked(ticket)
        identity = await provider.identify(arrival.tokens, arrival.id_token, arrival.trip.nonce)
        return await self._go_on(ticket, identity.id)

    async def _go_on(self, ticket: Ticket, visitor: str) -> Response:
        if visitor != ticket.caller:
            message = "You are signed in as another user than the one it was made for. Nothing was linked."
            raise Problem("This link is someone else's", message, 403)
        linked = self._accounts[ticket.account]
        is_offline = {"openid", "offline_access"} <= set(linked.account.scopes)
        # OpenID Connect grants offline access only with this prompt, and Entra needs none.
        needs_prompt = (
            is_offline
            and "prompt" not in linked.account.parameters
            and "/v2.0" not in linked.client.issuer.url
        )
        more = {"prompt": "consent"} if needs_prompt else {}
        return await self._browser.send(linked.client, linked.account.scopes, PURPOSE, ticket, **more)

    async def authorized(self, request: Request, arrival: Arrival) -> Response:
        """Back from the service."""
        ticket = payload_of(arrival, Ticket)
        if not arrival.tokens or ticket.caller in await self._callers.revoked():
            return self._not_linked(ticket)
        await self._accounts[ticket.account].keep(ticket.caller, arrival.tokens)
        self._login.log.event("info", "Linked an account.", account=ticket.account, caller=ticket.caller)
        body = markup("<p>You can close this page and go back to your app.</p>")
        return self._browser.page(f"Your {ticket.account} account is linked", body)

    def _not_linked(self, ticket: Ticket) -> Response:
        body = markup("<p>You can close this page.</p>")
        return self._browser.page(f"Your {ticket.account} account was not linked", body)
