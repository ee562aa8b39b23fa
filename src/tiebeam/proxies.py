"""Which proxy the environment names for a host. Requests to APIs and to other MCP servers follow the same rule."""

import contextlib
import ipaddress

from tiebeam.addresses import as_address, reaches_this_machine


def environment_proxy(scheme: str, host: str, port: int | None) -> tuple[str, str] | None:
    """The variable that applies, such as HTTPS_PROXY, and its value. None means a direct connection."""
    address = as_address(host)
    # A proxy cannot reach this machine's loopback, and should not see what is sent there.
    if reaches_this_machine(host):
        return None
    from urllib.request import getproxies, proxy_bypass  # Slow to import.

    proxies = getproxies()
    kind = scheme if scheme in proxies else "all"
    if not proxies.get(kind) or proxy_bypass(f"{host}:{port}"):
        return None
    for entry in proxies.get("no", "").split(","):  # urllib knows no ranges, such as 10.0.0.0/8.
        with contextlib.suppress(ValueError):
            if address and address in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    return f"{kind.upper()}_PROXY", proxies[kind]
