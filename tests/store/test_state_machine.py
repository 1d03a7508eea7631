"""Random histories against the real scripts on real Redis, each step compared with `ledger_model`."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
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
from msgspec import structs

from scheduler_daemon import api
from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.ledger import Plan
from scheduler_daemon.store import claims
from scheduler_daemon.store import hosts as stored_hosts
from scheduler_daemon.store.feed import FeedReader, Lookup
from scheduler_daemon.store.mirror import StoreMirror
from tests.builders import GB, group, instance, node, spec, uid
from tests.store.ledger import Ledger
from tests.store.ledger_model import Group, Holding, LedgerModel, Request, Size

HOSTS = {"n1": "h1", "n2": "h1", "n3": "h2", "n4": "h3", "n5": "h4"}
CAPACITY = Size(4, 4)
GROUPS = {
    "a": Group("apart", 1),
    "p": Group("pairs", 2),
    "r": Group("racked", 1, 1),
    "t": Group("together", None),
    "x": None,
}
NAMES = [f"{kind}{number}" for kind in GROUPS for number in range(3)]  # the letter is the instance's group

nodes = st.sampled_from(list(HOSTS))
hosts = st.sampled_from(sorted(set(HOSTS.values())))
names = st.sampled_from(NAMES)
sizes = st.sampled_from([Size(1, 1), Size(2, 1), Size(1, 3), Size(3, 2), Size(4, 4)])
request_ids = st.sampled_from(["first", "second"])
tenants = st.sampled_from(["red", "blue"])
racks = st.fixed_dictionaries(
    {host: st.sampled_from(["r1", "r2", "r3"]) for host in sorted({*HOSTS.values()})}
)


@st.composite
def requests(draw, most=3, kinds=tuple(GROUPS)):
    kind = draw(st.sampled_from(kinds))
    of_kind = st.sampled_from([name for name in NAMES if name[0] == kind])
    return Request(
        instances=tuple(draw(st.lists(of_kind, min_size=1, max_size=most, unique=True))),
        holding=Holding(draw(sizes), GROUPS[kind]),
        ignored_host=draw(st.none() | hosts),
        listed=draw(st.sampled_from([(), (), ("x0",)])) if GROUPS[kind] else (),
        group_hosts=draw(st.sampled_from([(), (), ("h2",)])) if kind == "t" else (),
        tenant=draw(tenants),
        request_id=draw(request_ids),
    )


def spec_of(request):
    size, policy = request.holding
    server_group = policy and group(
        "anti-affinity" if policy.most else "affinity",
        policy.name,
        request.listed,
        policy.most,
        request.group_hosts,
    )
    if policy and policy.in_rack:
        server_group = structs.replace(server_group, rules=api.GroupRules(spread_by="rack"))
    ignored = [request.ignored_host] if request.ignored_host else []
    return spec(
        size.vcpus,
        size.ram_gb * GB,
        instance_group=server_group,
        ignore_hosts=ignored,
        project_id=request.tenant,
    )


class Planned(NamedTuple):
    request: Request
    plan: Plan
    claimant: claims.Claimant
    down: frozenset


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.ledger = Ledger(
            url,
            DEFAULT={"service_down_time": 3600},
            scheduler={"request_deadline": 10},
            store={"save_changes": False},
        )
        self.workers = [self.ledger.worker, self.ledger.new_worker()]
        self.planner = FeedReader(self.ledger.store, StoreMirror)
        self.model = LedgerModel(HOSTS, CAPACITY)
        self.asked, self.plans, self.runs, self.forgotten = [], [], {}, set()

    def teardown(self):
        redis = self.ledger.store.redis
        for key in redis.keys(self.ledger.store.key("*")):
            redis.delete(key)
        self.ledger.agent.close()
        self.ledger.store.close()
        for worker in self.workers:
            worker.store.close()

    @initialize(running=st.dictionaries(names, st.tuples(nodes, sizes), max_size=5), racks=racks)
    def start(self, running, racks):
        self.load(racks, {})
        for each in HOSTS:
            listed = {
                name: Holding(size, GROUPS[name[0]]) for name, (on, size) in running.items() if on == each
            }
            self._report(each, listed)

    @rule(racks=racks, owners=st.dictionaries(hosts, tenants, max_size=1))
    def load(self, racks, owners):
        """Every plan that was made before is then refused."""
        facts = {host: {"rack": rack} for host, rack in racks.items()}
        for host, tenant in owners.items():
            facts[host]["filter_tenant_id"] = tenant
        self.ledger.load(
            aggregates=[api.Aggregate(name=host, hosts=[host], metadata=facts[host]) for host in facts]
        )
        if (racks, owners) != (self.model.racks, self.model.owners):
            while self.plans:
                with pytest.raises(claims.AggregatesChanged):
                    claims.claim(self.ledger.store, *self.plans.pop()[1:3])
        self.model.racks, self.model.owners = racks, owners

    @rule(request=requests(), worker=st.integers(0, 1))
    def select(self, request, worker):
        self.asked.append(request)
        superseded = any(self.model.keeps(request, name) == set() for name in request.instances)
        try:
            choices = self.ledger.choices(
                spec_of(request),
                *request.instances,
                request_id=request.request_id,
                worker=self.workers[worker],
            )
        except api.RequestSuperseded:
            assert superseded
        except api.NoValidHost:
            assert not superseded
            assert self.model.may_run_out(request), "there was room"
        else:
            self.model = self.model.after(request, [primary for primary, *_ in choices])
            assert self.model, f"the rules forbid {choices}"
            for name, (_, *alternates) in zip(request.instances, choices, strict=True):
                for each in alternates:
                    assert deepcopy(self.model).claim(replace(request, instances=(name,)), each), choices

    @precondition(lambda self: self.asked)
    @rule(data=st.data(), request_id=st.none() | request_ids, worker=st.integers(0, 1))
    def repeat(self, data, request_id, worker):
        request = data.draw(st.sampled_from(self.asked[-4:]))
        self._shorten_leases()
        renewed = [name for name in request.instances if self.model.renews(request, name)]
        self.select(replace(request, request_id=request_id or request.request_id), worker)
        if len(renewed) == len(request.instances):
            assert all(self._has_fresh_lease(name) for name in renewed)

    @rule(request=requests(most=1), on=nodes)
    def claim(self, request, on):
        (name,) = request.instances
        self._shorten_leases()
        held = self.ledger.claim(spec_of(request), name, on)
        assert held == self.model.claim(request, on)
        assert self._has_fresh_lease(name) == held

    @precondition(lambda self: self.model.claims)
    @rule(data=st.data(), on=nodes)
    def claim_an_alternate_or_renew(self, data, on):
        name = data.draw(st.sampled_from(sorted(self.model.claims)))
        self.claim(Request((name,), self.model.claims[name].holding), on)

    @rule(request=requests())
    def plan(self, request):
        """As a worker does that is then slow to claim."""
        if any(self.model.keeps(request, name) is not None for name in request.instances):
            return
        call = api.SelectCall(spec_of(request), [uid(name) for name in request.instances])
        context = api.Context(request_id=request.request_id)
        found = self.planner.catch_up(Lookup(call.mentioned_instances(), call.spec.group_uuid))
        given = DecisionInputs(context, np.random.default_rng(0))
        if plan := decide(self.ledger.policy, PlanningView(self.planner.copy, found), call, given).plan:
            self.asked.append(request)
            self.plans.append(
                Planned(request, plan, claims.Claimant.of_select(call, context), frozenset(self.model.down))
            )

    @precondition(lambda self: self.plans)
    @rule(data=st.data())
    def claim_a_stale_plan(self, data):
        """The plan is kept, since a script may also run twice."""
        self._commit(data.draw(st.sampled_from(self.plans[-4:])))

    @rule(data=st.data(), kind=st.sampled_from(list(GROUPS)))
    def race(self, data, kind):
        first = len(self.plans)
        for request in data.draw(st.lists(requests(most=2, kinds=[kind]), min_size=2, max_size=3)):
            self.plan(request)
        for planned in self.plans[first:]:
            self._commit(planned)

    @rule(request=requests(most=1, kinds="aprt"), number=st.integers(0, 2), on=nodes, dies=st.booleans())
    def overtake_a_plan_with_a_member(self, request, number, on, dies):
        first = len(self.plans)
        self.plan(request)
        self.report_unasked(on, f"{request.instances[0][0]}{number}", Size(1, 1))
        if dies:
            self.fall_silent(on)
        for planned in self.plans[first:]:
            self._commit(planned)

    @rule(released=st.lists(names, min_size=1, max_size=4, unique=True))
    def release(self, released):
        assert self.ledger.release(*released) == sum(self.model.drop(name) for name in released)

    @precondition(lambda self: self.model.claims)
    @rule(data=st.data())
    def expire(self, data):
        name = data.draw(st.sampled_from(sorted(self.model.claims)))
        self.ledger.end_lease(name)
        if self.model.claims[name].node in self.model.down:
            self.ledger.worker.keep_up()
            self._shorten_leases()  # or the agent's return would end it at some later step
        else:
            self.model.drop(name)

    @precondition(lambda self: self.model.claims)
    @rule(data=st.data(), other_size=st.none() | sizes)
    def build(self, data, other_size):
        name = data.draw(st.sampled_from(sorted(self.model.claims)))
        claim = self.model.claims[name]
        holding = claim.holding._replace(size=other_size or claim.holding.size)
        self._report(claim.node, {**self.model.reported[claim.node], name: holding})

    @rule(on=nodes, name=names, size=sizes)
    def report_unasked(self, on, name, size):
        self._report(on, {**self.model.reported[on], name: Holding(size, GROUPS[name[0]])})

    @precondition(lambda self: self._running())
    @rule(data=st.data())
    def delete(self, data):
        on, name = data.draw(st.sampled_from(self._running()))
        self._report(on, {each: held for each, held in self.model.reported[on].items() if each != name})

    @precondition(lambda self: self._running())
    @rule(data=st.data(), new_size=st.none() | sizes, way=st.sampled_from(["away", "anywhere", "in place"]))
    def move_or_resize(self, data, new_size, way):
        on, name = data.draw(st.sampled_from(self._running()))
        holding = self.model.reported[on][name]
        request = Request((name,), holding._replace(size=new_size or holding.size), request_id="move")
        if way == "in place":
            self.claim(request, on)
        else:
            self.select(replace(request, ignored_host=HOSTS[on] if way == "away" else None), 0)

    @precondition(lambda self: len(self.model.down) < 2)
    @rule(on=nodes)
    def fall_silent(self, on):
        self.ledger.fall_silent(on)
        self.model.down.add(on)

    @precondition(lambda self: self.model.down)
    @rule(data=st.data(), together=st.booleans())
    def evacuate(self, data, together):
        on = data.draw(st.sampled_from(sorted(self.model.down)))
        for kind, policy in GROUPS.items():
            guests = [name for name in sorted(self.model.reported[on]) if name[0] == kind]
            for batch in [guests] if together and guests else [[name] for name in guests]:
                self.select(Request(tuple(batch), Holding(Size(1, 1), policy), request_id="rescue"), 0)

    @precondition(lambda self: any(on in self.model.down for on, _ in self._running()))
    @rule(data=st.data())
    def forget(self, data):
        on, name = data.draw(
            st.sampled_from([each for each in self._running() if each[0] in self.model.down])
        )
        stored_hosts.forget(self.ledger.store, [(on, uid(name))])
        self.model.forget(name, on)
        self.forgotten.add(on)

    @precondition(lambda self: self.model.down)
    @rule()
    def heartbeat(self):
        """A host whose instance was forgotten reports it again."""
        self.ledger.agent.heartbeat()
        self.model.down.clear()
        for on in sorted(self.forgotten, key=list(HOSTS).index):
            self.model.report(on, self.runs[on])
        self.forgotten.clear()

    @invariant()
    def a_worker_sees_what_the_model_holds(self):
        self.ledger.worker.keep_up()
        table = self.ledger.worker.table
        vcpus, ram = (table.reported(pool) + table.pending(pool) for pool in ("VCPU", "MEMORY_MB"))
        assert {name: Size(vcpus[row], ram[row] / GB) for name, row in table.row_of.items()} == {
            name: self.model.used(name) for name in HOSTS
        }
        assert {uuid: claim.node for uuid, claim in table.claims.items()} == {
            uid(name): claim.node for name, claim in self.model.claims.items()
        }

    @invariant()
    def each_claim_has_a_lease(self):
        leased = self.ledger.store.redis.zrange(self.ledger.store.key("leases"), 0, -1)
        assert {uuid.decode() for uuid in leased} == {uid(name) for name in self.model.claims}

    def _commit(self, planned):
        request, plan, claimant, down = planned
        if request.group_hosts and down != self.model.down:
            return  # the plan itself says which of those hosts are dead
        is_repeat = any(self.model.keeps(request, name) is not None for name in request.instances)
        after = None if is_repeat else self.model.after(request, [each.node for each in plan.placements])
        try:
            claims.claim(self.ledger.store, plan, claimant)
        except claims.ClaimRefused:
            # It may not know the rack of a member that has come since.
            assert not after or request.holding.group == GROUPS["r"], "the plan still held"
        else:
            assert after, "the plan no longer held"
            self.model = after

    def _report(self, name, listed):
        instances = [
            instance(each, size.vcpus, size.ram_gb * GB, policy and policy.name)
            for each, (size, policy) in listed.items()
        ]
        self.ledger.agent.report(
            node(HOSTS[name], *instances, node=name, vcpus=CAPACITY.vcpus, ram=CAPACITY.ram_gb * GB)
        )
        self.model.report(name, listed)
        self.runs[name] = dict(listed)
        self.forgotten.discard(name)

    def _running(self):
        return sorted((on, name) for on, listed in self.model.reported.items() for name in listed)

    def _shorten_leases(self):
        store = self.ledger.store
        self._short_lease_end = (store.redis.time()[0] + 300) * 1000
        if self.model.claims:
            ends = {uid(name): self._short_lease_end for name in self.model.claims}
            store.redis.zadd(store.key("leases"), ends, xx=True)

    def _has_fresh_lease(self, name):
        store = self.ledger.store
        return (store.redis.zscore(store.key("leases"), uid(name)) or 0) > self._short_lease_end


def test_the_scripts_keep_the_ledgers_rules(redis_server):
    run_state_machine_as_test(
        lambda: LedgerMachine(redis_server.url),
        settings=settings(
            max_examples=80,
            stateful_step_count=50,
            derandomize=True,
            database=None,
            phases=[Phase.generate],  # shrinking takes minutes, and would end as a timeout with no history
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
