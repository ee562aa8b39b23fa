"""The two ways in which a request fails: the server refuses it, or no answer comes."""

import os
from typing import Any

from tiebeam.errors import quoted
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json

MAX_MESSAGE_SIZE = 64 << 20


class ProtocolError(Exception):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: Any) -> None:
        self.error: Json = error if isinstance(error, dict) else {"message": error}
        """As the server sent it."""
        code, data = self.error.get("code"), self.error.get("data")
        self.code: int = code if isinstance(code, int) else wire.INTERNAL_ERROR
        self.data: Json = data if isinstance(data, dict) else {}
        super().__init__(str(self.error.get("message")))


class ConnectionFailed(Exception):
    """No usable answer came.

    Args:
        code: The kind of failure, as `tiebeam check` names it.
        message: Holds no address, command or body, so that a gateway may show it to its callers.
        was_sent: False only where the server cannot have acted on the request.
        status: The HTTP status, if there was one.
        detail: What else the person who set up the connection should know.
    """

    def __init__(
        self, code: str, message: str, *, was_sent: bool = True, status: int = 0, detail: str = ""
    ) -> None:
        super().__init__(f"{message} {detail}".strip())
        self.code = code
        self.message = message
        self.was_sent = was_sent
        self.status = status
        self.detail = detail

    def copy(self, *, was_sent: bool) -> "ConnectionFailed":
        return ConnectionFailed(
            self.code, self.message, was_sent=was_sent, status=self.status, detail=self.detail
        )


def malformed(problem: str) -> ConnectionFailed:
    return ConnectionFailed("malformed", f"Its answer breaks the protocol: {problem}.")


def too_large() -> ConnectionFailed:
    return ConnectionFailed("too-large", f"It sent a message of over {MAX_MESSAGE_SIZE >> 20} MiB.")


def excerpt(data: bytes) -> str:
    return quoted(data[:800].decode(errors="replace").strip())


def os_reason(error: OSError) -> str:
    """The error's text, without the address that asyncio adds to it."""
    # `os.strerror` does not know Windows' socket errors, which start at 10,000.
    return os.strerror(error.errno) if error.errno and 0 < error.errno < 10_000 else str(error.strerror)
