"""`ctx.credential`: finding the caller's token, and asking them to link an account if they have none."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from time import monotonic

from cachetools import FIFOCache

from tiebeam.auth import Exchanger
from tiebeam.auth.accounts import linking
from tiebeam.auth.accounts.sources import Exchanged, FromSignIn, Linked, Source
from tiebeam.auth.login import providers
from tiebeam.auth.login.service import Login
from tiebeam.auth.tables import Account
from tiebeam.caller import Caller
from tiebeam.errors import DefinitionError, ToolError, did_you_mean
from tiebeam.extension import Context, Credentials, Extension, Invocation, Route, Worker
from tiebeam.settings import Settings
from tiebeam.state import StateUnavailable

WAIT_FOR_LINK = 45
"""Seconds that a call waits once its user has agreed to open the link. Many clients give up at 60."""
REUSE_FOR = 2
"""Seconds for which a worker gives out a token again without reading the state."""
_MAX_RECENT = 10_000
_POLL = 0.25


def _needs_a_person(account: str) -> ToolError:
    message = f"This acts as its user at {account}, so it needs a caller who has signed in over HTTP."
    return ToolError(message, code="SIGN_IN_REQUIRED")


class _WithoutHttp(Credentials):
    async def token(self, invocation: Invocation, account: str, rejected: str | None) -> str:
        raise _needs_a_person(account)


class AccountTokens(Credentials, Exchanger):
    def __init__(self, settings: Settings, login: Login) -> None:
        self._login = login
        self._recent: FIFOCache[tuple[str, str], tuple[str, float]] = FIFOCache(_MAX_RECENT)
        self._sources = {
            name: self._source(name, each, settings) for name, each in login.site.accounts.items()
        }
        self.linked = {name: source for name, source in self._sources.items() if isinstance(source, Linked)}
        self._linking = linking.Linking(login, self.linked, settings)
        login.arrivals[linking.PURPOSE] = self._linking.identified

    def _source(self, name: str, account: Account, settings: Settings) -> Source:
        login = self._login
        if account.source == "link":
            linked = Linked(name, account, login.vault, login.site.base + _callback(name))
            linked.client.issuer.open(login.log)
            return linked
        assert login.provider
        assert login.people
        if account.source == "sign_in":
            return FromSignIn(name, account.scopes, login.people)
        # The gate sets access_token_of after this has been built.
        subject = (
            FromSignIn(name, [], login.people) if settings.sign_in else lambda who: self.access_token_of(who)
        )
        is_entra = isinstance(login.provider, providers.Entra)
        return Exchanged(name, account, login.provider.client, login.vault, subject, is_entra=is_entra)

    def routes(self) -> Iterable[Route]:
        if self.linked:
            browser = self._login.browser
            yield from self._login.routes()
            yield Route(linking.PATH, browser.with_pages(self._linking.open), ["GET", "POST"], public=True)
            for name, source in self.linked.items():
                # Each has a redirect URI of its own, so that one service's code never goes to another.
                yield Route(
                    _callback(name), browser.callback(source.client, self._linking.authorized), public=True
                )

    async def token(self, invocation: Invocation, account: str, rejected: str | None) -> str:
        if account not in self._sources:
            raise DefinitionError(f"There is no account {account!r}.{did_you_mean(account, self._sources)}")
        if (caller := invocation.call.request.caller).is_anonymous:
            raise _needs_a_person(account)
        token, until = self._recent.get((caller.id, account), (None, 0))
        if token and token != rejected and monotonic() < until:
            return token
        self._recent.pop((caller.id, account), None)
        try:
            token = await self._held(caller, account, rejected) or await self._have_linked(
                invocation, account
            )
        except ToolError as error:
            if error.retryable and not invocation.call.is_repeatable:  # The tool may have written already.
                raise ToolError(
                    error.message, code=error.code, hint=error.hint, details=error.details
                ) from None
            raise
        self._recent[caller.id, account] = (token, monotonic() + REUSE_FOR)
        self._login.log.keep_out(caller, token)
        return token

    async def _held(self, caller: Caller, account: str, rejected: str | None) -> str | None:
        try:
            return await self._sources[account].token(caller, rejected)
        except ToolError as error:
            if account not in self.linked or isinstance(error, StateUnavailable):
                raise
            # A non-standard refusal of a refresh looks like an endless outage, so offer a new link too.
            link = await self._linking.link_for(account, caller)
            raise ToolError(
                error.message,
                code=error.code,
                retryable=error.retryable,
                retry_after=error.retry_after,
                hint=f"If this goes on, ask the user to link the account again: {link}",
                details={"account": account, "url": link},
            ) from None

    async def _have_linked(self, invocation: Invocation, account: str) -> str:
        call, caller = invocation.call, invocation.call.request.caller
        link = await self._linking.link_for(account, caller)
        if invocation.worker.asking.of(call).can_ask("elicitation/create", "url"):
            question = f"Link your {account} account, so that {self._login.browser.name} can use it for you."
            answer = await Context(invocation).elicit(question, url=link, key=f"link-{account}")
            # Stop waiting before the deadline, past which a write's outcome would count as unknown.
            give_up = min(monotonic() + WAIT_FOR_LINK, call.deadline - 2) if answer.action == "accept" else 0
            while not (token := await self._sources[account].token(caller, None)) and monotonic() < give_up:
                await asyncio.sleep(_POLL)
            if token:
                return token
        how = (
            " with a new idempotencyKey" if call.protected else ""
        )  # The same key would replay this failure.
        raise ToolError(
            f"The user has not linked their {account} account.",
            code="ACCOUNT_NOT_LINKED",
            hint=f"Ask the user to open this link, and call again{how} once they have: {link}",
            details={"account": account, "url": link},
        )


def _callback(account: str) -> str:
    return f"/oauth/accounts/{account}/callback"


class Accounts(Extension):
    @contextlib.asynccontextmanager
    async def lifespan(self, worker: Worker) -> AsyncIterator[Credentials]:
        if not (worker.cluster.shared and worker.settings.accounts):
            yield _WithoutHttp()
            return
        async with Login.of(worker) as login:
            tokens = AccountTokens(worker.settings, login)
            try:
                yield tokens
            finally:
                await login.vault.stop()
                for source in tokens.linked.values():
                    await source.client.issuer.close()

    def routes(self, worker: Worker) -> Iterable[Route]:
        tokens = worker.lifespans[self]
        return tokens.routes() if isinstance(tokens, AccountTokens) else ()


EXTENSION = Accounts()
