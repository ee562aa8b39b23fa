"""Fetching a URL that a stranger chose. It must never lead inside the network."""

from __future__ import annotations

import asyncio
import functools
import ipaddress
import socket
import ssl
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tiebeam.auth.remote import HEADERS

MAX_SIZE = 16 * 1024
TIMEOUT = 5
KNOWN_HOSTS = {"claude.ai", "chatgpt.com", "vscode.dev", "insiders.vscode.dev"}
"""No stranger controls these names, so a proxy may resolve them. Behind a proxy, often only it can."""
_GLOBAL_IPV6, _NAT64 = ipaddress.ip_network("2000::/3"), ipaddress.ip_network("64:ff9b::/96")
# Older Pythons call the first public. The second is where an Azure machine finds its host.
_PRIVATE_TOO = (ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32"))


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return is_public(str(ipaddress.IPv4Address(address.packed[-4:])))
        # 6to4 and Teredo hold an IPv4 address, which may be a private one.
        return address in _GLOBAL_IPV6 and address.is_global and not (address.sixtofour or address.teredo)
    return address.is_global and not address.is_multicast and not any(address in net for net in _PRIVATE_TOO)


def _route(host: str) -> tuple[str | None, list[str]]:
    """The proxy, if there is one, and the addresses to try. It blocks."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(host):
        proxy = None
    elif "://" not in proxy:
        proxy = f"http://{proxy}"
    if proxy and host in KNOWN_HOSTS:
        return proxy, [host]
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    if not all(map(is_public, addresses)):
        raise ValueError("Its host has a private address.")
    return proxy, addresses


class Fetcher:
    FAILURES = (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, OverflowError, ImportError)
    """The last is for a SOCKS proxy without its package."""

    def __init__(self) -> None:
        # Its own threads, so that names which resolve slowly hold up no other look-up.
        self._resolver = ThreadPoolExecutor(8, "tiebeam-resolve")

    def close(self) -> None:
        self._resolver.shutdown(wait=False, cancel_futures=True)

    async def fetch(self, text: str) -> tuple[bytes, str]:
        """The body and its Cache-Control."""
        url, loop = httpx2.URL(text), asyncio.get_running_loop()
        async with asyncio.timeout(TIMEOUT):
            proxy, (*others, last) = await loop.run_in_executor(self._resolver, _route, url.raw_host.decode())
            for address in others:
                try:
                    return await self._get(url, address, proxy)
                except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
                    continue
            return await self._get(url, last, proxy)

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    async def _get(self, url: httpx2.URL, address: str, proxy: str | None) -> tuple[bytes, str]:
        """It connects to the address that was checked, since the name could resolve elsewhere a second time."""
        headers = {**HEADERS, "host": url.netloc.decode(), "accept-encoding": "identity"}
        name, timeout = {"sni_hostname": url.raw_host.decode()}, httpx2.Timeout(TIMEOUT, connect=TIMEOUT / 2)
        async with (
            httpx2.AsyncClient(verify=self._tls, proxy=proxy, trust_env=False, timeout=timeout) as http,
            http.stream("GET", url.copy_with(host=address), headers=headers, extensions=name) as response,
        ):
            if response.status_code != 200:
                raise ValueError(f"It answered {response.status_code}. Redirects are not followed.")
            body = b""
            async for part in response.aiter_raw():
                if len(body := body + part) > MAX_SIZE:
                    raise ValueError(f"It is over {MAX_SIZE} bytes.")
            return body, response.headers.get("cache-control", "")
