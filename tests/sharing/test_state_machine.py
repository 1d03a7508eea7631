"""Random histories of quotas, reservations and preemption on real Redis, each step checked by `model`."""

import itertools
from collections import Counter
from contextlib import suppress

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from scheduler_daemon import api
from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.sharing import Account
from scheduler_daemon.service.reservation_changes import end_reservation
from scheduler_daemon.store import claims
from scheduler_daemon.store.audit import Audit
from scheduler_daemon.store.changes import make_change
from scheduler_daemon.store.feed import FeedReader, Lookup
from scheduler_daemon.store.mirror import StoreMirror
from scheduler_daemon.store.quotas import read_accounts
from tests.builders import instance, node, spec, uid
from tests.sharing.model import CLASSES, Guest, SharingModel, total, within
from tests.store.ledger import Ledger

RACKS = {"a": "r1", "b": "r1", "c": "r2"}
CAPACITY = (6, 6)
RACKED = api.ServerGroup(policy="affinity", uuid=uid("racked"), rules=api.GroupRules(within="rack"))

projects = st.sampled_from(["red", "blue"])
sizes = st.sampled_from([(1, 1), (2, 2), (1, 3), (3, 2), (4, 4)])
counts = st.sampled_from([1, 1, 2, 3])
guests = st.builds(Guest, sizes, projects, st.booleans(), st.none(), st.sampled_from([False] * 4 + [True]))


def spec_of(guest, preempt=False):
    return spec(
        *guest.size,
        project_id=guest.project,
        preemptible=guest.preemptible,
        preempt=preempt,
        reservation=guest.reservation,
        instance_group=RACKED if guest.racked else None,
    )


