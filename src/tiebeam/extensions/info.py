"""What a server says about itself, with the server_info setting."""

import time

from typing_extensions import TypedDict

from tiebeam import __version__
from tiebeam.extension import Caller, Extension, Host, Worker

VERSION_URI = "tiebeam://version"


class ServerInfo(TypedDict):
    name: str
    version: str
    tiebeam_version: str
    tool_count: int
    uptime_seconds: int
    recent_errors: dict[str, int]


class Info(Extension):
    def setup(self, server: Host) -> None:
        """A tool or resource of the author's own keeps its name."""

        async def get_server_info(worker: Worker, caller: Caller) -> ServerInfo:
            """Get this server's version, tool count and uptime, and its errors of the last 15 minutes by code."""
            return {
                "name": server.name,
                "version": server.version,
                "tiebeam_version": __version__,
                "tool_count": len(worker.catalog.visible("tools", caller)),
                "uptime_seconds": int(time.monotonic() - worker.log.metrics.started),
                "recent_errors": worker.log.metrics.recent_errors(worker.catalog, caller),
            }

        async def version() -> str:
            """The version of this server."""
            return server.version

        if not server.component("tools", "get_server_info"):
            server.add_tool(get_server_info, title="Get Server Info", read_only=True, open_world=False)
        if not server.component("resources", VERSION_URI):
            server.add_resource(VERSION_URI, version, name="Server Version", mime_type="text/plain")


EXTENSION = Info()
