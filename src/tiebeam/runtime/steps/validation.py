"""From a tool's arguments as JSON to the values for its function."""

from collections.abc import Awaitable

from tiebeam.components.registry import Entry
from tiebeam.components.tools import Tool
from tiebeam.protocol.wire import Json
from tiebeam.runtime.call import Arguments, Call, Handler
from tiebeam.runtime.threads import Threads
from tiebeam.runtime.turns import Stage, Turns
from tiebeam.runtime.weights import SMALL, count_values
from tiebeam.settings import Settings

_MANY_VALUES, _MANY_BYTES = 50_000, 2 * 1024 * 1024
"""Repairing more than this would hold the loop for too long, so they are read in a thread."""


def validate(
    settings: Settings, threads: Threads, turns: Turns, entry: Entry, tool: Tool, proceed: Handler
) -> Handler:
    def read(arguments: Arguments) -> Arguments:
        if tool.keyed:
            values, data, key = tool.read_keyed_arguments(arguments.json, settings.ignore_arguments)
            return Arguments(data, values, key)
        values, data = tool.inputs.read(arguments.json, settings.ignore_arguments)
        return Arguments(data, values)

    async def read_large(call: Call, arguments: Arguments) -> Arguments:
        if len(arguments.json) > _MANY_BYTES or count_values(memoryview(arguments.json)) > _MANY_VALUES:
            validated: Arguments = await threads.run(call, lambda: read(arguments))
            call.raise_if_stopped()
            return validated
        return read(arguments)

    async def validated_large(call: Call, arguments: Arguments) -> Json:
        if turns.is_shared:
            async with turns.heavy_work(call.request.caller.id, Stage.VALIDATING):
                arguments = await read_large(call, arguments)
        else:
            arguments = await read_large(call, arguments)
        return await proceed(call, arguments)

    def validated(call: Call, arguments: Arguments) -> Awaitable[Json]:
        return (
            validated_large(call, arguments)
            if len(arguments.json) > SMALL
            else proceed(call, read(arguments))
        )

    return validated
