"""The one MCP client, for the gateway, the command line and the test client.

A transport (`stdio`, `http`) carries bytes. `connection` pairs requests with replies, `session` adds what each
revision asks for, and `tools` follows a call to its result. Up to there a result's fields stay undecoded, so that
a gateway can pass them on. `Client` decodes them.

Toolsets use the names below, and four modules that stay apart because they are slow to import and often not needed:
`stdio`, `http`, `oauth.login` and `oauth.credentials`.
"""

from tiebeam.client.client import CallResult, Client
from tiebeam.client.connection import Fields, Listener, Transport, field
from tiebeam.client.errors import ConnectionFailed, ProtocolError, malformed
from tiebeam.client.session import (
    CAPABILITIES,
    LIST_CAPABILITIES,
    LISTS,
    LOG_LEVEL,
    RequestOptions,
    Session,
    checked_revision,
)
from tiebeam.client.subscriptions import Subscriptions
from tiebeam.client.tools import call_tool, requires_task
from tiebeam.protocol.extensions import APPS, VIEW_TYPE

__all__ = [
    "APPS",
    "CAPABILITIES",
    "LISTS",
    "LIST_CAPABILITIES",
    "LOG_LEVEL",
    "VIEW_TYPE",
    "CallResult",
    "Client",
    "ConnectionFailed",
    "Fields",
    "Listener",
    "ProtocolError",
    "RequestOptions",
    "Session",
    "Subscriptions",
    "Transport",
    "call_tool",
    "checked_revision",
    "field",
    "malformed",
    "requires_task",
]
