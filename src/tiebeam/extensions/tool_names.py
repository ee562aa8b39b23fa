"""The names that an extension needs for tools of its own."""

from tiebeam.extension import DefinitionError, Host


def check_names_are_free(server: Host, feature: str, *names: str) -> None:
    for name in names:
        if server.component("tools", name):
            raise DefinitionError(
                f"{name!r} is already one of the tools of {server.name!r}. A server with {feature} needs that "
                "name itself, so give yours another."
            )
