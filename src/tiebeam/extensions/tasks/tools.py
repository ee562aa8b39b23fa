"""`get_task` and `cancel_task`, for clients without the tasks extension."""

from collections.abc import Callable

from tiebeam.extension import Host, Invocation, RawResult, Worker
from tiebeam.extensions.tasks.following import follow
from tiebeam.extensions.tasks.records import AFTER_CANCEL
from tiebeam.extensions.tasks.service import Tasks
from tiebeam.extensions.tool_names import check_names_are_free


def add_to(server: Host, tasks_of: Callable[[Worker], Tasks]) -> None:
    """Each server that offers a task has its own two, under these names whatever the namespace."""

    async def get_task(taskId: str, invocation: Invocation, wait: bool = True) -> RawResult:
        """Get the result of a task that another tool started, or its progress if it is still running.

        Args:
            taskId: The taskId that the tool returned.
            wait: Wait a while for the result. False answers at once.
        """
        tasks, call = tasks_of(invocation.worker), invocation.call
        seconds = invocation.worker.settings.task_wait if wait else 0
        return RawResult(await follow(tasks, call, await tasks.find(call, taskId), seconds))

    async def cancel_task(taskId: str, invocation: Invocation) -> str:
        """Stop a task that another tool started. What it has already done stays done.

        Args:
            taskId: The taskId that the tool returned.
        """
        tasks, call = tasks_of(invocation.worker), invocation.call
        await tasks.cancel(await tasks.find(call, taskId))
        task = await tasks.find(call, taskId)
        if task.status == "cancelled":
            return f"The task is cancelled. {AFTER_CANCEL}"
        state = "had already ended" if task.ending else "has been told to stop, and may still finish"
        return f"The task {state}. Call get_task for its outcome."

    check_names_are_free(server, "tasks", "get_task", "cancel_task")
    server.add_tool(get_task, read_only=True, open_world=False, mountable=False)
    server.add_tool(cancel_task, idempotent=True, open_world=False, mountable=False)
