"""The ready view for rows. Hosts want one document, so its style and scripts are put into `page.html` here."""

import functools
import re
from pathlib import Path

from tiebeam import __version__
from tiebeam.extension import Context, EmbeddedResource
from tiebeam.extensions.contents import authority
from tiebeam.protocol.extensions import VIEW_TYPE


def uri(server_name: str) -> str:
    """The URI holds the version, so that a host does not use its cached copy after an upgrade."""
    return f"ui://{authority(server_name)}/rows-{__version__}.html"


def read(ctx: Context) -> EmbeddedResource:
    return EmbeddedResource(ctx.name, _page(), VIEW_TYPE, meta={"ui": {"prefersBorder": True}})


@functools.cache
def _page() -> str:
    def text(name: str) -> str:
        return Path(__file__).with_name(name).read_text("utf-8")

    return re.sub(r"/\* include (\S+) \*/", lambda found: text(found[1]), text("page.html"))
