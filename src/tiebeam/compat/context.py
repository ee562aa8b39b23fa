"""The contexts of the official SDK and FastMCP. They differ mainly in their methods for logging."""

from collections.abc import Awaitable, Mapping
from functools import partialmethod
from typing import Any

from tiebeam.context import Context
from tiebeam.protocol.wire import Json, LogLevel


class _Meta(dict[str, Any]):
    """Older versions of both libraries give `_meta` as an object."""

    def __getattr__(self, name: str) -> Any:
        if name not in self and name != "progressToken":
            raise AttributeError(f"The request's _meta has no {name!r}.")
        return self.get(name)


class _MovedContext(Context):
    @property
    def request_id(self) -> str:
        return str(super().request_id)

    @property
    def meta(self) -> Json:
        return _Meta(super().meta)


class SdkContext(_MovedContext):
    def _log(
        self, level: LogLevel, message: Any = None, *, data: Any = None, logger_name: str | None = None
    ) -> Awaitable[None]:
        """Version 1 calls it `message`, and version 2 `data`."""
        return super().log(level, message if data is None else data, logger=logger_name)

    log: Any = _log
    debug: Any = partialmethod(_log, "debug")
    info: Any = partialmethod(_log, "info")
    warning: Any = partialmethod(_log, "warning")
    error: Any = partialmethod(_log, "error")


class FastMcpContext(_MovedContext):
    def _log(
        self,
        level: LogLevel,
        message: str,
        logger_name: str | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> Awaitable[None]:
        return super().log(level, {"msg": message, "extra": extra}, logger=logger_name)

    def log(  # type: ignore[override]
        self, message: str, level: LogLevel | None = None, *more: Any, **options: Any
    ) -> Awaitable[None]:
        return self._log(level or "info", message, *more, **options)

    debug: Any = partialmethod(_log, "debug")
    info: Any = partialmethod(_log, "info")
    warning: Any = partialmethod(_log, "warning")
    error: Any = partialmethod(_log, "error")
