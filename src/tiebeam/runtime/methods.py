"""What each method does. It returns its result, or starts work that will reply later."""

from collections.abc import Callable
from functools import partial

from tiebeam.components.base import Kind
from tiebeam.components.registry import Entry
from tiebeam.errors import quoted
from tiebeam.fields import present
from tiebeam.protocol import revisions, wire
from tiebeam.protocol.arguments import decode_arguments
from tiebeam.protocol.headers import check_arguments, check_name
from tiebeam.protocol.request import Request, checked_uri, required
from tiebeam.protocol.wire import Json
from tiebeam.runtime.call import Arguments, Call
from tiebeam.runtime.extensions import Extensions
from tiebeam.runtime.listening import ListeningMethods
from tiebeam.runtime.questions.round_retries import RoundRetries
from tiebeam.runtime.steps.chain import Chains
from tiebeam.runtime.steps.function import complete
from tiebeam.runtime.subscriptions import Subscriptions
from tiebeam.runtime.worker import Worker

Serve = Callable[[Call], Json | None]


class Methods:
    def __init__(
        self,
        worker: Worker,
        chains: Chains,
        retries: RoundRetries,
        extensions: Extensions,
        subscriptions: Subscriptions,
        listening: ListeningMethods,
    ) -> None:
        self._worker = worker
        self._settings = worker.settings
        self._catalog = worker.catalog
        self._chains = chains
        self._retries = retries
        self._extensions = extensions
        self._subscriptions = subscriptions
        common: dict[str, Serve] = {
            "tools/call": partial(self._call_named, "tools"),
            "tools/list": partial(self._list, "tools"),
            "prompts/get": partial(self._call_named, "prompts"),
            "prompts/list": partial(self._list, "prompts"),
            "resources/read": self._read_resource,
            "resources/list": partial(self._list, "resources"),
            "resources/templates/list": partial(self._list, "resourceTemplates"),
            "completion/complete": self._complete,
        }
        self.with_handshake: dict[str, Serve] = {
            **common,
            "initialize": self._initialize,
            "ping": lambda call: {},
            "logging/setLevel": listening.set_level,
            "resources/subscribe": listening.subscribe,
            "resources/unsubscribe": listening.unsubscribe,
        }
        self.stateless: dict[str, Serve] = {
            **common,
            "server/discover": self._discover,
            "subscriptions/listen": listening.listen,
        }

    def is_core(self, name: str) -> bool:
        return name in self.stateless or name in self.with_handshake

    def is_known(self, name: str) -> bool:
        return self.is_core(name) or self._extensions.method(name) is not None

    def serve_other(self, call: Call) -> None:
        """A method that the core lacks in this revision, and an extension may have."""
        request = call.request
        found = self._extensions.method(request.method)
        if found is None or (found[1].stateless_only and not request.revision.stateless):
            raise not_available(request)
        extension, method = found
        params = request.params_as(method.params)
        if method.named_by and request.headers is not None and request.revision.stateless:
            check_name(request.headers, getattr(params, method.named_by))

        async def serve(call: Call, _: Arguments) -> Json:
            await self._extensions.started([extension])
            return await method.handler(self._worker, call, params)

        self._worker.calls.admit(call, serve, Arguments())

    # Introductions

    def _initialize(self, call: Call) -> Json:
        request = call.request
        params, session = request.params, request.session
        revision = revisions.negotiate(required(params.protocol_version, "protocolVersion"))
        session.agree(revision, params.capabilities or {}, params.client_info)
        if session.pipe:
            self._subscriptions.attach(session, request.caller, session.pipe)
        info = self._catalog.registry.info
        return {"protocolVersion": revision.version, "serverInfo": info, **self._introduction(revision)}

    def _discover(self, call: Call) -> Json:
        introduction = self._introduction(call.request.revision)
        return {
            "supportedVersions": list(revisions.REVISIONS),
            **introduction,
            **self._cache_hints(call.request),
        }

    def _introduction(self, revision: revisions.Revision) -> Json:
        # Everything is declared, since anything may be added while the server runs.
        changing = {"listChanged": True}
        capabilities = present(
            tools=changing,
            prompts=changing,
            resources={**changing, "subscribe": True},
            completions={},
            logging={},
            extensions=self._extensions.capabilities(revision) or None,
        )
        instructions = self._catalog.registry.instructions
        if more := self._extensions.instructions():
            instructions = "\n\n".join(filter(None, [instructions, *more]))
        return present(capabilities=capabilities, instructions=instructions)

    def _cache_hints(self, request: Request) -> Json:
        is_private = self._catalog.is_personal(request.caller)
        return request.revision.cache_hints(self._settings.list_cache_for, is_private=is_private)

    # Tools, prompts and resources

    def _list(self, kind: Kind, call: Call) -> Json:
        request = call.request
        cursor, size = request.params.cursor, self._settings.page_size
        page = self._catalog.page(kind, request.caller, cursor, size, request.declares)
        return {**page, **self._cache_hints(request)}

    def _call_named(self, kind: Kind, call: Call) -> None:
        request = call.request
        params = request.params
        entry = self._catalog.find(kind, required(params.name, "name"), request.caller)
        if entry.component.mirrored and request.headers is not None and request.revision.stateless:
            former = entry.component.former_arguments
            arguments = former.rename(params.arguments) if former else params.arguments
            check_arguments(request.headers, entry.component.mirrored, decode_arguments(arguments))
        self._begin(call, entry, Arguments(params.arguments))

    def _read_resource(self, call: Call) -> None:
        entry, variables = self._catalog.find_resource(
            checked_uri(call.request.params.uri), call.request.caller
        )
        self._begin(call, entry, Arguments(wire.encode(variables)))

    def _begin(self, call: Call, entry: Entry, arguments: Arguments) -> None:
        if call.request.params.request_state is not None and call.request.revision.stateless:
            call.aim_at(entry)
            call.start(partial(self._retries.resume, entry), arguments)
        else:
            self._chains.begin(call, entry, arguments)

    def _complete(self, call: Call) -> None:
        params, caller = call.request.params, call.request.caller
        ref, typed = required(params.ref, "ref"), required(params.argument, "argument")
        if ref.type == "ref/prompt":
            entry = self._catalog.find("prompts", required(ref.name, "ref.name"), caller)
        else:
            is_fixed = ref.uri in self._catalog.registry.entries["resources"]
            kind: Kind = "resources" if is_fixed else "resourceTemplates"
            entry = self._catalog.find(kind, required(ref.uri, "ref.uri"), caller)
        call.aim_at(entry)
        self._worker.calls.admit(
            call, partial(complete, self._worker, entry, typed), Arguments(), entry.timeout
        )


def not_available(request: Request) -> wire.RpcError:
    return wire.method_not_found(
        f"The method {quoted(request.method)} is not available in revision {request.revision.version}."
    )
