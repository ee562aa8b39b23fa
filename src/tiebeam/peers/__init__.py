"""How the official SDK and FastMCP spell things, for servers that have moved from them."""

_PACKAGES = ("mcp", "mcp_types", "fastmcp")


def is_from_peer(kind: type) -> bool:
    """Goes by the module's name, so that neither library has to be installed."""
    return kind.__module__.partition(".")[0] in _PACKAGES
