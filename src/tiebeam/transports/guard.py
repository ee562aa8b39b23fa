"""Who may reach the server at all: the checks against DNS rebinding, and against an unguarded public address."""

from __future__ import annotations

import functools
from urllib.parse import urlsplit

from tiebeam.addresses import as_address, is_loopback
from tiebeam.errors import DefinitionError, quoted
from tiebeam.protocol import wire
from tiebeam.protocol.headers import Headers
from tiebeam.protocol.wire import RpcError
from tiebeam.settings import Settings


def _host_name(text: str) -> str:
    """The name in a URL or a Host header, or nothing if it is malformed."""
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        return "" if "@" in url.netloc else url.hostname or ""
    except ValueError:
        return ""


class Guard:
    def __init__(self, settings: Settings) -> None:
        public = urlsplit(settings.public_url or "")
        if settings.public_url and (
            public.scheme not in ("http", "https") or not _host_name(settings.public_url)
        ):
            raise DefinitionError("public_url must be a whole URL, such as https://tools.example.com/mcp.")
        self._hosts = {_host_name(host) for host in (settings.public_url or "", *settings.allowed_hosts)}
        self._hosts.discard("")
        self._hosts |= {settings.host.lower()} - {"0.0.0.0", "::"}
        self._no_auth = settings.no_auth
        self._has_public_url = bool(settings.public_url)
        names = (name or "this machine" for name in (settings.host, *sorted(self._hosts)))
        self.exposed = None if settings.no_auth else next((n for n in names if not is_loopback(n)), None)
        """An address at which others can reach the server, and which therefore calls for auth."""
        self.cors_origins = [origin.rstrip("/").lower() for origin in settings.allowed_origins]
        if any(
            not _host_name(origin) or "://" not in origin or "*" in origin for origin in self.cors_origins
        ):
            raise DefinitionError(
                "Each of allowed_origins must be one origin, such as https://app.example.com."
            )
        self._origins = {*self.cors_origins, f"{public.scheme}://{public.netloc}".lower()}
        self._check_cached = functools.lru_cache(256)(self._check)

    def check(self, headers: Headers, has_auth: bool) -> None:
        self._check_cached(has_auth, headers.get(b"host"), headers.get(b"origin"))

    def _check(self, has_auth: bool, *pair: bytes | None) -> None:
        host, origin = (None if value is None else value.decode("latin-1").strip().lower() for value in pair)
        name = _host_name(host or "")
        # DNS rebinding needs a host name, so a bare IP address is no such attack.
        if not (
            is_loopback(name) or name in self._hosts or ((has_auth or self._no_auth) and as_address(name))
        ):
            setting = (
                "add it to --allowed-hosts (allowed_hosts)"
                if self._has_public_url
                else "set --public-url (public_url) to that URL"
            )
            advice = f"If clients reach the server there, {setting}."
            raise _forbidden(421, f"The host {quoted(host)} is not this server's. {advice}")
        if origin is not None and origin not in self._origins and not is_loopback(_host_name(origin)):
            raise _forbidden(403, f"The origin {quoted(origin)} may not call. Add it to --allowed-origins.")


def _forbidden(status: int, message: str) -> RpcError:
    return RpcError(wire.INVALID_REQUEST, "FORBIDDEN", message, status=status)
