"""Decide, then commit: catch up, plan and claim, again and again until the plan holds."""

import itertools
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import tenacity
from msgspec import structs

from scheduler_daemon.engine.decision import Circumstances, Decision, decide
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fit.demand import with_numbered
from scheduler_daemon.fit.request import mentioned_instances
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import RequestSuperseded, SchedulerBusy, SchedulerUnavailable
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.store import claims
from scheduler_daemon.store.claims import Claimant, ClaimRefused
from scheduler_daemon.store.connection import Command, Store
from scheduler_daemon.store.feed import FeedReader, Lookup, StoreOnHold
from scheduler_daemon.store.mirror import Mirror

_LOOK_AT_REDIS_SECONDS = 0.2
_CONTENDED_SECONDS = 1.0  # for this long after a lost race, ties are broken at random and not by name


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def end(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[stage], self._last = now - self._last, now


class Claimer:
    """A worker's threads take turns on its one mirror, so they never race each other."""

    def __init__(
        self, store: Store, current_policy: Callable[[], Policy], tally: Tally | None = None
    ) -> None:
        self.lock = threading.Lock()
        self._tally = tally or Tally()
        self._store = store
        self._current_policy = current_policy
        self.reader = FeedReader(store, Mirror)
        self._random = np.random.default_rng()
        self._policy: Policy | None = None
        self._contended_until = 0.0
        self._waiting: dict[int, Lookup] = {}  # by thread
        self._outage: SchedulerUnavailable | None = None

    @property
    def table(self) -> FleetTable:
        return self.reader.copy.table

    def keep_up(self) -> None:
        """Between requests, so that leases end on time and no request has much to read."""
        with self.lock, self._watching_redis():
            self._adopt(self._current_policy())
            self.reader.catch_up()

    def place(
        self,
        context: Context,
        call: SelectCall,
        node_uuid: str | None = None,
        on_current: Callable[[], object] = bool,
        refused: Collection[str] = (),
    ) -> Decision:
        """With `node_uuid`, on that node or nowhere. `on_current` is called when the mirror has caught up."""
        policy = self._current_policy()
        seconds = policy.settings.scheduler.request_deadline
        deadline = time.monotonic() + seconds
        claimant = (
            Claimant.of_direct_claim(call, node_uuid) if node_uuid else Claimant.of_select(call, context)
        )
        refusals = itertools.count()

        def attempt() -> Decision:
            clock = _Stopwatch()
            lookup = Lookup(mentioned_instances(call), call.spec.group_uuid, claimant.request)
            try:
                with self._turn(lookup, deadline), self._watching_redis():
                    clock.end("wait")
                    self._adopt(policy)
                    found = self.reader.catch_up(lookup)
                    clock.end("catch_up")
                    on_current()
                    recording = policy.settings.store.history_size > 0
                    given = Circumstances(
                        context,
                        found,
                        self._random,
                        next(refusals),
                        is_contended=time.monotonic() < self._contended_until,
                        keep_grounds=recording,
                        refused=refused,
                    )
                    if node_uuid:
                        given = self._on_one_node(policy, call, node_uuid, given)
                    elif call.claims:
                        given = self._with_earlier_claims(call, claimant, given)
                    decision = decide(policy, self.table, call, given)
                    clock.end("decide")
                    if decision.plan:
                        claims.claim(self._store, decision.plan, claimant, self._next_catch_up())
                        clock.end("claim")
                    return decision
            except ClaimRefused:
                self._tally.add("claim_conflicts")
                self._contended_until = time.monotonic() + _CONTENDED_SECONDS
                raise
            finally:
                self._tally.observe(clock.seconds)

        try:
            decision = attempt()  # most need no more, and setting up retries is not free
        except ClaimRefused:
            decision = _retry(attempt, deadline, seconds)
        if decision.failure and self.reader.silence_is_doubtful and self._has_silent_nodes():
            raise SchedulerUnavailable(
                "Redis was away, and some agents have not yet had time to report again"
            )
        return decision

    def _with_earlier_claims(
        self, call: SelectCall, claimant: Claimant, given: Circumstances
    ) -> Circumstances:
        """A request that comes again keeps what it was given."""
        renewing, running = {}, {}
        for uuid in call.instances:
            claim = self.table.claims.get(uuid)
            if claim and claim.digest == claimant.digest and self._is_usable(claim.node):
                renewing[uuid] = claim.node
            elif (confirmed_on := given.whereabouts.settled.get(uuid)) is not None:
                nodes = given.whereabouts.reported.get(uuid)
                if not (confirmed_on and nodes):
                    raise RequestSuperseded(
                        f"This request was superseded for the instance {uuid}; nothing was claimed"
                    )
                running[uuid] = confirmed_on if confirmed_on in nodes else nodes[0]
        return replace(given, renewing=renewing, running=running) if renewing or running else given

    def _on_one_node(
        self, policy: Policy, call: SelectCall, node_uuid: str, given: Circumstances
    ) -> Circumstances:
        (uuid,), node = call.instances, self.table.node_of_uuid.get(node_uuid, "")
        demand, claim = policy.demands.of(call.spec), self.table.claims.get(uuid)
        sizes = (demand.total, with_numbered(demand.without_pcpu or demand.resources, demand.numbered))
        wanted = [call.spec.instance(uuid, size) for size in sizes]
        unplaced = claim and structs.replace(claim.instance, numa=None, pci_devices=None, allocations=None)
        same_kind = claim and bool(demand.guest) == bool(claim.instance.numa or claim.instance.pci_devices)
        if claim and claim.node == node and unplaced in wanted and same_kind and self._is_usable(node):
            return replace(given, renewing={uuid: node})
        return replace(given, only_node=node)

    def _is_usable(self, node: str) -> bool:
        row, column = self.table.row_of.get(node), self.table.column
        return (
            row is not None
            and column("up")[row]
            and not (column("disabled")[row] or column("forced_down")[row])
        )

    def _has_silent_nodes(self) -> bool:
        return not self.table.column("up").all()

    def _adopt(self, policy: Policy) -> None:
        """The store's times follow the policy; its address needs a restart."""
        if policy is not self._policy:
            self._store.settings = structs.replace(policy.settings, store=self._store.settings.store)
            self._policy = policy

    def _next_catch_up(self) -> Command | None:
        """That of the request which has waited longest. Sent behind a claim, it saves a round trip."""
        lookup = next(iter(self._waiting.copy().values()), None)
        return lookup and self.reader.ask_ahead(lookup)

    @contextmanager
    def _turn(self, lookup: Lookup, deadline: float) -> Iterator[None]:
        self._waiting[threading.get_ident()] = lookup
        try:
            while not self.lock.acquire(timeout=_LOOK_AT_REDIS_SECONDS):
                # While one thread waits on a Redis that is away, the others need not queue up to do the same.
                if outage := self._outage:
                    raise SchedulerUnavailable(str(outage))
                if time.monotonic() > deadline:
                    raise SchedulerBusy("The worker is too busy to start on this request in time")
        finally:
            del self._waiting[threading.get_ident()]
        try:
            yield
        finally:
            self.lock.release()

    @contextmanager
    def _watching_redis(self) -> Iterator[None]:
        try:
            yield
        except StoreOnHold:
            self._outage = None
            raise
        except SchedulerUnavailable as error:
            self._outage = error
            raise
        self._outage = None


def _retry(attempt: Callable[[], Decision], deadline: float, seconds: float) -> Decision:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(ClaimRefused),
        stop=tenacity.stop_after_delay(deadline - time.monotonic()),
        wait=tenacity.wait_random_exponential(multiplier=0.002, max=0.05),
        reraise=True,
    )
    try:
        return retrying(attempt)
    except ClaimRefused:
        raise SchedulerBusy(
            f"Other requests won every host that this one chose in {seconds:g} seconds"
        ) from None
