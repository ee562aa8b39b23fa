"""Telling this machine's addresses from others."""

import contextlib
import ipaddress
import socket


def as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    """Whether the name is certainly private to this machine. Use this to allow something."""
    address = as_address(name)
    return address.is_loopback if address else name == "localhost"


def reaches_this_machine(host: str) -> bool:
    """Whether a connection to the host stays on this machine, judged by its spelling and without DNS.

    This is wider than `is_loopback`: a connection to 0.0.0.0 is local, but listening there is public.
    """
    host = host.lower().removesuffix(".")
    if (address := as_address(host)) is None:
        with contextlib.suppress(OSError, ValueError):  # Resolvers also take 127.1 and 2130706433.
            address = ipaddress.IPv4Address(socket.inet_aton(host))
    if address is None:
        return host == "localhost" or host.endswith(".localhost")
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    return address.is_loopback or address.is_unspecified
