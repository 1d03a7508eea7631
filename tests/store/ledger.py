"""Workers and agents on one store, with no broker between them and the test."""

import uuid
from types import SimpleNamespace

import numpy as np

from scheduler_daemon import api
from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.sharing import Reservation
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.service.reservation_changes import create_reservation
from scheduler_daemon.service.reservation_keeper import ReservationKeeper
from scheduler_daemon.service.scheduler import Scheduler
from scheduler_daemon.service.shared_mirror import SharedMirror
from scheduler_daemon.store import claims
from scheduler_daemon.store.changes import QuotaChange, make_change
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import FeedReader, Lookup
from scheduler_daemon.store.mirror import StoreMirror
from tests.builders import claims_in, fleet, uid


class NoBroker:
    breaker = None

    def prepare(self, policy, context, call):
        return call

    def confirm(self, *given):
        pass


class Worker(SharedMirror):
    def __init__(self, ledger):
        super().__init__(Store(ledger.config.settings), Tally())
        self._ledger = ledger

    def keep_up(self):
        super().keep_up(self._ledger.policy)

    def place(self, context, call, only_node=None):
        return Scheduler(self, NoBroker()).schedule(self._ledger.policy, context, call, only_node=only_node)


class Ledger:
    def __init__(self, url, **sections):
        store = {"url": url, "key_prefix": f"test-{uuid.uuid4().hex}", **sections.pop("store", {})}
        self.config = api.Config(overrides={"store": store, **sections})
        self.policy = Policy(self.config.settings)
        self.store = Store(self.config.settings)
        self.worker = self.new_worker()
        self.agent = api.Reporter(self.config)

    def new_worker(self):
        return Worker(self)

    def load(self, *nodes, aggregates=()):
        api.load_fleet(self.config, fleet(*nodes, aggregates=aggregates))

    def choices(self, spec, *names, request_id=None, worker=None):
        """For each instance, the names of its primary and alternates."""
        context = api.Context(request_id=request_id) if request_id else api.Context()
        decision = (worker or self.worker).place(context, api.SelectCall(spec, [uid(name) for name in names]))
        if decision.failure:
            raise decision.failure
        return [[each.node for each in choices] for choices in decision.selections]

    def place(self, spec, *names, **options):
        return [primary for primary, *_ in self.choices(spec, *names, **options)]

    def claim(self, spec, name, node, context=None):
        node_uuid = next(entry.report.uuid for entry in self.dump().nodes if entry.report.node == node)
        call = api.SelectCall(spec, [uid(name)], return_alternates=False)
        try:
            return self.worker.place(context or api.Context(), call, node_uuid).failure is None
        except api.RequestSuperseded:
            return False

    def plan(self, spec, *names):
        """A function that tries later to claim what a worker would choose now."""
        call, context = api.SelectCall(spec, [uid(name) for name in names]), api.Context()
        reader = FeedReader(self.store, StoreMirror)
        found = reader.catch_up(
            Lookup(call.mentioned_instances(), spec.group_uuid, None, spec.project_id, draws=True)
        )
        given = DecisionInputs(context, np.random.default_rng(0))
        plan = decide(self.policy, PlanningView(reader.copy, found), call, given).plan
        assert plan
        return lambda: claims.claim(self.store, plan, claims.Claimant.of_select(call, context))

    def release(self, *names, context=None):
        return claims.release(self.store, [uid(name) for name in names], context)

    def set_quota(self, project, **limits):
        make_change(
            self.store, lambda change, _: change.batch_for(1).quotas.append(QuotaChange(project, limits))
        )

    def reserve(self, name, project, spec, count, until=None):
        return create_reservation(self.store, self.policy, Reservation.of(name, project, spec, count, until))

    def keep_reservations(self):
        self.worker.keep_up()
        ReservationKeeper(self.worker, SimpleNamespace(current=lambda: self.policy)).keep()

    def places(self, name):
        (found,) = (each for each in self.dump().reservations if each.name == name)
        return sorted(each.node for each in found.places)

    def end_lease(self, name):
        self.store.redis.zadd(self.store.key("leases"), {uid(name): 0}, xx=True)

    def fall_silent(self, node):
        self.store.redis.zadd(self.store.key("beats"), {node: 0}, xx=True)

    def dump(self):
        return api.dump_fleet(self.config)

    def claims(self):
        return claims_in(self.dump())

    def used(self, node, pool="VCPU"):
        """As a worker sees it."""
        self.worker.keep_up()
        table = self.worker.table
        return int((table.reported(pool) + table.pending(pool))[table.row_of[node]])
