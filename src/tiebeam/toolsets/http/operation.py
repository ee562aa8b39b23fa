"""One operation of an API as a tool."""

import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from tiebeam import Context, DefinitionError, Server, ToolError, ToolResult
from tiebeam.extension import Invocation, Json
from tiebeam.toolkit import Secrets, decode_exactly, did_you_mean, is_header_name
from tiebeam.toolsets.caller_parameters import CallerParameters
from tiebeam.toolsets.idempotency import as_uuid, callers_key, is_idempotency_key, key_digest, key_length

from . import answers
from .bodies import read
from .paging import Pager
from .request import Template
from .styles import Slot, invalid

SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "QUERY")
_EXACT = {str, int, bool}
_CONNECTION_HEADERS = {
    "host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection", "upgrade",
    "expect", "te", "proxy-authorization", "authorization", "cookie",
}  # fmt: skip


class Requirement(Struct):
    """Arguments that only some calls need. The schema cannot say so, since clients drop conditions at its root."""

    names: Sequence[str]
    given: Collection[str]
    """It applies if one of these arguments is given..."""
    values: Sequence[Any] | None = None
    """...with one of these values."""


class Slashes:
    """Which path parameters may hold a slash, and how it is sent."""

    def __init__(self, allowed: Collection[str], encoded: Collection[str]) -> None:
        if both := {*allowed} & {*encoded}:
            raise DefinitionError(f"{min(both)!r} is in both allow_slashes and encode_slashes. Remove one.")
        self._allowed, self._encoded = allowed, encoded

    def slot(self, name: str, style: str = "simple", explode: bool = False) -> Slot:
        if name in self._encoded:
            return Slot(name, "path", style, explode, "encode")
        return Slot(name, "path", style, explode, "allow" if name in self._allowed else "refuse")


def check_used(key: str, names: Collection[str], known: Collection[str]) -> None:
    """A misspelt name would silently do nothing."""
    for name in (name for name in names if name not in known):
        raise DefinitionError(f"{key} holds {name!r}, which no operation has.{did_you_mean(name, known)}")


def header_slot(name: str, configured: Collection[str], style: str = "simple", explode: bool = False) -> Slot:
    if not is_header_name(name) or name.lower() in _CONNECTION_HEADERS or name.lower() in configured:
        raise DefinitionError(f"No parameter can set the header {name!r}, since the server does.")
    return Slot(name, "header", style, explode)


class Operation(Struct):
    template: Template
    bound: CallerParameters
    defaults: Json = {}
    requirements: Sequence[Requirement] = ()
    key_header: str | None = None
    """The header in which the API demands an idempotency key."""
    shown_headers: Sequence[str] = ()

    def add_to(self, server: Server, options: Json) -> None:
        template, upstream, schema = self.template, self.template.upstream, options["input_schema"]
        pager = Pager(template, schema.get("properties", {}), schema.get("required", []))
        shown = {name.lower() for name in self.shown_headers}
        keys = {
            name: schema.get("properties", {}).get(name)
            for name, slot in template.slots.items()
            if is_idempotency_key(slot.name) or slot.place == "body"
        }
        is_safe = options.get("read_only", template.method in SAFE_METHODS)

        async def call(_context: Context, _invocation: Invocation, **arguments: Any) -> ToolResult:
            if not _EXACT.issuperset(map(type, arguments.values())):  # A float may have been rounded.
                arguments = decode_exactly(_invocation.arguments.json)
            if upstream.account:
                return await _as_user(
                    _context, upstream.account, partial(send, _context, _invocation, arguments)
                )
            return await send(_context, _invocation, arguments, None)

        async def send(
            context: Context, invocation: Invocation, arguments: Json, token: str | None
        ) -> ToolResult:
            target, body, headers = template.fill(self._values(context, arguments, keys))
            secrets, repeatable = self._add_call_headers(context, headers, token), context.repeatable
            async with upstream.request(
                template.method, target, body, headers, repeatable=repeatable, secrets=secrets
            ) as response:
                # A write has already happened, so its answer is never refused for lack of memory.
                data = await read(
                    response, upstream.max_size, invocation.call.hold_memory if is_safe else None
                )
            if len(data) > upstream.max_size:
                raise answers.too_large(upstream.max_size, is_safe)

            def describe_pages(headers: dict[str, str], value: Any) -> Json:
                url = secrets.hide(upstream.base + target)
                return pager.describe(headers, url, arguments if repeatable else None, value)

            return answers.result(response, data, secrets, shown, describe_pages)

        usual: Json = {"read_only": is_safe, "retry": is_safe, "open_world": True}
        usual |= {"idempotency_key": True} if self.key_header else {}
        server.add_tool(call, **usual | options)

    def _values(self, context: Context, arguments: Json, keys: Json) -> Json:
        """`keys` has the schema of each argument that is an idempotency key, or may hold one."""
        for rule in self.requirements:
            for cause in (name for name in rule.given if name in arguments):
                missing = ", ".join(name for name in rule.names if name not in arguments)
                if missing and (rule.values is None or arguments[cause] in rule.values):
                    condition = "given" if rule.values is None else repr(arguments[cause])
                    raise invalid(f"{missing}: Required when {cause} is {condition}.")
        values = self.defaults | arguments
        if keys and not context.caller.is_anonymous:  # Anonymous callers are one caller.
            given = (name for name in keys if name in values)
            values |= {
                name: _own_key(context.caller.id, self.template.slots[name], keys[name], values[name])
                for name in given
            }
        return values | self.bound.values(context.caller) if self.bound else values

    def _add_call_headers(self, context: Context, headers: dict[str, str], token: str | None) -> Secrets:
        """Add the headers that depend on who calls. Returns what the answer must not repeat."""
        if key := context.idempotency_key:
            digest = key_digest(context.caller.id, context.name, key)
            headers[self.key_header or "idempotency-key"] = (
                as_uuid(digest) if self.key_header else digest.hex()
            )
        elif self.key_header:
            headers[self.key_header] = str(uuid.uuid4())
        if token is None:
            return self.template.upstream.secrets
        headers["authorization"] = f"Bearer {token}"
        return self.template.upstream.secrets.including(token)


async def _as_user(
    context: Context, account: str, send: Callable[[str], Awaitable[ToolResult]]
) -> ToolResult:
    """An API that answers 401 has done nothing, so even a write is sent once more, with a fresh token."""
    token = await context.credential(account)
    try:
        return await send(token)
    except ToolError as error:
        if error.code != "UPSTREAM_UNAUTHORIZED":
            raise
    token = await context.credential(account, rejected=token)
    try:
        return await send(token)
    except ToolError as error:
        if error.code == "UPSTREAM_UNAUTHORIZED":
            error.hint = (
                f"The API refused the user's own {account} token, and a fresh one too. Tell the user."
            )
        raise


def _own_key(caller: str, slot: Slot, schema: Any, value: Any) -> Any:
    """The argument, with each idempotency key in it replaced by one that is unique to this caller."""
    if slot.place != "body":
        return callers_key(caller, value, key_length(schema)) if value and isinstance(value, str) else value
    if not isinstance(value, dict):
        return value
    members = schema.get("properties", {}) if isinstance(schema, dict) else {}
    keys = filter(is_idempotency_key, value)
    return value | {key: _own_key(caller, Slot(key, "field"), members.get(key), value[key]) for key in keys}
