"""A request that failed, as an error with a code."""

import email.utils
import re
import time

from tiebeam import ToolError
from tiebeam.extension import Json
from tiebeam.toolkit import Secrets, conceal, needs_extra, present
from tiebeam.toolsets.errors import brief, lost

from .bodies import as_text, read

with needs_extra("http"):
    import aiohttp

_ERROR_SIZE = 64 * 1024
_CODES = {
    400: "BAD_REQUEST", 401: "UPSTREAM_UNAUTHORIZED", 403: "UPSTREAM_FORBIDDEN", 404: "NOT_FOUND", 409: "CONFLICT",
    410: "NOT_FOUND", 412: "CONFLICT", 422: "BAD_REQUEST", 429: "RATE_LIMITED",
}  # fmt: skip
_HINTS = {
    401: "The API refused this server's own credentials. Tell the user.",
    407: "The proxy wants a user and password in its URL. Tell the user.",
}
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


def broken(error: Exception, repeatable: bool, proxied: bool) -> ToolError:
    """For a request that got no answer. The error's own text is left out: its URL may hold a secret."""
    cause: BaseException | None = error
    while cause:  # aiohttp keeps its errors, whose tracebacks would keep the request in memory.
        cause.__traceback__, cause = None, cause.__context__
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = str(getattr(error.certificate_error, "verify_message", error.certificate_error)).rstrip(".")
        return _misconfigured(
            f"The API's certificate is not trusted: {brief(reason)}.",
            "If a private authority signed it, this toolset's ca_file must name that authority's certificate.",
        )
    if isinstance(error, aiohttp.ClientConnectorSSLError) and (
        reason := getattr(error.os_error, "reason", "")
    ):
        return _misconfigured(
            f"The TLS handshake with the API failed ({reason}).",
            "The scheme and port of base_url may be wrong, or the API may want a client_cert.",
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        message = f"The proxy answered {error.status} when asked for the API."
        if error.status >= 500:
            return lost(message, harmless=True)
        return _misconfigured(message, "Check the proxy's URL, with its user and password, and NO_PROXY.")
    if not isinstance(error, _NOT_SENT):
        return lost(f"The API gave no complete answer ({type(error).__name__}).", harmless=repeatable)
    is_dns = isinstance(error, aiohttp.ClientConnectorDNSError)
    reason = "a host name does not resolve" if is_dns else type(error).__name__
    return lost(f"The API cannot be reached{' through the proxy' * proxied} ({reason}).", harmless=True)


def _misconfigured(message: str, advice: str) -> ToolError:
    return ToolError(f"{message} Nothing was sent.", code="UPSTREAM_ERROR", hint=f"Tell the user. {advice}")


async def refusal(response: aiohttp.ClientResponse, repeatable: bool, secrets: Secrets) -> ToolError:
    """For an answer whose status is no success."""
    status, headers, data = response.status, response.headers, await read(response, _ERROR_SIZE)
    text = as_text(data, "text/plain", response.charset)[0] or secrets.hide(data).decode(errors="replace")
    shown = {"body": text, "location": header(response, "location") if status < 400 else ""}
    details = {name: brief(secrets.hide(conceal(value))) or None for name, value in shown.items()}
    fields: Json = {"details": present(status=status, **details)}
    message, wait = f"The API answered {status}.", _seconds(headers.get("retry-after", ""))
    if status >= 500 or status == 408:
        # A proxy also answers 503 when it has lost a request midway, but it then names no time to come back.
        is_refused = status == 408 or (status == 503 and wait is not None)
        return lost(message, harmless=repeatable or is_refused, retry_after=wait, **fields)
    if status < 400:
        message += " A redirect is followed only for a read, and only under the base_url."
        if not repeatable and status < 307:
            return lost(message, harmless=False, **fields)
    if wait is None and status in (403, 429):
        wait = _until_reset(response)
    code = "RATE_LIMITED" if status == 403 and wait is not None else _CODES.get(status, "UPSTREAM_ERROR")
    is_limited = code == "RATE_LIMITED"
    return ToolError(
        message, code=code, retryable=is_limited, retry_after=wait, hint=_HINTS.get(status), **fields
    )


def header(response: aiohttp.ClientResponse, name: str) -> str:
    """All its values, as valid text. aiohttp keeps bytes that are not UTF-8 as lone surrogates."""
    value = ", ".join(response.headers.getall(name, ()))
    try:
        value.encode()
    except UnicodeError:
        return value.encode(errors="surrogateescape").decode("latin-1")
    return value


def _seconds(retry_after: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        moment = email.utils.parsedate_tz(retry_after)
        return None if moment is None else max(round(email.utils.mktime_tz(moment) - time.time()), 0)
    except (ValueError, OverflowError):
        return None


def _until_reset(response: aiohttp.ClientResponse) -> float | None:
    """GitHub and others send no Retry-After for a spent quota. The reset is a Unix time, or seconds to wait."""
    for prefix in ("x-ratelimit", "ratelimit", "x-rate-limit"):
        reset = response.headers.get(f"{prefix}-reset", "")
        if response.headers.get(f"{prefix}-remaining") == "0" and re.fullmatch(r"[0-9]{1,10}", reset):
            return max(round(int(reset) - time.time()), 0) if len(reset) == 10 else int(reset)
    return None
