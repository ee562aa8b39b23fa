"""What a client and the server agreed in a handshake, and what the client has set since."""

import os

from tiebeam.protocol import wire
from tiebeam.protocol.revisions import LATEST_HANDSHAKE, Revision
from tiebeam.protocol.wire import Channel, ClientInfo, Json

_MAX_CAPABILITIES = 1500
"""Bytes. Proxies refuse long headers, so beyond this only what Tiebeam itself acts on is kept."""


class Session:
    def __init__(
        self, revision: Revision = LATEST_HANDSHAKE, key: str = "", pipe: Channel | None = None
    ) -> None:
        self.revision = revision
        self.key = key or (os.urandom(16).hex() if pipe else "")
        """Empty where requests belong to no session."""
        self.pipe = pipe
        """The one connection that carries everything, on stdio and the old SSE transport."""
        self.opened_by: dict[bytes, bytes] | None = None
        """The headers of the HTTP request that opened the pipe, if one did."""
        self.capabilities: Json = {}
        self.client: ClientInfo | None = None
        self.log_level: str = "info"
        self.subscriptions: set[str] = set()
        self.expires = 0.0
        self.ended = False

    def agree(self, revision: Revision, capabilities: Json, client: ClientInfo | None) -> None:
        self.revision, self.capabilities, self.client = revision, capabilities, client

    def trim(self) -> list[str]:
        """Keep only as much of the handshake as an id can carry. Returns the client's name and version."""
        capabilities, client = self.capabilities, self.client or ClientInfo()
        if len(wire.encode(capabilities)) > _MAX_CAPABILITIES:
            can_ask = self.revision.can_ask
            self.capabilities = {
                name: {} for name in ("roots", "sampling") if can_ask(capabilities, name, None)
            }
            if modes := [m for m in ("form", "url") if can_ask(capabilities, "elicitation", m)]:
                self.capabilities["elicitation"] = {mode: {} for mode in modes}
        names = [(text or "")[:64] for text in (client.name, client.version)]
        self.client = ClientInfo(*names)
        return names

    def apply(self, name: str, value: str | None) -> None:
        """Apply a stored change: `ended`, `level`, or `uri:...`, where None unsubscribes."""
        if name == "ended":
            self.ended = True
        elif name == "level" and value:
            self.log_level = value
        elif value:
            self.subscriptions.add(value)
        else:
            self.subscriptions.discard(name.removeprefix("uri:"))
