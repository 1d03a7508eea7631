"""What a worker does with each request: place it, log it, and tell the listeners."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec import structs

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
    UnsupportedRequest,
)
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import RequestSpec, SelectCall
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.service.claimer import Claimer
from scheduler_daemon.service.journal import Entry, Journal, first_few
from scheduler_daemon.service.write_through import WriteThrough
from scheduler_daemon.store import aggregates, claims
from scheduler_daemon.store.connection import Store

LOG = logging.getLogger(__name__)


class Manager:
    def __init__(
        self,
        store: Store,
        current_policy: Callable[[], Policy],
        claimer: Claimer,
        notifications: Notifications,
        journal: Journal,
        write_through: WriteThrough | None,
    ) -> None:
        self._write_through = write_through
        self._store = store
        self._current_policy = current_policy
        self._claimer = claimer
        self._notifications = notifications
        self._journal = journal
        self._aggregate_changes: deque[Callable[[], None]] = deque()
        self._aggregates_lock = threading.Lock()

    def select(self, context: Context, call: SelectCall) -> list[list[Selection]]:
        start: Event | None = None

        def announce() -> Event:
            # Only a mirror that has caught up knows the zone's aggregates, which Nova's payload lists.
            nonlocal start
            if start is None:
                start = Event("start", context, call.spec, self._zone_aggregates(call.spec))
                self._notifications.send(start)
            return start

        entry = self._place(context, call, on_current=announce)
        self._journal.note_select(entry)
        if error := entry.error:
            self._notifications.send(
                announce()._replace(phase="error", reason=str(error), rejections=entry.rejections)
            )
            explains = self._current_policy().settings.scheduler.explain_failures
            raise NoValidHost(GENERIC_FAILURE) if isinstance(error, NoValidHost) and not explains else error
        selections = entry.decision.selections
        self._notifications.send(
            announce()._replace(phase="end", selections=selections, duration_ms=entry.duration_ms)
        )
        return selections

    def note_malformed(self, context: Context, error: InvalidRequest) -> None:
        self._journal.note_malformed(error)
        self._notifications.send(Event("error", context, None, reason=str(error)))

    def claim(self, context: Context, spec: RequestSpec, instance_uuid: str, node_uuid: str) -> bool:
        if self._write_through:
            raise UnsupportedRequest("Unsupported request: in a Nova cloud, a conductor claims in Placement")
        if spec.is_rebuild:
            raise InvalidRequest("Invalid request: spec_obj is a rebuild, which has nothing to claim")
        call = SelectCall(
            structs.replace(spec, instance_uuid=instance_uuid), [instance_uuid], return_alternates=False
        )
        entry = self._place(context, call, node_uuid)
        if entry.error and not isinstance(entry.error, NoValidHost):
            raise entry.error
        self._journal.note_claim(entry, node_uuid)
        return entry.error is None

    def release(self, instance_uuids: list[str]) -> None:
        count = claims.release(self._store, instance_uuids)
        LOG.info("Released %d claims of %s", count, first_few(instance_uuids))

    def change_aggregates(self, changed: list[Aggregate], cast_id: str | None, *, delete: bool) -> None:
        if self._write_through:
            self._write_through.prompt("aggregates")  # there the sync is their one writer
            return
        change = aggregates.delete_aggregates if delete else aggregates.put_novas_aggregates
        self._aggregate_changes.append(partial(change, self._store, changed, cast_id))
        try:
            self._write_aggregate_changes()
        except SchedulerUnavailable as error:
            LOG.warning("A change of aggregates waits for Redis: %s", error)

    def note_instances_changed(self, host: str) -> None:
        if self._write_through:
            self._write_through.prompt(f"host:{host}")

    def keep_up(self) -> None:
        self._write_aggregate_changes()
        self._claimer.keep_up()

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
    ) -> Entry:
        entry = Entry(context, call, self._current_policy().version)
        try:
            self._write_aggregate_changes()
            claim = partial(self._claimer.place, context, call, node_uuid, on_current)
            entry.close(self._write_through.place(context, call, claim) if self._write_through else claim())
        except SchedulerError as error:
            if isinstance(error, PluginError):
                LOG.exception("A rule raised")
            entry.close(error)
        except Exception as error:
            LOG.exception("Unexpected failure")
            entry.close(SchedulerError(f"The scheduler failed with {type(error).__name__}; see its log"))
        return entry

    def _zone_aggregates(self, spec: RequestSpec) -> list[str]:
        zone = None if spec.is_rebuild else spec.availability_zone
        return self._claimer.table.aggregates_of_zone.get(zone, []) if zone else []
