"""The extension's three methods. They go by the catalog, so mounts, scopes and `disable` count as for any resource."""

from collections.abc import Mapping
from urllib.parse import quote, unquote

from msgspec import Struct

from tiebeam.extension import (
    UNKNOWN_TYPE,
    Call,
    EmbeddedResource,
    Entry,
    Invocation,
    Json,
    Method,
    ToolError,
    Worker,
    did_you_mean,
    guess_type,
    quoted,
    wire,
)
from tiebeam.extensions.contents import as_text
from tiebeam.extensions.skills.skill import Skill

PAGE_SIZE = 100
"""Unless the server sets `page_size`."""


class SkillFile:
    """The function behind one of a skill's resources."""

    def __init__(self, skill: Skill, uri: str) -> None:
        self.skill, self.uri = skill, uri
        data = skill.contents[uri]
        self.mime_type = guess_type(uri) or ("text/plain" if isinstance(as_text(data), str) else UNKNOWN_TYPE)

    async def read(self, invocation: Invocation) -> EmbeddedResource:
        if self.skill.uri not in _visible(invocation.worker, invocation.call, self.skill.uri):
            raise ToolError(f"No resource is at {quoted(self.uri)}.", code="RESOURCE_NOT_FOUND")
        return EmbeddedResource(self.uri, as_text(self.skill.contents[self.uri]), self.mime_type)


def _file_of(entry: Entry) -> SkillFile | None:
    owner = getattr(entry.component.function.fn, "__self__", None)
    return owner if isinstance(owner, SkillFile) else None


def _visible(worker: Worker, call: Call, only: str | None = None) -> dict[str, Skill]:
    """The skills that the caller may use, by URI."""
    resources = worker.catalog.registry.entries["resources"]
    return {
        entry.name: file.skill
        for entry in filter(None, list(resources.values()) if only is None else [resources.get(only)])
        if (file := _file_of(entry))
        and file.uri == file.skill.uri
        and worker.catalog.may_use(entry, call.request.caller)
    }


class _Paged(Struct):
    cursor: str | None = None


class _Located(Struct):
    uri: str
    cursor: str | None = None


def _page(worker: Worker, name: str, items: Mapping[str, Json], cursor: str | None) -> Json:
    uris, size = sorted(items), worker.settings.page_size or PAGE_SIZE
    if cursor and cursor not in items:
        raise wire.invalid_params("The cursor is not valid, or the list has changed. Start again without it.")
    uris = uris[uris.index(cursor) :] if cursor else uris
    return {name: [items[uri] for uri in uris[:size]], **({"nextCursor": uris[size]} if uris[size:] else {})}


def _cache_hints(worker: Worker, call: Call) -> Json:
    """The extension requires these in every revision."""
    scope = "private" if worker.catalog.is_personal(call.request.caller) else "public"
    return {"ttlMs": round(worker.settings.list_cache_for * 1000), "cacheScope": scope}


async def _list(worker: Worker, call: Call, params: _Paged) -> Json:
    entries = {uri: skill.entry for uri, skill in _visible(worker, call).items()}
    return _page(worker, "skills", entries, params.cursor) | _cache_hints(worker, call)


async def _get(worker: Worker, call: Call, params: _Located) -> Json:
    if not (skill := _visible(worker, call, params.uri).get(params.uri)):
        near = did_you_mean(params.uri[:300], _visible(worker, call))
        raise wire.invalid_params(f"No skill is at {quoted(params.uri)}.{near}")
    return {"skill": skill.entry, **_cache_hints(worker, call)}


async def _read_directory(worker: Worker, call: Call, params: _Located) -> Json:
    prefix, children = f"skill://{quote(unquote(params.uri.removeprefix('skill://')))}/", {}
    for skill in _visible(worker, call).values() if params.uri.startswith("skill://") else ():
        for uri in (uri for uri in skill.contents if uri.startswith(prefix)):
            name, _, below = uri.removeprefix(prefix).partition("/")
            mime_type = "inode/directory" if below else SkillFile(skill, uri).mime_type
            children[prefix + name] = {
                "uri": prefix + name, "name": unquote(name), "mimeType": mime_type,
            }  # fmt: skip
    if not children:
        raise wire.invalid_params(f"No folder of a skill is at {quoted(params.uri)}.")
    return _page(worker, "resources", children, params.cursor)


METHODS = (
    Method("skills/list", _Paged, _list),
    Method("skills/get", _Located, _get),
    Method("resources/directory/read", _Located, _read_directory),
)
