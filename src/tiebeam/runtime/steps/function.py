"""The last step: the author's function, and its value as a result."""

from functools import partial

from msgspec import Raw

from tiebeam.components.completions import choices_from_schema, completers_for, completion_result
from tiebeam.components.prompts import Prompt
from tiebeam.components.registry import Entry
from tiebeam.components.resources import Resource
from tiebeam.components.tools import Tool
from tiebeam.components.uris import decoded, spellings
from tiebeam.content import RawResult
from tiebeam.protocol.wire import Json, TypedSoFar
from tiebeam.runtime import streaming
from tiebeam.runtime.call import Arguments, Call, Handler
from tiebeam.runtime.http_request import was_read
from tiebeam.runtime.invocation import Invocation, invoke, invoke_and_convert
from tiebeam.runtime.questions.asking import Questions
from tiebeam.runtime.steps.resource_cache import Cached, ResourceCache
from tiebeam.runtime.worker import Worker


def last_step(worker: Worker, cache: ResourceCache, entry: Entry) -> Handler:
    component = entry.component
    if isinstance(component, Tool):
        function = component.function
        step = _stream_tool if function.streams else _supply_tool if function.awaits_supplies else _call_tool
        return partial(step, worker, entry, component)
    if isinstance(component, Prompt):
        return partial(_get_prompt, worker, entry, component)
    assert isinstance(component, Resource)
    return partial(_read_resource, worker, cache, entry, component)


async def _call_tool(worker: Worker, entry: Entry, tool: Tool, call: Call, arguments: Arguments) -> Json:
    value = await invoke(Invocation(worker, call, entry, arguments), tool.function, arguments.values)
    return tool.results.convert(value)


async def _supply_tool(worker: Worker, entry: Entry, tool: Tool, call: Call, arguments: Arguments) -> Json:
    invocation = Invocation(worker, call, entry, arguments)
    return await invoke_and_convert(invocation, tool.function, arguments.values, tool.results.convert)


async def _stream_tool(worker: Worker, entry: Entry, tool: Tool, call: Call, arguments: Arguments) -> Json:
    return tool.streamed_result(
        await streaming.collect(Invocation(worker, call, entry, arguments), tool.function)
    )


async def _get_prompt(worker: Worker, entry: Entry, prompt: Prompt, call: Call, arguments: Arguments) -> Json:
    values, data = prompt.read_arguments(arguments.json, worker.settings.ignore_arguments)
    invocation = Invocation(worker, call, entry, Arguments(data, values))
    return await invoke_and_convert(invocation, prompt.function, values, prompt.result)


async def _read_resource(
    worker: Worker, cache: ResourceCache, entry: Entry, resource: Resource, call: Call, arguments: Arguments
) -> Json:
    request, lifetime = call.request, resource.options.get("cache_for") or 0
    uri, caller, now = request.params.uri or "", request.caller, request.arrived
    # Even a function that cannot see the caller may be steered by middleware, so callers share nothing.
    key = (uri, caller.id, caller.scopes, bytes(arguments.json), resource)
    cached = cache.get(key) if lifetime else None
    if cached is None:
        changes = cache.changes
        values, data = resource.inputs.read(arguments.json, worker.settings.ignore_arguments)
        invocation = Invocation(worker, call, entry, Arguments(data, values))
        value = await invoke_and_convert(
            invocation, resource.function, values, partial(resource.encode_contents, uri)
        )
        if isinstance(value, RawResult):
            return {**request.revision.cache_hints(0, is_private=True), **value.fields}
        # The key holds no answers or headers, so a read that used either is not cached.
        is_cacheable = call.part(Questions) is None and not was_read(call) and cache.changes == changes
        cached = Cached(value, now + lifetime * is_cacheable)
        # A change is announced for the usual spellings of a URI, and would leave any other stale.
        if cached.expires > now and uri in spellings(decoded(uri)):
            cache.put(key, cached)
    is_private = bool(resource.function.supplied or resource.scopes or not caller.is_anonymous)
    hints = request.revision.cache_hints(cached.expires - now, is_private=is_private)
    return {"contents": Raw(cached.contents), **hints}


async def complete(worker: Worker, entry: Entry, typed: TypedSoFar, call: Call, arguments: Arguments) -> Json:
    component, context = entry.component, call.request.params.context
    offered = {
        "value": typed.value,
        "argument": typed.name,
        "arguments": (context and context.arguments) or {},
        "ref": component.key,
    }
    # A completer that returns None leaves it to the next.
    for completer in completers_for(component, typed.name, entry.homes[-1].completers):
        values = {name: offered[name] for name in completer.function.parameters}
        found = await invoke(Invocation(worker, call, entry, arguments), completer.function, values)
        if found is not None:
            return completion_result([str(value) for value in found])
    return completion_result(choices_from_schema(component, typed))
