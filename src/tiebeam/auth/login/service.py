"""The vault, the pages and the identity provider of one worker."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response

from tiebeam.auth.login.browser import Arrival, Browser
from tiebeam.auth.login.people import People
from tiebeam.auth.login.site import CALLBACK, Site
from tiebeam.auth.login.vault import Vault
from tiebeam.extension import Route, Worker

_running: dict[Worker, Login] = {}


class Login:
    def __init__(self, worker: Worker) -> None:
        self.site = site = Site(worker.settings)
        self.log = worker.log
        self.provider = site.provider
        self.vault = Vault(worker.cluster, worker.settings.secret_key)
        self.browser = Browser(self.vault, self.log, site.base, worker.catalog.registry.info["name"])
        self.people = People(self.vault, site.provider, self.log) if site.provider else None
        self.arrivals: dict[str, Callable[[Request, Arrival], Awaitable[Response]]] = {}
        """The handler for a browser that returns from the identity provider, by the purpose of its trip."""
        if self.provider:
            self.provider.issuer.open(self.log)
        self._starting = asyncio.create_task(self.vault.start())
        self._users = 0

    @classmethod
    @contextlib.asynccontextmanager
    async def of(cls, worker: Worker) -> AsyncIterator[Login]:
        """The worker's one `Login`. The sign-in and accounts extensions share it, and the last to stop closes it."""
        login = _running[worker] = _running.get(worker) or cls(worker)
        login._users += 1
        try:
            await login._starting
            yield login
        finally:
            login._users -= 1
            if not login._users:
                del _running[worker]
                await login.vault.stop()
                if login.provider:
                    await login.provider.issuer.close()

    def routes(self) -> list[Route]:
        if not self.provider:
            return []
        return [Route(CALLBACK, self.browser.callback(self.provider.client, self._arrive), public=True)]

    async def _arrive(self, request: Request, arrival: Arrival) -> Response:
        return await self.arrivals[arrival.trip.purpose](request, arrival)
