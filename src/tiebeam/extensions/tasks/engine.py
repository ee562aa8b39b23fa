"""DBOS, which keeps each task's job and finished steps, and gives a job to exactly one worker at a time.

DBOS matches steps by position, so it needs a workflow that never varies, and a step cannot wait for input.
The workflow is therefore a journal in a thread: it replays its entries, then appends what the task sends it.
The author's code runs outside it, and finds its steps by name, in any order and after any upgrade.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Collection
from queue import SimpleQueue
from typing import Any, TypeVar

import sqlalchemy
from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetWorkflowID
from dbos import error as dbos_errors

from tiebeam.extension import TIMEOUT, DefinitionError, StateUnavailable, Worker, patiently

T = TypeVar("T")
CONNECTIONS = 4
_LAUNCH_TIME = 30
_CLEAN_UP_BATCH = 1000
_QUEUE = "tiebeam-for-"
"""With a worker's id, the queue through which that worker, and no other, takes jobs over."""
_current: Engine | None = None


class _Finish(BaseException):
    """Ends the workflow for good."""


class _Leave(BaseException):
    """Ends the workflow's thread only. DBOS records only an `Exception`, so the workflow can be recovered."""


class Journal:
    """This worker's hold on one workflow."""

    def __init__(self) -> None:
        self.steps: dict[str, str] = {}
        self.lost: concurrent.futures.Future[bool] = concurrent.futures.Future()
        """Done once the journal takes no more entries. Its result is True if another worker has the job now."""
        self.lost.set_running_or_notify_cancel()
        self._inbox: SimpleQueue[Any] = SimpleQueue()

    async def record(self, name: str, value: str) -> None:
        """Returns once the step is stored, however long the database is away."""
        stored: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._inbox.put(([name, value], stored))
        waiting: list[asyncio.Future[Any]] = [asyncio.wrap_future(stored), asyncio.wrap_future(self.lost)]
        await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        if not stored.done():
            raise StateUnavailable("A step of the task could not be stored.")

    def close(self, *, finished: bool) -> None:
        self._inbox.put(_Finish() if finished else _Leave())

    def keep(self, on_open: Callable[[], object]) -> None:
        stored: concurrent.futures.Future[None] | None = None
        open_once = functools.cache(on_open)

        def next_entry() -> Any:
            nonlocal stored
            open_once()  # DBOS has replayed all that there is.
            if isinstance(item := self._inbox.get(), BaseException):
                raise item
            entry, stored = item
            return entry

        is_taken_over = False
        try:
            while True:
                name, value = DBOS.run_step({"name": "entry"}, next_entry)
                self.steps[name] = value
                if stored:
                    stored.set_result(None)
        except _Finish:
            return
        except dbos_errors.DBOSWorkflowConflictIDError:
            is_taken_over = True
            raise _Leave from None
        except Exception:
            open_once()  # Nobody else will get this job, so it must come to an end here.
            raise
        finally:
            self.lost.set_result(is_taken_over)


# Attempts are counted with the task, which can tell its client when they run out.
@DBOS.workflow(name="tiebeam-task", max_recovery_attempts=None)
def _workflow(job: str) -> None:
    if (engine := _current) is None:
        raise _Leave
    engine.hold(job)


