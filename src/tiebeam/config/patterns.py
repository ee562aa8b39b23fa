"""Each pattern in a toolset's table must match a tool: a misspelt one would leave that tool exposed or unguarded."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from tiebeam import Server, toolsets
from tiebeam.config.document import Document, Key
from tiebeam.errors import DefinitionError, ToolError, did_you_mean
from tiebeam.extension import Arguments, Call, Entry, Extension, Handler, Json, Stage, Step, Worker


def check(server: Server, toolset: Server, document: Document, patterns: Sequence[tuple[Key, str]]) -> None:
    """Check now, or else as soon as the toolset has its tools."""
    checker = _Checker(toolset, document, patterns)
    may_add_tools = any(member.lifespan or member.extensions for member in toolset._registry.family())
    if patterns and may_add_tools:
        server.use(checker)
    else:
        checker.check()


class _Checker(Extension):
    def __init__(self, toolset: Server, document: Document, patterns: Sequence[tuple[Key, str]]) -> None:
        self._registry = toolset._registry
        self._document = document
        self._patterns = patterns
        self._has_passed = False

    def check(self) -> None:
        known = self._registry.entries["tools"]
        if self._has_passed or toolsets.STAND_IN in known:
            return
        for place, pattern in self._patterns:
            if not any(fnmatchcase(tool, pattern) for tool in known):
                advice = did_you_mean(pattern, known) or f" It has {', '.join([*known][:20]) or 'none'}."
                raise self._document.error(place, f"No tool of this toolset matches {pattern!r}.{advice}")
        self._has_passed = True

    async def ready(self, worker: Worker) -> None:
        self.check()

    def steps(self, worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
        """If the tools arrive after start-up, it is too late to refuse to start, so refuse their calls instead."""
        if self._has_passed or entry.component.kind != "tools" or self._registry not in entry.homes:
            return {}

        def refuse_until_checked(proceed: Handler) -> Handler:
            async def checked(call: Call, arguments: Arguments) -> Json:
                try:
                    self.check()
                except DefinitionError as error:
                    worker.log.event("error", "A toolset's tools are refused.", cause=str(error))
                    raise ToolError(
                        "This tool is off until a mistake in the server's config is mended.",
                        code="UNAVAILABLE",
                        hint="Tell the user. The server's log names the mistake.",
                    ) from None
                return await proceed(call, arguments)

            return checked

        return {"middleware": refuse_until_checked}
