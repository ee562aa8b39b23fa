"""How much of a result each host shows its model, and how it counts."""

import functools
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tiebeam.extension import DefinitionError, encode_exactly
from tiebeam.extensions.contents import VS_CODE_NAMES

SMALLEST = 500
"""Characters. The note on what is missing would fill most of a smaller budget."""


class Budget(Struct, frozen=True):
    limit: int
    unit: Literal["characters", "bytes"] = "characters"
    quotes_text: bool = False
    """The host shows text blocks as JSON, so their escapes count."""
    tool_limit: str | None = None
    """The key in a tool's `_meta` that raises this host's limit for that tool."""

    def measure(self, data: bytes) -> int:
        """The size of UTF-8 text. Characters are counted as JavaScript does, where an emoji is two."""
        if self.unit == "bytes" or data.isascii():
            return len(data)
        return len(data.decode().encode("utf-16-le")) // 2

    def size(self, value: Any) -> int:
        """The size of a value as JSON."""
        return self.measure(encode_exactly(value))

    def quoted_size(self, value: Any) -> int:
        """The size of a value as JSON within a text block."""
        data = encode_exactly(value)
        return self.measure(data) + (data.count(b'"') + data.count(b"\\") if self.quotes_text else 0)

    def for_tool(self, meta: Mapping[str, Any]) -> "Budget":
        own = meta.get(self.tool_limit or "")
        is_more = isinstance(own, int) and own > self.limit
        return replace(self, limit=min(own, 500_000), unit="characters") if is_more else self  # type: ignore[type-var]


# Each is a little under the host's limit, since the host adds words of its own.
_VS_CODE = Budget(8_000)  # Past 8,192 characters, Copilot saves the result to a file.
_CLAUDE = Budget(140_000)  # About 150,000.
HOSTS = {
    **dict.fromkeys(VS_CODE_NAMES, _VS_CODE),
    "codex-mcp-client": Budget(38_000, "bytes", quotes_text=True),  # 10,000 tokens, taken as 4 bytes each.
    "gemini-cli-mcp-client": Budget(39_000),  # 40,000.
    # 25,000 tokens. Ids and numbers, the densest of ordinary data, take about 1.6 bytes for each.
    "claude-code": Budget(40_000, "bytes", tool_limit="anthropic/maxResultSizeChars"),
    "claude-ai": _CLAUDE,
    "anthropic/claudeai": _CLAUDE,
}
"""By how `clientInfo.name` starts, in lower case. Insiders builds and bridges add words to its end."""


@functools.lru_cache(maxsize=256)
def _choose(setting: str | int | None, client_name: str) -> Budget | None:
    if (chosen := read_setting(setting)) != "auto":
        return chosen
    return next((budget for start, budget in HOSTS.items() if client_name.lower().startswith(start)), None)


def choose(setting: str | int | None, client_name: str | None) -> Budget | None:
    return _choose(setting, client_name[:64] if client_name else "")


def read_setting(value: str | int | None) -> Budget | Literal["auto"] | None:
    text = str(value).strip().lower().replace("_", "")
    if value is None or text == "off":
        return None
    if text == "auto":
        return "auto"
    if not (text.isascii() and text.isdigit() and int(text) >= SMALLEST):
        raise DefinitionError(
            f'result_budget must be "auto", "off" or a number of characters from {SMALLEST}, not {value!r}.'
        )
    return Budget(int(text))
