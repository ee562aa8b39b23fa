"""What a client itself asks of the authorization server: metadata, registration, tokens and revocation."""

from __future__ import annotations

import hmac
import time
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tiebeam.auth.login.browser import Endpoint, parameters, read_body
from tiebeam.auth.oauth import ALGORITHMS
from tiebeam.auth.sign_in import consent
from tiebeam.auth.sign_in.authority import Authority
from tiebeam.auth.sign_in.clients import AUTH_METHODS, ClientCredentials, OAuthError, is_document
from tiebeam.auth.sign_in.grants import ACCESS_LIFETIME, FoundToken, invalid_grant
from tiebeam.auth.tokens import hash_of
from tiebeam.errors import ToolError
from tiebeam.protocol.wire import Json

_GRANT_TYPES = {"authorization_code": ("code", "code"), "refresh_token": ("refresh_token", "rt")}
"""For each grant type, the parameter that holds its token, and that token's kind."""
_NO_STORE = {"cache-control": "no-store", "pragma": "no-cache"}
_ADVICE = {401: {"www-authenticate": 'Basic realm="oauth"'}, 503: {"retry-after": "5"}}


class Endpoints:
    def __init__(self, authority: Authority) -> None:
        self._authority = authority
        self._base = authority.browser.base

    def as_json(self, answer: Callable[[Request], Awaitable[Json]], status: int = 200) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            try:
                return JSONResponse(await answer(request), status, _NO_STORE)
            except OAuthError as refusal:
                error = refusal
            except ToolError as failure:  # Never invalid_grant, on which a client drops its tokens.
                error = OAuthError("temporarily_unavailable", failure.message, 503)
            facts = {"status": error.status, "error": error.code, "cause": error.description}
            self._authority.log.event("warning", "Refused an OAuth request.", **facts)
            body = {"error": error.code, "error_description": error.description}
            return JSONResponse(body, error.status, _NO_STORE | _ADVICE.get(error.status, {}))

        return endpoint

    async def metadata(self, request: Request) -> Json:
        return {
            "issuer": self._base,
            "authorization_endpoint": self._base + consent.PATH,
            "token_endpoint": f"{self._base}/oauth/token",
            "registration_endpoint": f"{self._base}/oauth/register",
            "revocation_endpoint": f"{self._base}/oauth/revoke",
            "scopes_supported": sorted(self._authority.roles.scopes),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": list(_GRANT_TYPES),
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
            "token_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
            "revocation_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
            "authorization_response_iss_parameter_supported": True,
            "client_id_metadata_document_supported": self._authority.documents is not None,
        }

    async def openid_metadata(self, request: Request) -> Json:
        """Of the metadata URLs that clients try, only this one lies under the server's prefix.
        Clients refuse it without these three fields, though no ID token is ever issued."""
        return await self.metadata(request) | {
            "jwks_uri": f"{self._base}/oauth/keys",
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        }

    async def keys(self, request: Request) -> Json:
        return {"keys": []}

    async def register(self, request: Request) -> Json:
        try:
            body = await read_body(request)
        except ValueError as error:
            raise OAuthError("invalid_client_metadata", str(error)) from None
        return await self._authority.registrations.register(body)

    async def token(self, request: Request) -> Json:
        authority, (form, client) = self._authority, await self._form(request)
        if form.get("grant_type") not in _GRANT_TYPES:
            raise OAuthError("unsupported_grant_type", f"The grant_type must be {' or '.join(_GRANT_TYPES)}.")
        name, kind = _GRANT_TYPES[form["grant_type"]]
        if name not in form:
            raise OAuthError("invalid_request", f"The parameter {name} is missing.")
        authority.check_resource(form.get("resource"))
        found = await self._own(form[name], client)
        if not found or found.kind != kind:
            raise invalid_grant(f"The {name} is unknown, has expired or is another client's.")
        if not (caller := await authority.holder(found.grant)):
            await authority.grants.end(found)
            raise invalid_grant("The sign-in has ended.")
        if refusal := await authority.refusal(caller):
            raise invalid_grant(refusal)
        if kind == "code":
            issued = await authority.grants.redeem(
                found, form.get("code_verifier", ""), form.get("redirect_uri")
            )
        else:
            issued = await authority.grants.refresh(
                found, authority.narrowed(found.grant.scopes, form.get("scope"))
            )
        return {
            "access_token": issued.access_token,
            "token_type": "Bearer",
            "expires_in": round(issued.access.issued + ACCESS_LIFETIME - time.time()),
            "refresh_token": issued.refresh_token,
            "scope": " ".join(scope for scope in issued.access.scopes if caller.may(frozenset([scope]))),
        }

    async def revoke(self, request: Request) -> Json:
        """RFC 7009. Nothing goes to the provider, where it would sign the person out of their other clients."""
        form, client = await self._form(request)
        if "token" not in form:
            raise OAuthError("invalid_request", "The parameter token is missing.")
        if found := await self._own(form["token"], client):
            await self._authority.grants.end(found)
        return {}

    async def _form(self, request: Request) -> tuple[dict[str, str], ClientCredentials]:
        try:
            content_type = request.headers.get("content-type", "").lower()
            if not content_type.startswith("application/x-www-form-urlencoded"):
                raise ValueError("Send a form, as application/x-www-form-urlencoded.")
            form = parameters(await read_body(request))
        except ValueError as error:
            raise OAuthError("invalid_request", str(error)) from None
        return form, await self._authority.registrations.authenticate(
            form, request.headers.get("authorization", "")
        )

    async def _own(self, token: str, client: ClientCredentials) -> FoundToken | None:
        found = await self._authority.grants.find(token)
        if not found or not hmac.compare_digest(found.grant.client, hash_of(client.id)):
            return None
        if self._authority.documents and is_document(client.id):
            self._authority.documents.note_in_use(client.id)
        if found.grant.must_sign:
            await self._authority.assertions.check(client, found)
        return found
