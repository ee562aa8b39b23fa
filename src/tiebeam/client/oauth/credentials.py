"""A program's own tokens, by the client credentials grant. They are kept in memory only."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from tiebeam.client.errors import ConnectionFailed
from tiebeam.client.oauth import issuers
from tiebeam.client.oauth.issuers import Issuer, OAuthClient, Tokens


def checked_client(id: str, secret: str | None, private_key: str | None) -> OAuthClient:
    """A client from the config. A key that cannot sign is refused now, rather than at the first request."""
    client = OAuthClient(id, secret and secret.strip(), private_key=private_key)
    if private_key:
        issuers.assertion(client, audience="trial")
    return client


class ClientCredentials:
    """The secret is sent only to `issuer`, or, if none is given, only to the server's own host."""

    def __init__(
        self, url: str, client: OAuthClient, scopes: Sequence[str] = (), issuer: str | None = None
    ) -> None:
        self._url = url
        self._client = client
        self._scopes = list(scopes)
        self._pinned = issuer
        self._issuer: Issuer | None = None
        self._resource = url
        self._tokens: Tokens | None = None
        self._lock = asyncio.Lock()

    async def token(self) -> str | None:
        if self._tokens and self._tokens.is_due:
            async with self._lock:
                if self._tokens.is_due:
                    with contextlib.suppress(ConnectionFailed):  # The old token has a little time left.
                        await self._fetch()
        return self._tokens.access_token if self._tokens else None

    async def renew(self, refused: str | None, status: int, challenge: Mapping[str, str]) -> bool:
        async with self._lock:
            if self._tokens and self._tokens.access_token != refused:
                return True  # Another request has just done it.
            if status == 403:
                return False
            if self._issuer is None:
                resource, issuer = await issuers.discover(self._url, challenge, self._pinned)
                issuers.check_trusted(self._url, issuer, self._pinned, "issuer")
                self._issuer, self._resource = issuer, resource.resource
                self._scopes = (
                    self._scopes or challenge.get("scope", "").split() or resource.scopes_supported or []
                )
            await self._fetch()
            return True

    async def _fetch(self) -> None:
        assert self._issuer
        self._tokens = await issuers.request_tokens(
            self._issuer,
            self._client,
            grant_type="client_credentials",
            resource=self._resource,
            scope=" ".join(self._scopes) or None,
        )
