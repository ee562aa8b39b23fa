"""Reading an OpenAPI document. Nothing that it refers to is ever fetched."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from tiebeam import DefinitionError, ToolError
from tiebeam.extension import Json
from tiebeam.toolkit import follow, quoted, read_yaml, watch_file
from tiebeam.toolsets.http.bodies import read
from tiebeam.toolsets.http.network import Network
from tiebeam.toolsets.http.upstream import Upstream

MAX_SIZE = 64 * 1024 * 1024
FETCH_TIMEOUT = 30
_MAX_HOPS = 32


def load(source: str, folder: Path, api: Upstream) -> Json:
    is_url = source.lower().startswith(("http://", "https://"))
    data = _fetch(source, api) if is_url else _read(folder / Path(source).expanduser())
    try:
        text = data.decode(json.detect_encoding(data))  # PowerShell's > writes UTF-16.
        document = _from_json(text) if re.match(r"\s*\{", text) else read_yaml(text, extra="http")
    except (ValueError, RecursionError) as error:
        raise DefinitionError(f"The document is not JSON or YAML in UTF-8: {error}") from None
    if not isinstance(document, dict) or not (
        str(document.get("openapi")).startswith("3") or str(document.get("swagger")).startswith("2")
    ):
        raise DefinitionError(
            "The document has no `openapi` version of 3, such as 3.0 or 3.1, and no `swagger` version of 2.0."
        )
    return document


def _read(path: Path) -> bytes:
    watch_file(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise DefinitionError(f"Cannot read {path}: {error.strerror}.") from None


def _fetch(url: str, api: Upstream) -> bytes:
    async def fetch() -> bytes:
        origin, target = re.fullmatch(r"(.*?//[^/?#]*)([^#]*).*", url, re.DOTALL).groups()  # type: ignore[union-attr]
        is_own = f"{api.base}/".startswith(f"{origin}/")  # The API's credentials go to nobody else.
        network = api.network if is_own else Network(api.network.proxy, api.network.ca_file)
        upstream = Upstream(origin, api.headers if is_own else None, network=network)
        async with (
            asyncio.timeout(FETCH_TIMEOUT),
            upstream.open(),
            upstream.request("GET", target, None, {}, repeatable=True) as response,
        ):
            return await read(response, MAX_SIZE)

    try:
        with ThreadPoolExecutor(1) as thread:  # This thread may already run a loop.
            data = thread.submit(asyncio.run, fetch()).result()
    except (ToolError, TimeoutError) as error:
        hint = (getattr(error, "hint", None) or "").replace("Tell the user.", "").strip()
        reason = f"{error} {hint}".strip() or "It took too long."
        raise DefinitionError(f"Cannot fetch the document. {reason}") from None
    if len(data) > MAX_SIZE:
        raise DefinitionError(f"The document is over {MAX_SIZE} bytes.")
    return data


def _from_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:
        # Generators write Infinity as a bound, and cut descriptions in the middle of a surrogate pair.
        lenient = json.loads(text, parse_constant=str, strict=False)
        return json.loads(
            json.dumps(lenient, ensure_ascii=False).encode(errors="replace"), parse_constant=str
        )


def as_object(value: Any) -> Json:
    """For a part of the document that should be an object, but may be missing or malformed."""
    return value if isinstance(value, dict) else {}


def find(document: Json, reference: str) -> Any:
    if not reference.startswith("#/"):
        raise DefinitionError(f"$ref {quoted(reference)} is outside the document. Bundle it into one file.")
    if (node := follow(document, reference)) is None:
        raise DefinitionError(f"$ref {quoted(reference)} leads nowhere.")
    return node


def resolved(document: Json, node: Any) -> Any:
    for _ in range(_MAX_HOPS):
        if not isinstance(node, dict) or not isinstance(node.get("$ref"), str):
            return node
        target, beside = find(document, node["$ref"]), {key: node[key] for key in node if key != "$ref"}
        node = target | beside if beside and isinstance(target, dict) else target
    raise DefinitionError("A $ref leads back to itself.")