class Engine(logging.Handler):
    """Runs DBOS in threads, since it blocks and waits for a lost database for ever. It also takes DBOS's log."""

    def __init__(self, worker: Worker, on_open: Callable[[str, Journal], object]) -> None:
        super().__init__(logging.WARNING)
        self._worker = worker
        self._on_open = on_open
        self._store: Any = worker.cluster.store
        # DBOS resumes only jobs of its own version, so that must not change with the code.
        self.version = worker.cluster.first_name
        self._queue = _QUEUE + worker.cluster.id
        self._threads = concurrent.futures.ThreadPoolExecutor(CONNECTIONS, "tiebeam-tasks")
        self._journals: set[Journal] = set()
        self._closed = threading.Event()
        self._launching = self._threads.submit(self._launch)

    async def launched(self) -> None:
        if self._launching.done() and self._launching.exception():
            self._launching = self._threads.submit(self._launch)
        await self._wait(asyncio.shield(asyncio.wrap_future(self._launching)), _LAUNCH_TIME)

    def _launch(self) -> None:
        global _current
        config: DBOSConfig = {
            "name": "tiebeam",
            "application_version": self.version,
            "executor_id": self._worker.cluster.id,
            "serializer": DBOSPortableJSONSerializer(),
            "dbos_system_schema": "tiebeam_tasks",
            "use_listen_notify": False,
            "enable_otlp": False,
        }
        if path := getattr(self._store, "path", None):  # The store has already switched it to WAL.
            config["system_database_url"] = sqlalchemy.URL.create("sqlite", database=path).render_as_string()
            config["db_engine_kwargs"] = {"creator": self._store.connect, "pool_size": CONNECTIONS}
        else:
            # The URL stays with the store, so that it is read one way and DBOS has no password to log.
            config["system_database_url"] = "postgresql+psycopg:///state"
            config["system_database_engine"] = sqlalchemy.create_engine(
                "postgresql+psycopg://",
                creator=self._connect,
                pool_size=CONNECTIONS,
                max_overflow=0,
                pool_pre_ping=True,
                hide_parameters=True,
                isolation_level="READ COMMITTED",
            )
        logger = logging.getLogger("dbos")
        logger.addHandler(self)
        DBOS(config=config)
        if DBOS.executor_id != config["executor_id"]:
            logger.removeHandler(self)
            raise DefinitionError(
                "Tasks need DBOS, which runs once in a process and is already in use. Mount all tools with "
                "task= in one Server, and run any workflows of your own in another process."
            )
        logger.propagate = False
        self._config, _current = config, self
        try:
            DBOS.listen_queues([self._queue])
            DBOS.launch()
        except BaseException:
            self._destroy()
            raise

    def _connect(self) -> Any:
        """Waits for the database, since DBOS's own pauses would grow to a minute."""
        import psycopg

        while not self._closed.is_set():
            with contextlib.suppress(psycopg.OperationalError):
                db = self._store.connect()
                # A worker that stalls in a transaction must not keep its jobs locked.
                db.execute(f"SET idle_in_transaction_session_timeout = '{TIMEOUT}s'")
                db.commit()
                return db
            self._closed.wait(0.5)
        raise RuntimeError("The server has stopped.")

    def emit(self, record: logging.LogRecord) -> None:
        # Past its first line, an error may quote a statement's parameters.
        cause = f"{record.getMessage()} {record.exc_info[1] if record.exc_info else ''}".partition("\n")[0]
        self._soon(lambda: self._worker.log.event("warning", "DBOS reports a problem.", cause=cause.strip()))

    def _soon(self, action: Callable[[], object]) -> None:
        if not self._closed.is_set():
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._worker.calls.loop.call_soon_threadsafe(action)

    def hold(self, job: str) -> None:
        self._journals.add(journal := Journal())
        try:
            if self._closed.is_set():
                journal.close(finished=False)
            journal.keep(lambda: self._soon(lambda: self._on_open(job, journal)))
        finally:
            self._journals.discard(journal)

    async def _wait(self, work: asyncio.Future[T], seconds: float) -> T:
        try:
            return await patiently(work, seconds)
        except DefinitionError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0] or f"No answer in {seconds} s."
            self._worker.cluster.report(f"DBOS: {cause}")
            raise StateUnavailable from None

    async def _call(self, work: Callable[[], T]) -> T:
        return await self._wait(asyncio.wrap_future(self._threads.submit(work)), TIMEOUT)

    async def start(self, id: str, job: str) -> None:
        def start() -> None:
            with SetWorkflowID(id):
                DBOS.start_workflow(_workflow, job)

        await self._call(start)

    def _list(self, *statuses: str, limit: int | None = None) -> list[Any]:
        return DBOS.list_workflows(
            status=list(statuses), app_version=self.version, limit=limit, load_input=False, load_output=False
        )

    async def holders(self) -> dict[str, str]:
        """For each unfinished job, the worker that holds it or has asked for it."""
        found = {}
        for job in await self._call(lambda: self._list("PENDING", "ENQUEUED")):
            if job.status == "PENDING":
                found[job.workflow_id] = job.executor_id
            elif job.queue_name.startswith(_QUEUE):
                found[job.workflow_id] = job.queue_name.removeprefix(_QUEUE)
        return found

    async def take_over(self, ids: list[str]) -> None:
        def take_over() -> None:
            DBOS.register_queue(self._queue)
            DBOS.resume_workflows(ids, queue_name=self._queue)
            DBOS.wake_queue(self._queue)

        await self._call(take_over)

    async def remove_queues(self, keep: Collection[str]) -> None:
        """Remove the queues of all workers but those in `keep`."""

        def remove() -> None:
            for name in [queue.name for queue in DBOS.list_queues()]:
                if name.startswith(_QUEUE) and name.removeprefix(_QUEUE) not in keep:
                    DBOS.delete_queue(name)

        await self._call(remove)

    async def clean_up(self) -> None:
        """The arguments and steps of a task that has ended are not kept."""

        def clean_up() -> None:
            if ended := self._list("SUCCESS", "ERROR", limit=_CLEAN_UP_BATCH):
                DBOS.delete_workflows([workflow.workflow_id for workflow in ended])

        await self._call(clean_up)

    async def stop(self) -> None:
        self._closed.set()
        for journal in list(self._journals):
            journal.close(finished=False)

        def stop() -> None:
            concurrent.futures.wait([self._launching])
            concurrent.futures.wait([journal.lost for journal in list(self._journals)])
            self._destroy()

        await asyncio.wait([asyncio.wrap_future(self._threads.submit(stop))], timeout=TIMEOUT)
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _destroy(self) -> None:
        global _current
        if _current is self:
            DBOS.destroy()
            _current = None
            logging.getLogger("dbos").removeHandler(self)
            if connections := self._config.get("system_database_engine"):
                connections.dispose()