class SharingMachine(RuleBasedStateMachine):
    def __init__(self, url, seen):
        super().__init__()
        self.seen = seen
        self.ledger = Ledger(url, DEFAULT={"service_down_time": 3600}, store={"save_changes": False})
        self.model, self.numbers, self.name_of = SharingModel(RACKS, CAPACITY), itertools.count(), {}
        self.planner, self.plans, self.reserved_size = FeedReader(self.ledger.store, StoreMirror), [], {}

    def teardown(self):
        assert [
            each for each in Audit(self.ledger.store, {}).findings() if each.kind != "overcommitted"
        ] == []
        for each in (self.ledger.agent, self.ledger.store, self.ledger.worker.store):
            each.close()

    @initialize()
    def start(self):
        racks = {rack: [each for each in RACKS if RACKS[each] == rack] for rack in RACKS.values()}
        self.ledger.load(
            aggregates=[
                api.Aggregate(name=rack, hosts=hosts, metadata={"rack": rack})
                for rack, hosts in racks.items()
            ]
        )
        for each in RACKS:
            self._report(each)

    @rule(guest=guests, count=counts, preempt=st.booleans())
    def select(self, guest, count, preempt):
        call, model = self._call(guest, count, preempt), self.model
        is_over = not guest.preemptible and model.is_over_quota(guest.project, total([guest.size] * count))
        fits_as_it_is = count == 1 and any(model.fits(each, guest, evicting=False) for each in RACKS)
        try:
            decision = self.ledger.worker.place(api.Context(), call)
        except api.SchedulerBusy:
            assert guest.reservation
            assert model.named_by
            return
        self.seen[type(decision.failure).__name__] += 1
        assert isinstance(decision.failure, api.QuotaExceeded) == is_over
        if not decision.failure:
            victims = [victim for each, *_ in decision.selections for victim in each.evict]
            assert not victims or (preempt and not fits_as_it_is), "nobody needed to be evicted"
            self._note(guest, call, decision)
        elif count == 1 and not is_over and not self._is_used_up(guest):
            assert not any(model.fits(each, guest, evicting=preempt) for each in RACKS), "there was room"

    @rule(size=sizes, project=projects, count=counts)
    def borrow(self, size, project, count):
        self.select(Guest(size, project, preemptible=True), count, preempt=False)

    @precondition(lambda self: self.model.places)
    @rule(data=st.data(), count=st.integers(1, 2), preempt=st.booleans())
    def draw(self, data, count, preempt):
        self.select(self._drawing(data), count, preempt)

    @rule(data=st.data(), guest=guests, count=counts, draws=st.booleans())
    def plan(self, data, guest, count, draws):
        """As a worker does that is then slow to claim."""
        guest = self._drawing(data) if draws and self.model.places else guest
        call = self._call(guest, count, preempt=True)
        found = self.planner.catch_up(
            Lookup(call.instances, call.spec.group_uuid, None, guest.project, draws=True)
        )
        inputs = DecisionInputs(api.Context(), np.random.default_rng(0))
        with suppress(api.SchedulerBusy):
            decision = decide(self.ledger.policy, PlanningView(self.planner.copy, found), call, inputs)
            self.plans += [(guest, call, decision)] * bool(decision.plan)

    @precondition(lambda self: self.plans)
    @rule()
    def claim_a_stale_plan(self):
        guest, call, decision = self.plans.pop(0)
        try:
            claims.claim(self.ledger.store, decision.plan, claims.Claimant.of_select(call, api.Context()))
        except (claims.ClaimRefused, api.QuotaExceeded, api.NoValidHost) as refusal:
            self.seen[getattr(refusal, "reason", "past a limit")] += 1
        else:
            self._note(guest, call, decision)

    @rule(data=st.data(), rivals=st.lists(st.tuples(guests, counts, st.booleans()), min_size=2, max_size=3))
    def race(self, data, rivals):
        for each in rivals:
            self.plan(data, *each)
        while self.plans:
            self.claim_a_stale_plan()

    @rule(data=st.data(), project=projects)
    def race_for_the_last_of_a_quota(self, data, project):
        self.set_quota(project, self.model.use(project)[0] + 1)
        self.race(data, [(Guest((1, 1), project), 1, False)] * 2)
        self.set_quota(project, 12)

    @precondition(lambda self: self.model.pending)
    @rule(data=st.data())
    def build(self, data):
        name = data.draw(st.sampled_from(sorted(self.model.pending)))
        self.model.confirm(name)
        self._report(self.model.node_of[name])

    @precondition(lambda self: self.model.guests)
    @rule(data=st.data(), expires=st.booleans(), is_victim=st.booleans())
    def end(self, data, expires, is_victim):
        name = data.draw(st.sampled_from(sorted((is_victim and self.model.named_by) or self.model.guests)))
        on, is_pending = self.model.node_of[name], name in self.model.pending
        self.model.remove(name)
        if not is_pending:
            self._report(on)
        elif expires:
            self.ledger.end_lease(name)
        else:
            self.ledger.release(name)

    @rule(project=projects, limit=st.integers(3, 12))
    def set_quota(self, project, limit):
        self.ledger.set_quota(project, VCPU=limit)
        self.model.quotas[project] = limit

    @precondition(lambda self: len(self.model.places) < 2)
    @rule(project=projects, size=sizes, count=st.integers(1, 2))
    def reserve(self, project, size, count):
        with suppress(api.NoValidHost):
            made = self.ledger.reserve(name := f"held-{next(self.numbers)}", project, spec(*size), count)
            assert len(made.places) == count
            self.reserved_size[name] = size, count
            self._read_places()

    @precondition(lambda self: len(self.model.places) == 2)
    @rule()
    def give_up_a_reservation(self):
        end_reservation(self.ledger.store, min(self.model.places))
        self._read_places()

    @precondition(lambda self: self.model.places)
    @rule(disabled=st.sets(st.sampled_from(sorted(RACKS)), max_size=1))
    def disable_and_keep(self, disabled):
        flags = {each: {"disabled": each in disabled} for each in RACKS}
        make_change(self.ledger.store, lambda change, _: change.batch_for(1).flags.update(flags))
        self.model.disabled = disabled
        self.ledger.keep_reservations()
        self._read_places()
        assert disabled.isdisjoint(on for _, places in self.model.places.values() for on, _ in places)

    @invariant()
    def the_store_agrees_with_the_model(self):
        self.ledger.worker.keep_up()
        model, table, accounts = self.model, self.ledger.worker.table, read_accounts(self.ledger.store)
        model.check()
        assert {self.name_of[each] for each in table.victims} == model.named_by.keys()
        for project in ("red", "blue"):
            assert tuple(accounts.get(project, Account()).held.get(each, 0) for each in CLASSES) == model.use(
                project
            )
        for on, row in table.row_of.items():
            used = tuple(table.records[row].used(each) for each in CLASSES)
            assert within(model.staying(on), used)
            assert within(model.lasting(on), used)

    def _drawing(self, data):
        name = data.draw(st.sampled_from(sorted(self.model.places)))
        return Guest(self.reserved_size[name][0], self.model.places[name][0], reservation=name)

    def _is_used_up(self, guest):
        drawn = sum(each.reservation == guest.reservation for each in self.model.guests.values())
        return guest.reservation and drawn >= self.reserved_size[guest.reservation][1]

    def _call(self, guest, count, preempt):
        names = [f"i{next(self.numbers)}" for _ in range(count)]
        self.name_of |= {uid(each): each for each in names}
        return api.SelectCall(spec_of(guest, preempt), list(map(uid, names)))

    def _note(self, guest, call, decision):
        primaries = zip(call.instances, decision.selections, strict=True)
        placed = [
            (self.name_of[uuid], each.node, [*map(self.name_of.get, each.evict)])
            for uuid, (each, *_) in primaries
        ]
        self.model.claim(guest, placed)
        self.seen.update(
            evicted=any(victims for *_, victims in placed),
            drawn=bool(guest.reservation),
            borrowed=decision.plan.borrows,
        )

    def _read_places(self):
        self.model.places = {
            each.name: (
                each.project_id,
                [(place.node, tuple(map(place.resources.get, CLASSES))) for place in each.places],
            )
            for each in self.ledger.dump().reservations
        }

    def _report(self, on):
        """The agent knows nothing of projects."""
        running = [
            instance(name, *each.size)
            for name, each in self.model.on(on).items()
            if name not in self.model.pending
        ]
        self.ledger.agent.report(node(on, *running, vcpus=CAPACITY[0], ram=CAPACITY[1]))


def test_the_scripts_keep_the_rules_of_sharing(redis_server):
    seen = Counter()
    run_state_machine_as_test(
        lambda: SharingMachine(redis_server.url, seen),
        settings=settings(
            max_examples=80,
            stateful_step_count=50,
            derandomize=True,
            database=None,
            phases=[Phase.generate],
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    reached = ("evicted", "drawn", "borrowed", "QuotaExceeded", "victim taken", "past a limit")
    assert all(seen[each] for each in reached), seen
