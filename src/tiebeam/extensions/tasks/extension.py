"""Tasks as an extension. A tool's `task=` option turns it on, in each server that offers the tool."""

import contextlib
import importlib.util
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from tiebeam.extension import (
    Call,
    DefinitionError,
    Entry,
    Extension,
    Host,
    Json,
    Listening,
    Method,
    Revision,
    Stage,
    Step,
    Tool,
    Worker,
    needs_extra,
)
from tiebeam.extensions.tasks import following, methods, steps, tools
from tiebeam.extensions.tasks.service import Tasks
from tiebeam.protocol.extensions import TASKS


class TasksExtension(Extension):
    tool_options = ("task",)
    result_id = rb'(?i)task[\w-]{0,4}\\*"\s*:\s*\\*"\s*([0-9a-f]{32})'

    def setup(self, server: Host) -> None:
        tools.add_to(server, self._tasks)

    def check_tool(self, tool: Tool) -> None:
        if tool.options["task"] not in (True, "required"):
            raise DefinitionError('task must be True or "required".')
        with needs_extra("tasks"):  # Importing DBOS here would take longer than the rest of start-up.
            if not importlib.util.find_spec("dbos"):
                raise ModuleNotFoundError(name="dbos")

    @contextlib.asynccontextmanager
    async def lifespan(self, worker: Worker) -> AsyncIterator[Tasks]:
        tasks = Tasks(worker)
        try:
            yield tasks
        finally:
            await tasks.close()

    async def ready(self, worker: Worker) -> None:
        self._tasks(worker).start()  # Only now, since a task that is resumed may need any other lifespan.

    def _tasks(self, worker: Worker) -> Tasks:
        tasks: Tasks = worker.lifespans[self]
        return tasks

    def capabilities(self, worker: Worker, revision: Revision) -> Json:
        return {TASKS: {}} if revision.stateless and self in worker.catalog.registry.extensions else {}

    def methods(self) -> Iterable[Method]:
        return methods.declare(self._tasks)

    async def listen(self, worker: Worker, call: Call) -> Listening | None:
        return await methods.listen(self._tasks(worker), call)

    def keeps_result(self, entry: Entry) -> bool:
        return bool(entry.component.options.get("task"))

    def describe(self, entry: Entry, item: Json) -> Json:
        options: Mapping[str, Any] = entry.component.options
        if options.get("task") and "outputSchema" in item and options.get("output_schema") is None:
            return {**item, "outputSchema": following.or_handle(item["outputSchema"])}
        return item

    def steps(self, worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
        if isinstance(tool := entry.component, Tool) and tool.options.get("task"):
            return steps.for_tool(self._tasks(worker), entry, tool)
        return {}


EXTENSION = TasksExtension()
"""One for all servers, so that a worker's tasks run on through a reload."""
