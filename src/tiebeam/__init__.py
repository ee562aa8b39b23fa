"""Model Context Protocol servers that hold up in production."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tiebeam.public import *  # noqa: F403
else:
    # The library loads when it is first used, so that the command can pause the garbage collector first.
    def __getattr__(name):
        if not (name[:1].isupper() or name == "__all__"):
            raise AttributeError(f"module 'tiebeam' has no attribute {name!r}")
        from tiebeam import public

        globals().update({each: getattr(public, each) for each in public.__all__}, __all__=public.__all__)
        return getattr(public, name)
