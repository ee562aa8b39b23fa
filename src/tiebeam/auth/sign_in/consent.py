"""From a client's request, through the consent page and the provider, to a code."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from tiebeam.auth.callers import label_of
from tiebeam.auth.login import pages
from tiebeam.auth.login.browser import Arrival, payload_of
from tiebeam.auth.login.client import with_query
from tiebeam.auth.login.pages import Html, Problem, codes, markup
from tiebeam.auth.sign_in.authority import Authority
from tiebeam.auth.sign_in.clients import App, OAuthError, is_document, is_local
from tiebeam.auth.sign_in.grants import Code, Grant
from tiebeam.auth.tokens import hash_of
from tiebeam.fields import present
from tiebeam.state import StateUnavailable

PATH = "/oauth/authorize"
PURPOSE = "sign-in"
MAX_STATE = 1500


class AuthorizationRequest(Struct, array_like=True):
    client: str
    client_name: str
    redirect_uri: str
    state: str | None
    challenge: str = ""
    scopes: list[str] | None = None
    """None for all that the roles give, which keeps a long list out of the cookie."""
    must_sign: bool = False


class Consent:
    """Consent is asked at every sign-in. The provider sees only our own client, so it cannot tell apps apart."""

    def __init__(self, authority: Authority) -> None:
        self._authority = authority
        self._browser = authority.browser
        self._provider = authority.provider

    async def authorize(self, request: Request) -> Response:
        if request.method == "POST":
            return await self._decide(request)
        query = self._browser.query(request)
        client_id = query.get("client_id", "")
        try:
            app = await self._authority.find_app(client_id)
        except OAuthError as error:
            raise Problem("This app is not known here", error.description) from None
        if not (redirect_uri := app.redirect_uri(query.get("redirect_uri"))):
            raise Problem(
                "This link is not valid", "Its redirect_uri is not one that the app has registered."
            )
        asked = AuthorizationRequest(
            hash_of(client_id), app.name, redirect_uri, query.get("state"), must_sign=bool(app.keys)
        )
        try:
            self._complete(asked, query)
        except OAuthError as error:
            return self._turn_back(asked, error, "The app's request is not valid", 400)
        body = await self._describe(app, client_id, asked)
        title = f"Allow “{app.name}” to use {self._browser.name} as you?"
        return await self._browser.ask(request, PATH, title, body, asked)

    def _complete(self, asked: AuthorizationRequest, query: dict[str, str]) -> None:
        if len(asked.state or "") > MAX_STATE:
            raise Problem("This link is not valid", f"Its state is over {MAX_STATE} characters.")
        if query.get("response_type") != "code":
            raise OAuthError("unsupported_response_type", "The response_type must be code.")
        asked.challenge = query.get("code_challenge", "")
        if query.get("code_challenge_method") != "S256" or not re.fullmatch(
            r"[A-Za-z0-9_-]{43}", asked.challenge
        ):
            raise OAuthError("invalid_request", "Send a code_challenge, with the code_challenge_method S256.")
        self._authority.check_resource(query.get("resource"))
        offered = self._authority.roles.scopes
        scopes = self._authority.narrowed(offered, query.get("scope"))
        asked.scopes = None if len(scopes) == len(offered) else scopes

    def _scopes(self, asked: AuthorizationRequest) -> list[str]:
        return sorted(self._authority.roles.scopes) if asked.scopes is None else asked.scopes

    def _turn_back(
        self, asked: AuthorizationRequest, error: OAuthError, title: str, status: int = 200
    ) -> Response:
        """Show a link, not a redirect: anyone can register any site as a redirect URI (RFC 9700, 4.11.2)."""
        url = self._answer(asked, error=error.code, error_description=error.description)
        if is_local(url):
            return pages.redirect(url)
        body = markup(
            '<p>{}</p><p><a href="{}">Return to {}</a></p>', error.description, url, urlsplit(url).hostname
        )
        return self._browser.page(title, body, status)

    async def _describe(self, app: App, client_id: str, asked: AuthorizationRequest) -> Html:
        if is_document(client_id):
            origin = f"Described by {urlsplit(client_id).hostname}"
        else:
            origin = "The app chose this name itself, and nobody has checked it."
        provider_scopes, _ = await self._provider.request()
        table = pages.facts(
            ("App", app.name, origin),
            (
                "Returns to",
                markup("<strong>{}</strong>", urlsplit(asked.redirect_uri).hostname),
                asked.redirect_uri,
            ),
            ("Access", *_access(self._scopes(asked))),
            (
                "Sign in with",
                self._provider.title,
                f"It is asked for: {', '.join(provider_scopes) or 'who you are'}",
            ),
        )
        if is_local(asked.redirect_uri):
            note = "Access goes to a program on this computer, and any program can use this app's name."
        else:
            note = f"Access goes to {urlsplit(asked.redirect_uri).hostname}."
        return markup(
            '{}<p class="note">{} Allow it only if you have just started this yourself.</p>', table, note
        )

    async def _decide(self, request: Request) -> Response:
        asked, is_allowed = await self._browser.answer(request, PATH, AuthorizationRequest)
        if not is_allowed:
            return self._not_signed_in(asked, "The user did not allow it.")
        scopes, parameters = await self._provider.request()
        return await self._browser.send(self._provider.client, scopes, PURPOSE, asked, **parameters)

    async def arrive(self, request: Request, arrival: Arrival) -> Response:
        asked, authority = payload_of(arrival, AuthorizationRequest), self._authority
        if not arrival.tokens:
            return self._not_signed_in(asked, "The identity provider did not sign the user in.")
        identity = await self._provider.identify(arrival.tokens, arrival.id_token, arrival.trip.nonce)
        caller = authority.caller(identity)
        facts = present(caller=identity.id, name=label_of(caller), client=asked.client_name)
        if refusal := await authority.refusal(caller):
            authority.log.event("warning", "Refused a sign-in.", cause=refusal, **facts)
            return self._deny(asked, f"{refusal} The account is {label_of(caller) or identity.id}.")
        person = await authority.people.signed_in(identity, arrival.tokens, self._provider.extra_scopes)
        grant = Grant(
            caller=identity.id,
            epoch=person.epoch,
            client=asked.client,
            client_name=asked.client_name,
            resource=authority.resource,
            scopes=self._scopes(asked),
            code=Code(asked.challenge, asked.redirect_uri),
            must_sign=asked.must_sign,
        )
        if not (code := await authority.grants.create(grant, arrival.trip.state)):
            raise Problem("This sign-in has been used", "Go back to your app.", 403)
        with contextlib.suppress(StateUnavailable):
            await authority.callers.note(caller)
        authority.log.event("info", "Signed in.", **facts)
        return pages.redirect(self._answer(asked, code=code))

    def _not_signed_in(self, asked: AuthorizationRequest, description: str) -> Response:
        return self._turn_back(asked, OAuthError("access_denied", description), "The app was given no access")

    def _deny(self, asked: AuthorizationRequest, description: str) -> Response:
        error = OAuthError("access_denied", description)
        return pages.redirect(self._answer(asked, error=error.code, error_description=error.description))

    def _answer(self, asked: AuthorizationRequest, **fields: str) -> str:
        # VS Code on the web misses the code if it is the first parameter.
        return with_query(asked.redirect_uri, present(state=asked.state, iss=self._browser.base) | fields)


def _access(scopes: Collection[str]) -> tuple[object, str]:
    if not scopes:
        return "What everyone who signs in may do", ""
    return codes(list(scopes)), "Only as far as your own roles allow"
