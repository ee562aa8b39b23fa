"""A MySQL URL as PyMySQL's options. It accepts the TLS options of the common client libraries."""

import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from tiebeam import DefinitionError

from ..connection import CONNECT_TIMEOUT
from ..urls import fold, is_on, options_of

_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_OPTIONS = (
    "unix_socket", "socket", "socketPath", "connect_timeout", "ssl-mode", "ssl_ca", "ssl_cert", "ssl_key", "sslaccept",
    "ssl", "tls", "useSSL", "requireSSL", "verifyServerCertificate", "ssl_verify_cert", "ssl_verify_identity",
    "ssl_disabled",
)  # fmt: skip
_SPELLINGS = {fold(mode): mode for mode in _MODES} | {
    "disable": "DISABLED", "false": "DISABLED", "0": "DISABLED", "prefer": "PREFERRED", "require": "REQUIRED",
    "skipverify": "REQUIRED", "trust": "REQUIRED", "acceptinvalidcerts": "REQUIRED",
    '{"rejectunauthorized":false}': "REQUIRED", "verifyfull": "VERIFY_IDENTITY", "strict": "VERIFY_IDENTITY",
    "true": "VERIFY_IDENTITY", "1": "VERIFY_IDENTITY", '{"rejectunauthorized":true}': "VERIFY_IDENTITY",
}  # fmt: skip


def options_for(url: str, folder: Path) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        port = parts.port or 3306
    except ValueError:  # The error's own text may quote the password.
        raise DefinitionError("url is not a MySQL URL. Percent-encode its password.") from None
    given = options_of(parts.query, _OPTIONS)
    if not (timeout := given.get("connect_timeout", "0")).isdecimal():
        raise DefinitionError("url: connect_timeout must be a whole number of seconds.")
    patience = min(int(timeout), 600) or CONNECT_TIMEOUT
    return {
        "host": parts.hostname,
        "port": port,
        "unix_socket": given.get("unix_socket") or given.get("socket") or given.get("socketPath"),
        "user": unquote(parts.username or ""),
        "password": unquote(parts.password or "").encode(),
        "database": unquote(parts.path[1:]) or None,
        "connect_timeout": patience,
        "read_timeout": patience,
        **_tls(given, folder),
    }


def _mode(given: dict[str, str]) -> str:
    for name in ("ssl-mode", "sslaccept", "tls", "ssl"):
        if name in given:
            if mode := _SPELLINGS.get(fold(given[name].replace(" ", ""))):
                return mode
            raise DefinitionError(
                f"url: {name} has an unknown value. Use ssl-mode, with one of {', '.join(_MODES)}."
            )
    flags = {name: is_on(value) for name, value in given.items()}
    if flags.get("ssl_disabled") or flags.get("useSSL") is False:
        return "DISABLED"
    if flags.get("ssl_verify_identity", "ssl_ca" in given):
        return "VERIFY_IDENTITY"
    if flags.get("ssl_verify_cert", "ssl_ca" in given) or flags.get("verifyServerCertificate"):
        return "VERIFY_CA"
    return (
        "REQUIRED"
        if any(flags.get(name) for name in ("useSSL", "requireSSL", "ssl_cert", "ssl_ca"))
        else "PREFERRED"
    )


def _tls(given: dict[str, str], folder: Path) -> dict[str, Any]:
    if "sslaccept" in given and "ssl_cert" in given and not given.keys() & {"ssl_key", "ssl_ca"}:
        # In Prisma's URLs, this option names the certificate that verifies the server.
        given["ssl_ca"] = given.pop("ssl_cert")
    if (mode := _mode(given)) in ("DISABLED", "PREFERRED"):
        return {"ssl_disabled": mode == "DISABLED"}
    files = {name: folder / given[name] for name in ("ssl_ca", "ssl_cert", "ssl_key") if name in given}
    if mode == "VERIFY_CA" and "ssl_ca" not in files:  # Anyone can get a certificate from a public authority.
        raise DefinitionError("url: ssl-mode=VERIFY_CA needs ssl_ca, the file of the server's authority.")
    try:
        context = ssl.create_default_context(cafile=files.get("ssl_ca"))
        if "ssl_cert" in files:
            context.load_cert_chain(files["ssl_cert"], files.get("ssl_key"))
    except OSError as error:
        raise DefinitionError(f"url: {' or '.join(files)} cannot be read: {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL generates do not meet it.
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if mode == "REQUIRED":
        context.verify_mode = ssl.CERT_NONE
    return {"ssl": context}
