"""FastMCP's habits with a tool's results, on which its clients may rely."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic_core import PydanticSerializationError

from tiebeam.compat.adapter import ToolAdapter
from tiebeam.compat.results import as_text
from tiebeam.components import schemas
from tiebeam.components.values import plain
from tiebeam.content import Block, RawResult, ToolResult

# NaN stays NaN, for the usual checks to refuse it.
_ANY: TypeAdapter[Any] = TypeAdapter(Any, config=ConfigDict(ser_json_inf_nan="constants"))


class FastMcpAdapter(ToolAdapter):
    def __init__(self, fn: Callable[..., Any], hidden: Sequence[str], options: Mapping[str, Any]) -> None:
        super().__init__(fn, hidden, options)
        self._wraps = False
        declared = schemas.adapter(self.returns)
        nodes = list(schemas.core_nodes(declared.core_schema))
        configs = [node.get("config", {}) for node in nodes if node.get("type") in ("model", "dataclass")]
        by_alias = {bool(config.get("serialize_by_alias")) for config in configs}
        has_aliases = any(node.get("serialization_alias") or node.get("alias") for node in nodes)
        # Tiebeam writes a field under its alias. FastMCP does so only in a model with serialize_by_alias.
        needs_names = has_aliases and by_alias != {True}
        self._writer: TypeAdapter[Any] | None = None if configs else _ANY
        """Turns a value into plain data as FastMCP would. None where Tiebeam already does the same."""
        if needs_names:
            self._writer, self.returns = declared, Any
            if True not in by_alias and "output_schema" not in options:  # No one schema fits a mixture.
                schema = declared.json_schema(mode="serialization", by_alias=False)
                self._wraps = schema.get("type") != "object"
                self.options["output_schema"] = (
                    schemas.object_of({"result": schema}, ["result"]) if self._wraps else schema
                )

    def result(self, value: Any) -> Any:
        value = super().result(value)
        items = value if isinstance(value, list | tuple) else [value]
        if type(value) is str or any(isinstance(item, Block | ToolResult | RawResult) for item in items):
            return value
        if isinstance(value, bytes):
            return ToolResult(plain(value).decode())
        try:
            data = json.loads(self._writer.dump_json(value, warnings=False)) if self._writer else value
        except PydanticSerializationError:
            return value if self.has_schema else ToolResult(as_text(value))
        if data is None or (type(data) is list and not data):
            return self.without_text(data)
        if self._wraps:
            return ToolResult(as_text(data), {"result": data})
        if isinstance(data, str):  # A date or an enum, which goes without quotes.
            return ToolResult(data, value if self.has_schema else None)
        return data
