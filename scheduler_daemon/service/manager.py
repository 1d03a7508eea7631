"""What a worker does with each request: place it, log it, and tell the listeners."""

import logging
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
    UnsupportedRequest,
    as_scheduler_error,
)
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import RequestSpec, SelectCall
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.text import first_few
from scheduler_daemon.service.aggregate_casts import AggregateCasts
from scheduler_daemon.service.claimer import Claimer
from scheduler_daemon.service.journal import Entry, Journal
from scheduler_daemon.service.write_through import WriteThrough
from scheduler_daemon.store import claims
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
        casts: AggregateCasts | None,
    ) -> None:
        self._write_through = write_through
        self._store = store
        self._current_policy = current_policy
        self._claimer = claimer
        self._notifications = notifications
        self._journal = journal
        self._casts = casts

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
            raise error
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
        elif self._casts:
            self._casts.add(changed, cast_id, delete=delete)

    def note_instances_changed(self, host: str) -> None:
        if self._write_through:
            self._write_through.prompt(f"host:{host}")

    def public_error(self, error: SchedulerError) -> SchedulerError:
        """Return what the caller of `select_destinations` is told. The log has the real kind and cause."""
        explains = self._current_policy().settings.scheduler.explain_failures
        if isinstance(error, NoValidHost):
            return error if explains else NoValidHost(GENERIC_FAILURE)
        # Nova's conductor cleans up only after NoValidHost, and shows its text to the instance's owner.
        return NoValidHost(GENERIC_FAILURE) if self._write_through else error

    def _place(
        self,
        context: Context,
        call: SelectCall,
        node_uuid: str | None = None,
        on_current: Callable[[], object] = bool,
    ) -> Entry:
        entry = Entry(context, call, self._current_policy().version)
        try:
            if self._casts:
                self._casts.catch_up()
            claim = partial(self._claimer.place, context, call, node_uuid, on_current)
            entry.close(self._write_through.place(context, call, claim) if self._write_through else claim())
        except SchedulerError as error:
            if isinstance(error, PluginError):
                LOG.exception("A rule raised")
            entry.close(error)
        except Exception as error:
            LOG.exception("Unexpected failure")
            entry.close(as_scheduler_error(error))
        return entry

    def _zone_aggregates(self, spec: RequestSpec) -> list[str]:
        zone = None if spec.is_rebuild else spec.availability_zone
        return self._claimer.table.aggregates_of_zone.get(zone, []) if zone else []
