"""Offering what the other server lists, as it lists it."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Raw

from tiebeam import Server, ToolError
from tiebeam.client import Session, call_tool, field, requires_task
from tiebeam.extension import Entry, Invocation, Json, RawResult
from tiebeam.toolkit import present, quoted
from tiebeam.toolsets import STAND_IN
from tiebeam.toolsets.errors import brief
from tiebeam.toolsets.mcp import keys
from tiebeam.toolsets.mcp.relay import Relay
from tiebeam.toolsets.mcp.sanitizing import ID_FIELDS, sanitized
from tiebeam.toolsets.mcp.unlisted import Unlisted
from tiebeam.toolsets.mcp.upstream import logger

TASK_TIMEOUT = 3600
"""Seconds that a call may take if its tool is known to run as a task."""
_UNUSABLE = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
"""What an odd schema may raise, `DefinitionError` among them."""
_VERSION_URI = "tiebeam://version"
"""Every Tiebeam server may have it, so a clash is nothing to warn of."""
_ANY_OBJECT = {"type": "object"}
_HINTS = {
    "readOnlyHint": "read_only", "destructiveHint": "destructive", "idempotentHint": "idempotent",
    "openWorldHint": "open_world",
}  # fmt: skip


class Mirror:
    def __init__(self, server: Server, relay_of: Callable[[Invocation], Relay]) -> None:
        self.entries: dict[str, dict[str, Json]] = {kind: {} for kind in ID_FIELDS}
        """The entries as they are offered, by kind and by name or URI."""
        self.unlisted = Unlisted(server, self._read)
        self._server = server
        self._relay_of = relay_of
        self._given: dict[str, dict[str, Json]] = {kind: {} for kind in ID_FIELDS}
        """The entries as the server listed them, including those that could not be offered."""
        self._offered_as: dict[tuple[str, str], str] = {}
        self._has_stand_in = False
        server.completion(self._complete)

    def add_stand_in(self, explain: Callable[[Invocation], Awaitable[str]]) -> None:
        """Until the server has listed its tools, their absence must not look like an empty list."""

        async def unavailable(_invocation: Invocation) -> str:
            return await explain(_invocation)

        description = (
            f"The server behind {self._server.name} is down, so its tools are missing. This says why."
        )
        self._server.add_tool(unavailable, name=STAND_IN, description=description, read_only=True)
        self._has_stand_in = True

    def take(self, kind: str, listed: list[Any]) -> None:
        """Bring one kind in line with the server's latest list."""
        if kind == "tools" and self._has_stand_in:
            self._server.remove_tool(STAND_IN)
            self._has_stand_in = False
        given: dict[str, Json] = {}
        for entry in listed:
            if isinstance(entry, dict) and isinstance(entry.get(ID_FIELDS[kind]), str):
                given.setdefault(entry[ID_FIELDS[kind]], entry)
        old, self._given[kind] = self._given[kind], given
        if given == old:
            return
        if len(given) < len(listed):
            logger.warning(
                "%s leaves out %d %s without a %s of their own.",
                self._server.name,
                len(listed) - len(given),
                kind,
                ID_FIELDS[kind],
            )
        for key in (key for key in old if given.get(key) != old[key] and (kind, key) in self._offered_as):
            self._remove(kind, self._offered_as.pop((kind, key)))
        for key in (key for key in given if given[key] != old.get(key)):
            self._add(kind, key, given[key])
        self.unlisted.follow(self.entries)

    def _remove(self, kind: str, name: str) -> None:
        server = self._server
        {"tools": server.remove_tool, "prompts": server.remove_prompt}.get(kind, server.remove_resource)(name)
        del self.entries[kind][name]

    def _add(self, kind: str, key: str, given: Json) -> None:
        faults: list[str] = []
        entry = sanitized(kind, given, faults)
        name = entry[ID_FIELDS[kind]]
        options = {option: entry.get(option) for option in ("name", "title", "description", "icons")}
        options["meta"] = entry.get("_meta")
        try:
            if kind == "tools":
                self._add_tool(key, entry, options, faults, is_task=requires_task(given))
            elif kind == "prompts":
                self._add_prompt(key, entry, options)
            else:
                self.unlisted.make_way_for(name)
                self._server.add_resource(name, self._read, input_schema=_ANY_OBJECT, **options)  # type: ignore[arg-type]
        except _UNUSABLE as error:
            if key != _VERSION_URI:
                logger.warning("%s leaves out %s. %s", self._server.name, quoted(key), brief(error))
            return
        self.entries[kind][name], self._offered_as[kind, key] = entry, name
        if faults:
            logger.warning("%s lists %s wrongly. %s", self._server.name, quoted(key), brief(" ".join(faults)))

    def describe(self, entry: Entry, item: Json) -> Json:
        """The entry as the server listed it, with only the changes that a mount has made."""
        source = entry
        while source.source:
            source = source.source
        listed = self.entries[source.component.kind].get(source.name)
        return _with_changes(listed, source.component.describe(source.name), item) if listed else item

    # Tools

    def _add_tool(self, name: str, entry: Json, options: Json, faults: list[str], *, is_task: bool) -> None:
        key_lengths = keys.key_arguments(entry["inputSchema"])

        async def call(_invocation: Invocation, **_: Any) -> RawResult:
            relay = self._relay_of(_invocation)
            if key_lengths:
                arguments, given = keys.with_callers_keys(_invocation, key_lengths)
                result = await relay.send(_invocation, call_tool, name, arguments)
                keys.restore(result, given)
            else:
                result = await relay.send(_invocation, call_tool, name, Raw(_invocation.arguments.json))
            self.unlisted.learn_from(result["content"], _invocation.worker)
            return RawResult(result)

        annotations, outputs = entry.get("annotations", {}), entry.get("outputSchema")
        options |= {option: annotations.get(hint) for hint, option in _HINTS.items()}
        if options["read_only"]:
            options["destructive"] = None  # The specification gives it no meaning then.
        # A Tiebeam server's task tool has `_task` in its output schema.
        if is_task or "'_task'" in str(outputs):
            options["timeout"] = TASK_TIMEOUT
        try:
            self._server.add_tool(call, input_schema=entry["inputSchema"], output_schema=outputs, **options)
        except _UNUSABLE:
            self._server.add_tool(call, **_usable_schemas(entry, faults), **options)

    # Prompts and resources

    def _add_prompt(self, name: str, entry: Json, options: Json) -> None:
        async def get(_invocation: Invocation, **_: Any) -> RawResult:
            params = {"name": name, "arguments": _invocation.arguments.values}
            return RawResult(
                await self._relay_of(_invocation).send(_invocation, Session.request, "prompts/get", params)
            )

        arguments = entry.get("arguments", ())
        schema = {
            "type": "object",
            "properties": {each["name"]: {"type": "string"} for each in arguments},
            "required": list({each["name"]: None for each in arguments if each.get("required")}),
        }
        self._server.add_prompt(get, input_schema=schema, **options)

    async def _read(self, _invocation: Invocation, **_: Any) -> RawResult:
        params = {"uri": _invocation.call.request.params.uri}
        return RawResult(
            await self._relay_of(_invocation).send(_invocation, Session.request, "resources/read", params)
        )

    async def _complete(
        self, invocation: Invocation, ref: str, argument: str, value: str, arguments: dict[str, str]
    ) -> list[str]:
        prompt = next(
            (key for (kind, key), name in self._offered_as.items() if (kind, name) == ("prompts", ref)), None
        )
        params = present(
            ref={"type": "ref/prompt", "name": prompt} if prompt else {"type": "ref/resource", "uri": ref},
            argument={"name": argument, "value": value},
            context={"arguments": arguments} if arguments else None,
        )
        with contextlib.suppress(ToolError):  # Few servers complete, and the user can still type.
            result = await self._relay_of(invocation).send(
                invocation, Session.request, "completion/complete", params
            )
            completion = field(result, "completion")
            if isinstance(completion, dict) and isinstance(completion.get("values"), list):
                return list(completion["values"])
        return []


