"""The extensions that a tool option or a setting turns on. None is imported until then."""

from collections.abc import Iterator
from typing import Literal

from tiebeam.extension import CoreToolOptions, Extension
from tiebeam.settings import Settings


class ToolOptions(CoreToolOptions, total=False):
    task: bool | Literal["required"] | None
    """Run it as a task that outlives its request. "required" refuses clients that lack the tasks extension."""
    tool_search: bool | None
    """Leave it out of the list, for the model to find with `search_tools`. The server's setting by default."""
    ui: str | bool | None
    """The view that hosts show its result in: "rows" for a table and a chart, or the ui:// URI of your own."""
    view_only: bool | None
    """Only a view may call it. The model does not see it."""


def for_option(option: str) -> Extension | None:
    """The extension behind a tool option. It is the same object each time."""
    if option == "task":
        from tiebeam.extensions.tasks.extension import EXTENSION

        return EXTENSION
    if option == "tool_search":
        from tiebeam.extensions.search import extension as search

        return search.EXTENSION
    if option == "view_only":
        from tiebeam.extensions.apps import visibility

        return visibility.EXTENSION
    if option == "ui":
        from tiebeam.extensions.apps import extension as apps

        return apps.EXTENSION
    return None


def for_files() -> Extension:
    """The extension behind a tool that returns a `File`."""
    from tiebeam.extensions.downloads.extension import EXTENSION

    return EXTENSION


def for_settings(settings: Settings) -> Iterator[Extension]:
    """The extensions that the settings turn on. They are the same objects each time."""
    if settings.server_info:
        from tiebeam.extensions import info

        yield info.EXTENSION
    if settings.result_budget is not None:
        from tiebeam.extensions.budgets import extension as budgets
        from tiebeam.extensions.budgets import hosts

        if hosts.read_setting(settings.result_budget):
            yield budgets.EXTENSION
    if settings.tool_search:
        from tiebeam.extensions.search import extension as search

        yield from (search.EXTENSION, search.EVERYTHING)
    if settings.run_code:
        from tiebeam.extensions.code import extension as code

        yield code.EXTENSION
    if settings.sign_in:
        from tiebeam.auth.sign_in import extension as sign_in

        yield sign_in.EXTENSION
    if settings.accounts:
        from tiebeam.auth.accounts import extension as accounts

        yield accounts.EXTENSION
