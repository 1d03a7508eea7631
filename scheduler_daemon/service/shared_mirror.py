"""A worker's threads take turns on its one mirror, so they never race each other."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from msgspec import structs

from scheduler_daemon.engine.aggregate_basis import aggregate_basis
from scheduler_daemon.engine.decision import Decision
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.errors import SchedulerBusy
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.store import claims
from scheduler_daemon.store.client import Command, Store, StoreUnavailable
from scheduler_daemon.store.feed import FeedReader, Lookup, StoreOnHold
from scheduler_daemon.store.mirror import StoreMirror

_POLL_SECONDS = 0.2
_CONTENDED_SECONDS = 1.0  # for this long after a lost race, ties are broken at random and not by name
_GRACE_SECONDS = 5  # past its deadline, after which a decision is taken to hang


class SharedMirror:
    def __init__(self, store: Store, tally: Tally) -> None:
        self.store, self.tally = store, tally
        self.lock = threading.Lock()
        self.reader = FeedReader(store, StoreMirror)
        self.random = np.random.default_rng()
        self.contended_until = 0.0
        self._policy: Policy | None = None
        self._waiting: dict[int, Lookup] = {}  # by thread
        self._outage: str | None = None
        self._stuck_at = math.inf

    @property
    def table(self) -> FleetTable:
        return self.reader.copy

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() > self._stuck_at

    def keep_up(self, policy: Policy) -> None:
        """Catch up between requests, so that leases end on time and no request has much to read."""
        with self.lock, self._watching_redis(policy):
            self.reader.catch_up()

    @contextmanager
    def caught_up(self, policy: Policy, lookup: Lookup, deadline: float) -> Iterator["Turn"]:
        """Wait for the mirror, bring it up to date, and hold it for one decision and its claim."""
        started = time.perf_counter()
        self._acquire(lookup, deadline)
        try:
            with self._watching_redis(policy):
                acquired = time.perf_counter()
                locations = self.reader.catch_up(lookup)
                self.tally.observe({"wait": acquired - started, "catch_up": time.perf_counter() - acquired})
                self._stuck_at = max(deadline, time.monotonic()) + _GRACE_SECONDS
                yield Turn(self, PlanningView(self.table, locations), deadline)
        finally:
            self._stuck_at = math.inf
            self.lock.release()

    def next_catch_up(self) -> Command | None:
        """Return the catch-up of the request that has waited longest, to be sent behind a claim."""
        lookup = next(iter(self._waiting.copy().values()), None)
        return lookup and self.reader.ask_ahead(lookup)

    def _acquire(self, lookup: Lookup, deadline: float) -> None:
        self._waiting[threading.get_ident()] = lookup
        try:
            while not self.lock.acquire(timeout=_POLL_SECONDS):
                # While one thread waits on a Redis that is away, the others need not queue up to do the same.
                if outage := self._outage:
                    raise StoreUnavailable(outage)
                if time.monotonic() > deadline:
                    raise SchedulerBusy("The worker is too busy to start on this request in time")
        finally:
            del self._waiting[threading.get_ident()]

    @contextmanager
    def _watching_redis(self, policy: Policy) -> Iterator[None]:
        if policy is not self._policy:  # the store's times follow the policy; its address needs a restart
            self.store.settings = structs.replace(policy.settings, store=self.store.settings.store)
            self._policy = policy
        outage = None
        try:
            yield
        except StoreUnavailable as error:
            outage = None if isinstance(error, StoreOnHold) else str(error)
            raise
        finally:
            self._outage = outage


class Turn:
    def __init__(self, mirror: SharedMirror, view: PlanningView, deadline: float) -> None:
        self.view, self.random, self._deadline = view, mirror.random, deadline
        self.is_contended = time.monotonic() < mirror.contended_until
        self._mirror, self._started = mirror, time.perf_counter()

    def claim(
        self,
        decision: Decision,
        claimant: claims.Claimant,
        provenance: claims.Provenance,
        project_id: str | None,
    ) -> None:
        """Claim the decision's plan in Redis, if it has one, or raise a Refusal."""
        mirror, decided = self._mirror, time.perf_counter()
        mirror.tally.observe({"decide": decided - self._started})
        if decision.failure and mirror.reader.silence_is_uncertain and not self.view.column("up").all():
            raise StoreOnHold("Redis was away, and some agents have not yet had time to report again")
        if not decision.plan:
            return
        while True:
            try:
                plan = structs.replace(decision.plan, aggregates_version=mirror.table.aggregates_version)
                claims.claim(mirror.store, plan, claimant, mirror.next_catch_up(), provenance)
                mirror.tally.observe({"claim": time.perf_counter() - decided})
                return
            except claims.ClaimRefused as refusal:
                if not (
                    isinstance(refusal, claims.AggregatesChanged) and self._still_holds(decision, project_id)
                ):
                    mirror.tally.add("claim_conflicts")
                    mirror.contended_until = time.monotonic() + _CONTENDED_SECONDS
                    raise

    def _still_holds(self, decision: Decision, project_id: str | None) -> bool:
        """Catch up, and return whether no change of aggregates bears on the decision."""
        before = aggregate_basis(decision, self._mirror.table, project_id)
        self._mirror.reader.catch_up()
        return time.monotonic() < self._deadline and before == aggregate_basis(
            decision, self._mirror.table, project_id
        )
