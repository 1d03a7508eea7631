"""The manager has each request scheduled, logs it, and tells the listeners."""

import logging
from dataclasses import dataclass

from msgspec import structs

from scheduler_daemon.engine.explanation import GENERIC_FAILURE
from scheduler_daemon.messaging.notifications import Notifiers, RequestEvents
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import (
    InvalidRequest,
    NoValidHost,
    PluginError,
    QuotaExceeded,
    RequestSuperseded,
    SchedulerError,
    as_scheduler_error,
)
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import RequestSpec, SelectCall
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.text import first_few
from scheduler_daemon.service.decision_log import DecisionLog, Entry
from scheduler_daemon.service.nova_cloud import NovaCloud
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.service.scheduler import Scheduler
from scheduler_daemon.service.standalone import Standalone
from scheduler_daemon.store import claims
from scheduler_daemon.store.client import Store

LOG = logging.getLogger(__name__)


@dataclass
class Manager:
    store: Store
    policies: PolicyReloader
    scheduler: Scheduler
    mode: Standalone | NovaCloud
    notifiers: Notifiers
    log: DecisionLog

    def select(self, context: Context, call: SelectCall) -> list[list[Selection]]:
        events = RequestEvents(self.notifiers, context, call.spec, call.instance_uuids)
        entry = self._schedule(context, call, events)
        self.log.note_select(entry)
        if entry.error:
            events.error(str(entry.error), entry.rejections)
            raise entry.error
        events.end(entry.decision.selections, entry.duration_ms)
        return entry.decision.selections

    def note_malformed(
        self, context: Context, error: InvalidRequest, instance_uuids: list[str] | None
    ) -> None:
        self.log.note_malformed(error)
        RequestEvents(self.notifiers, context, None, instance_uuids).error(str(error), {})

    def claim(
        self, context: Context, spec: RequestSpec, instance_uuid: str, node_uuid: str, leads_group: bool
    ) -> bool:
        self.mode.check_direct_claim()
        if spec.is_rebuild:
            raise InvalidRequest("Invalid request: spec_obj is a rebuild, which has nothing to claim")
        call = SelectCall(
            structs.replace(spec, instance_uuid=instance_uuid), [instance_uuid], return_alternates=False
        )
        entry = self._schedule(context, call, only_node=node_uuid, leads_group=leads_group)
        if entry.error and not isinstance(entry.error, NoValidHost | QuotaExceeded | RequestSuperseded):
            raise entry.error
        if entry.error:
            claims.note_refused(self.store, claims.Claimant.of_direct_claim(call, context, node_uuid))
        self.log.note_claim(entry, node_uuid)
        return entry.error is None

    def release(self, context: Context, instance_uuids: list[str]) -> None:
        count = claims.release(self.store, instance_uuids, context)
        LOG.info("Released %d claims of %s", count, first_few(instance_uuids))

    def change_aggregates(self, changed: list[Aggregate], cast_id: str | None, *, delete: bool) -> None:
        self.mode.change_aggregates(changed, cast_id, delete=delete)

    def note_instances_changed(self, host: str) -> None:
        self.mode.note_instances_changed(host)

    def public_error(self, error: SchedulerError) -> SchedulerError:
        """Return what the caller of `select_destinations` is told. The log has the real kind and cause."""
        if not isinstance(error, NoValidHost):
            return self.mode.public_error(error)
        return (
            error
            if self.policies.current().settings.scheduler.explain_failures
            else NoValidHost(GENERIC_FAILURE)
        )

    def _schedule(
        self,
        context: Context,
        call: SelectCall,
        events: RequestEvents | None = None,
        only_node: str | None = None,
        leads_group: bool = False,
    ) -> Entry:
        entry = Entry(context, call, (policy := self.policies.current()).version)
        try:
            entry.close(self.scheduler.schedule(policy, context, call, events, only_node, leads_group))
        except Exception as error:
            if isinstance(error, PluginError) or not isinstance(error, SchedulerError):
                LOG.exception("A rule raised" if isinstance(error, PluginError) else "Unexpected failure")
            entry.close(as_scheduler_error(error))
        return entry
