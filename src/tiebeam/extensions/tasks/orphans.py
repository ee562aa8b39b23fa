"""Noticing the tasks of a dead worker, which DBOS does not do by itself, and deciding which to take over."""

from __future__ import annotations

import asyncio
import itertools
from typing import TYPE_CHECKING

from cachetools import TTLCache

from tiebeam.extension import HEARTBEAT, Worker
from tiebeam.extensions.tasks.records import Task, address

if TYPE_CHECKING:
    from tiebeam.extensions.tasks.engine import Engine

FROZEN = 60
"""Seconds without a heartbeat after which a process that still exists loses its tasks."""
_SECOND_LOOK_AFTER = 2 * HEARTBEAT
_HANDOVER_TIME = 10
_REMEMBER_FOR = 30
_REMEMBERED = 10_000
_TIDY_EVERY = 60


class Orphans:
    def __init__(self, worker: Worker) -> None:
        self._cluster = worker.cluster
        self._wanted: TTLCache[str, None] = TTLCache(_REMEMBERED, _REMEMBER_FOR)
        self._left_alone: TTLCache[str, None] = TTLCache(_REMEMBERED, _REMEMBER_FOR)
        self._looks = itertools.count()

    def ask_for(self, task: Task) -> None:
        """A client wants this task, which is not running here."""
        if task.ending is None and not self._resumes_unasked(task):
            self._wanted[task.id] = None

    def _resumes_unasked(self, task: Task) -> bool:
        """Not on stdio: two servers of one file may differ in variables, and only a client knows whose task it is."""
        return self._cluster.shared and not task.head.on_request

    async def look(self, engine: Engine, room: int) -> None:
        """Take over at most `room` tasks."""
        cluster, store = self._cluster, self._cluster.store
        # Workers take turns to look. Those on stdio resume few tasks, so they have turns of their own.
        turns = f"task-upkeep:{engine.version}{'' if cluster.shared else ':alone'}"
        if (await store.count(turns, HEARTBEAT * 0.9))[0] > 1 and not self._wanted:
            return
        holders = await engine.holders()
        jobs = {
            id: holder for id, holder in holders.items() if id in self._wanted or id not in self._left_alone
        }
        others = list({*jobs.values()} - {cluster.id})
        dead = set(itertools.compress(others, await asyncio.gather(*map(self._is_dead, others))))
        taken: list[str] = []
        for id, holder in jobs.items():
            if holder in dead and len(taken) < room and await self._should_take(id, holder):
                taken.append(id)
        if taken:
            await engine.take_over(taken)
        await engine.clean_up()
        if next(self._looks) % _TIDY_EVERY == 0:
            await engine.remove_queues(keep={cluster.id, *holders.values(), *await store.lock_holders()})

    async def _is_dead(self, worker: str) -> bool:
        condition = await self._cluster.condition(worker)
        if condition == "gone":  # After an outage, or a laptop's sleep, each worker gets time to come back.
            await asyncio.sleep(_SECOND_LOOK_AFTER)
            return await self._cluster.condition(worker) == "gone"
        # Count looks, not seconds, so that time in which the machine sleeps does not count.
        stalls = f"task-stalled:{worker}"
        return condition == "stalled" and (await self._cluster.store.count(stalls, 2 * FROZEN))[0] > FROZEN

    async def _should_take(self, id: str, holder: str) -> bool:
        store = self._cluster.store
        task = await Task.read(store, id)
        needs_only_closing = task is None or task.ending is not None or task.is_cancelling
        if task and not (needs_only_closing or id in self._wanted or self._resumes_unasked(task)):
            self._left_alone[id] = None
            return False
        return (await store.count(address(id, f"taken:{holder}"), _HANDOVER_TIME))[0] == 1
