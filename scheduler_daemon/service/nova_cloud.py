"""In a Nova cloud, a claim counts only once Placement has it too."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.engine.explanation import GENERIC_FAILURE
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import (
    InvalidRequest,
    NoValidHost,
    SchedulerError,
    SchedulerUnavailable,
    UnsupportedRequest,
)
from scheduler_daemon.model.ledger import PlannedClaim
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.openstack import allocations
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.openstack.routed_networks import RoutedNetworks
from scheduler_daemon.service.attempts import Attempts, CircuitBreaker, FleetRefreshed, PlacementRefused
from scheduler_daemon.service.call_slots import CallSlots
from scheduler_daemon.store import claims
from scheduler_daemon.store.client import Store, StoreUnavailable
from scheduler_daemon.store.refresh_requests import await_refresh, request_refresh
from scheduler_daemon.store.sync import has_leader
from scheduler_daemon.store.unconfirmed_writes import (
    UnconfirmedWrite,
    put_writes,
    take_writes,
    watch_writes,
    writes_of,
)

LOG = logging.getLogger(__name__)

# A Placement that was stuck works off its backlog within moments of answering again. Watching for longer
# could take an allocation that Nova has since made for ours.
_WATCH_SECONDS = 15
# Nova undoes a failed move by replacing the allocation, and gives up if another writer touches it meanwhile.
_SETTLE_SECONDS = 3
_REFRESH_SECONDS = 5


class NovaCloud:
    def __init__(self, config: Config, store: Store, tally: Tally) -> None:
        self._placement, self._store, self._tally = PlacementClient(config), store, tally
        self._networks = RoutedNetworks(config, self._placement, store)
        self._slots = CallSlots(config.oslo.executor_thread_pool_size, config.oslo.rpc_response_timeout / 2)
        self.breaker: CircuitBreaker | None = CircuitBreaker()  # Nova does not ask again after a failure
        self._answering_since: dict[str, float] = {}  # by instance with an unconfirmed write

    def chores(self) -> list[Callable[[], None]]:
        return [self.take_back_late_writes]

    def prepare(self, policy: Policy, context: Context, call: SelectCall) -> SelectCall:
        if call.claims:
            _owner_of(call, context)  # so that nothing is claimed for a request that lacks one
        if not (
            call.spec.requested_networks
            and policy.settings.scheduler.query_placement_for_routed_network_aggregates
        ):
            return call
        with self._slots.one():
            return self._networks.resolve(call)

    def confirm(self, context: Context, call: SelectCall, decision: Decision, attempts: Attempts) -> None:
        """Write the plan to Placement. Unless that succeeds, nothing stays claimed."""
        if decision.failure and not attempts.has_refreshed:
            # Placement tells nobody of room that is freed.
            await_refresh(self._store, attempts.outage_deadline)
            raise FleetRefreshed("no host until the sync had looked again")
        if not decision.plan:
            return
        placed = {each.instance.uuid: each for each in decision.plan.placements}
        primaries = zip(call.instances, decision.selections, strict=True)
        chosen = {uuid: each[0] for uuid, each in primaries if uuid in placed}
        try:
            self._write(_owner_of(call, context), chosen, placed, claims.Claimant.of_select(call, context))
        except allocations.Refused as error:
            self._tally.add("claim_conflicts")
            if len(call.instances) > 1 and has_leader(self._store):
                with suppress(StoreUnavailable):
                    await_refresh(self._store, min(attempts.deadline, time.monotonic() + _REFRESH_SECONDS))
            raise PlacementRefused(_named_in(str(error), chosen), str(error)[:500]) from None

    def _write(
        self,
        owner: allocations.Owner,
        chosen: dict[str, Selection],
        placed: Mapping[str, PlannedClaim],
        claimant: claims.Claimant,
    ) -> None:
        subjects, started = {f"node:{each.node}" for each in chosen.values()}, time.perf_counter()
        unconfirmed = take_writes(self._store, list(chosen))
        write = allocations.Write(self._placement, owner, chosen, unconfirmed)
        try:
            with self._slots.one():
                write.run()
        except (allocations.Refused, SchedulerError):
            for uuid, added in write.sent.items():
                # On its own node, the allocation that Nova gives back to it would look just like ours.
                if chosen[uuid].node_uuid in added and not placed[uuid].adds:
                    unconfirmed.setdefault(uuid, []).append(UnconfirmedWrite(chosen[uuid].node, added))
            try:
                put_writes(self._store, unconfirmed)
            except StoreUnavailable as error:
                raise SchedulerUnavailable(str(error)) from None  # another attempt might count them twice
            claims.release(self._store, list(chosen), only_of=claimant)  # a later request may have its own
            request_refresh(self._store, subjects)
            raise
        finally:
            self._tally.observe({"placement": time.perf_counter() - started})
        with suppress(StoreUnavailable):  # Placement has it, so the answer stands; the lease ends the claim
            request_refresh(self._store, subjects, {uuid: each.node for uuid, each in chosen.items()})

    def take_back_late_writes(self) -> None:
        """Take back what Placement wrote after its caller had been given an error."""
        unconfirmed = watch_writes(self._store)
        since = self._answering_since = {
            uuid: at for uuid, at in self._answering_since.items() if uuid in unconfirmed
        }
        for uuid, writes in unconfirmed.items():
            if uuid not in since:
                self._placement.ask("GET", f"/allocations/{uuid}")  # it raises until Placement is back
                since[uuid] = time.monotonic()
            if time.monotonic() - since[uuid] < _SETTLE_SECONDS:
                continue
            if allocations.take_back(self._placement, uuid, partial(writes_of, self._store, uuid)):
                LOG.warning("Took back the allocation of %s, which Placement wrote too late", uuid)
                request_refresh(self._store, {f"node:{write.node}" for write in writes})
            elif time.monotonic() - since[uuid] > _WATCH_SECONDS:
                take_writes(self._store, [uuid])

    def check_direct_claim(self) -> None:
        raise UnsupportedRequest("Unsupported request: in a Nova cloud, a conductor claims in Placement")

    def public_error(self, error: SchedulerError) -> SchedulerError:
        """Nova's conductor cleans up only after NoValidHost, and shows its text to the instance's owner."""
        return NoValidHost(GENERIC_FAILURE)

    def note_instances_changed(self, host: str) -> None:
        with suppress(StoreUnavailable):  # the sync's own polling will find it
            request_refresh(self._store, [f"host:{host}"])

    def change_aggregates(self, changed: list[Aggregate], cast_id: str | None, *, delete: bool) -> None:
        with suppress(StoreUnavailable):
            request_refresh(self._store, ["aggregates"])  # the sync is their one writer

    def note_outage(self) -> None:
        """Nothing waits in the broker for Redis to return."""


def _owner_of(call: SelectCall, context: Context) -> allocations.Owner:
    project_id, user_id = call.spec.project_id or context.project_id, call.spec.user_id or context.user_id
    if not (project_id and user_id):
        raise InvalidRequest("Invalid request: Placement needs the spec's project_id and user_id")
    request_id = context.global_request_id or context.request_id
    return allocations.Owner(project_id, user_id, request_id if request_id.isascii() else None)


def _named_in(refusal: str, chosen: Mapping[str, Selection]) -> set[str]:
    """Return the nodes whose providers the text names; all, if it names none."""
    named = {
        each.node for each in chosen.values() if any(uuid in refusal for uuid in allocations.amounts_of(each))
    }
    return named or {each.node for each in chosen.values()}
