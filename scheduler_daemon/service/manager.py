"""What a worker does with each request: place it, log it, and tell the listeners."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from msgspec import structs

from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.engine.explanation import GENERIC_FAILURE
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.messaging.notifications import Event, Notifications
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import (
    InvalidRequest,
    NoValidHost,
    PluginError,
    SchedulerError,
    SchedulerUnavailable,
)
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import RequestSpec, SelectCall
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.text import printable
from scheduler_daemon.service.claimer import Claimer
from scheduler_daemon.store import aggregates, claims
from scheduler_daemon.store.connection import Store

LOG = logging.getLogger(__name__)

_NAMED_IN_A_LOG_LINE = 10


class Manager:
    def __init__(
        self, store: Store, current_policy: Callable[[], Policy], notifications: Notifications
    ) -> None:
        self.claimer = Claimer(store, current_policy)
        self._store = store
        self._current_policy = current_policy
        self._notifications = notifications
        self._aggregate_changes: deque[Callable[[], None]] = deque()
        self._aggregates_lock = threading.Lock()

    def select(self, context: Context, call: SelectCall) -> list[list[Selection]]:
        started = time.perf_counter()
        start: Event | None = None

        def announce() -> Event:
            # Only a mirror that has caught up knows the zone's aggregates, which Nova's payload lists.
            nonlocal start
            if start is None:
                start = Event("start", context, call.spec, self._zone_aggregates(call.spec))
                self._notifications.send(start)
            return start

        try:
            decision = self._place(context, call, on_current=announce)
            if decision.failure:
                raise decision.failure
        except SchedulerError as error:
            LOG.info("Refused %s: %s", _first_few(call.instances), printable(str(error)))
            rejections = error.rejections if isinstance(error, NoValidHost) else {}
            self._notifications.send(
                replace(announce(), phase="error", reason=str(error), rejections=rejections)
            )
            if (
                isinstance(error, NoValidHost)
                and not self._current_policy().settings.scheduler.explain_failures
            ):
                raise NoValidHost(GENERIC_FAILURE) from None
            raise
        duration_ms = round((time.perf_counter() - started) * 1000, 3)
        placed = [
            f"{uuid} on {each[0].node}"
            for uuid, each in zip(call.instances, decision.selections, strict=True)
        ]
        LOG.info(
            "%s %s in %.1f ms", "Placed" if call.claims else "Would place", _first_few(placed), duration_ms
        )
        self._notifications.send(
            replace(announce(), phase="end", selections=decision.selections, duration_ms=duration_ms)
        )
        return decision.selections

    def note_malformed(self, context: Context, error: InvalidRequest) -> None:
        LOG.warning("Refused a request: %s", printable(str(error)))
        self._notifications.send(Event("error", context, None, reason=str(error)))

    def claim(self, context: Context, spec: RequestSpec, instance_uuid: str, node_uuid: str) -> bool:
        if spec.is_rebuild:
            raise InvalidRequest("Invalid request: spec_obj is a rebuild, which has nothing to claim")
        call = SelectCall(
            structs.replace(spec, instance_uuid=instance_uuid), [instance_uuid], return_alternates=False
        )
        failure = self._place(context, call, node_uuid).failure
        LOG.info(
            "Claim of %s on %s: %s",
            instance_uuid,
            node_uuid,
            f"refused by {', '.join(failure.rejections) or 'no such node'}" if failure else "held",
        )
        return failure is None

    def release(self, instance_uuids: list[str]) -> None:
        count = claims.release(self._store, instance_uuids)
        LOG.info("Released %d claims of %s", count, _first_few(instance_uuids))

    def change_aggregates(self, changed: list[Aggregate], cast_id: str | None, *, delete: bool) -> None:
        change = aggregates.delete_aggregates if delete else aggregates.put_aggregates
        self._aggregate_changes.append(partial(change, self._store, changed, cast_id))
        try:
            self._write_aggregate_changes()
        except SchedulerUnavailable as error:
            LOG.warning("A change of aggregates waits for Redis: %s", error)

    def keep_up(self) -> None:
        self._write_aggregate_changes()
        self.claimer.keep_up()

    def _write_aggregate_changes(self) -> None:
        """Nobody sends a cast twice, so one that Redis missed is kept, and goes before any decision."""
        if self._aggregate_changes:
            if not self._aggregates_lock.acquire(timeout=1):
                raise SchedulerUnavailable("Redis has not yet taken a change of aggregates")
            try:
                while self._aggregate_changes:
                    self._aggregate_changes[0]()
                    self._aggregate_changes.popleft()
            finally:
                self._aggregates_lock.release()

    def _place(
        self,
        context: Context,
        call: SelectCall,
        node_uuid: str | None = None,
        on_current: Callable[[], object] = bool,
    ) -> Decision:
        try:
            self._write_aggregate_changes()
            return self.claimer.place(context, call, node_uuid, on_current)
        except PluginError:
            LOG.exception("A rule raised")
            raise
        except SchedulerError:
            raise
        except Exception as error:
            LOG.exception("Unexpected failure")
            raise SchedulerError(f"The scheduler failed with {type(error).__name__}; see its log") from None

    def _zone_aggregates(self, spec: RequestSpec) -> list[str]:
        zone = None if spec.is_rebuild else spec.availability_zone
        known = list(self.claimer.table.aggregates.values()) if zone else []
        return [aggregate.uuid for aggregate in known if aggregate.availability_zone == zone]


def _first_few(items: list[str]) -> str:
    more = len(items) - _NAMED_IN_A_LOG_LINE
    return printable(", ".join(items[:_NAMED_IN_A_LOG_LINE])) + (f" and {more} more" if more > 0 else "")
