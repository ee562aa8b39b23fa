"""How an API is reached: through which proxy, and trusting which certificates."""

import contextlib
import os
import ssl
import sys
from pathlib import Path

from msgspec import Struct

from tiebeam import DefinitionError
from tiebeam.toolkit import environment_proxy, needs_extra

with needs_extra("http"):
    from yarl import URL


class Network(Struct, frozen=True):
    proxy: str | None = None
    """None leaves it to the environment, and "" is no proxy."""
    ca_file: Path | None = None
    client_cert: Path | None = None

    def proxy_for(self, url: URL) -> URL | None:
        """aiohttp's own `trust_env` would also send passwords from ~/.netrc, and take a thread for each call."""
        source, proxy = "proxy", self.proxy
        if proxy is None:
            if not (named := environment_proxy(url.scheme, url.raw_host or "", url.port)):
                return None
            source, proxy = named
        if not (proxy := proxy.strip()):
            return None
        with contextlib.suppress(ValueError):
            found = URL(proxy if "://" in proxy else f"http://{proxy}")
            if found.scheme in ("http", "https") and found.host:
                return found
        raise DefinitionError(
            f'{source} must be like http://proxy.example.com:3128. To use no proxy, set proxy = "".'
        )

    def tls(self) -> ssl.SSLContext:
        """It trusts what the operating system trusts, and `ca_file` as well."""
        has_own_file = self.ca_file or os.environ.get("SSL_CERT_FILE")
        # On Windows, truststore ignores SSL_CERT_FILE, and any certificate in ca_file that is not marked as an
        # authority's, such as a server's self-signed one. Python copies the system's store there by itself.
        if sys.platform == "darwin" or (sys.platform == "win32" and not has_own_file):
            with needs_extra("http"):
                import truststore

            context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        else:
            # On Linux OpenSSL's store is the system's, and truststore would read it again for each connection.
            context = ssl.create_default_context()
        key, wanted = "ca_file", "certificates"
        try:
            if self.ca_file:
                context.load_verify_locations(self.ca_file)
            key, wanted = "client_cert", "a certificate and its key, without a password"
            if self.client_cert:
                # Without a password, OpenSSL would prompt for one on the terminal.
                context.load_cert_chain(self.client_cert, password="")
        except OSError as error:
            reason = "" if isinstance(error, ssl.SSLError) else f" {error.strerror}: {getattr(self, key)}."
            raise DefinitionError(f"{key} must be a PEM file of {wanted}.{reason}") from None
        return context