def _usable_schemas(tool: Json, faults: list[str]) -> Json:
    if "outputSchema" in tool and (problem := _problem_with(output_schema=tool["outputSchema"])):
        faults.append(f"Its outputSchema is left out. {problem}")
        del tool["outputSchema"]
    inputs = tool["inputSchema"]
    if problem := _problem_with(input_schema=inputs):
        faults.append(f"Its arguments are passed on unchecked. {problem}")
        inputs = {**_ANY_OBJECT, "properties": {name: {} for name in inputs.get("properties", ())}}
    return {"input_schema": inputs, "output_schema": tool.get("outputSchema")}


def _problem_with(**schema: Any) -> str | None:
    """Why a tool cannot have this schema, if it cannot."""

    async def trial(**_: Any) -> RawResult:
        return RawResult({})

    try:
        Server("trial").add_tool(trial, **{"input_schema": _ANY_OBJECT, **schema})
    except _UNUSABLE as error:
        return str(error).partition(". ")[2]
    return None


def _with_changes(listed: Json, plain: Json, mounted: Json) -> Json:
    """`listed`, with each field in which Tiebeam's description after the mount differs from that before it."""
    changed = dict(listed)
    for name, value in mounted.items():
        if name == "annotations" and isinstance(value, dict):
            hints = _with_changes(listed.get(name, {}), plain.get(name, {}), value)
            changed |= {name: hints} if hints else {}
        elif value != plain.get(name):
            changed[name] = value
    return changed
