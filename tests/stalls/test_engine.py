"""The engine's work follows what has changed, and every search ends."""

import itertools
import math
import random
import tracemalloc
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

from scheduler_daemon import api
from scheduler_daemon.analysis.capacity import room_for
from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.filters import parts
from scheduler_daemon.fit import assignment, provider_search
from scheduler_daemon.fleet import column_cache
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.summary import summarize
from scheduler_daemon.model.ledger import Claim, NodeState
from scheduler_daemon.rules import request
from tests.builders import fleet, instance, node, spec, uid
from tests.stalls import inputs

POLICY = Policy(api.Config().settings)


def decided(offline, wanted, count=1, deadline=math.inf, explain=False):
    call = api.SelectCall(wanted, [uid(number) for number in range(count)])
    given = DecisionInputs(api.Context(), np.random.default_rng(0), deadline, explain=explain)
    return decide(POLICY, offline.view(wanted.group_uuid), call, given)


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or real(*given))
    return calls


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def test_counting_ends_a_hopeless_search_for_providers_at_once(monkeypatch):
    steps = spy(monkeypatch, provider_search.Search, "_next_states")
    assert "50 lack providers" in str(
        decided(OfflineFleet(inputs.unlike_gpu_hosts(50)), inputs.gpu_groups()).failure
    )
    assert len(steps) < 50 * 20


def test_a_search_ends_at_the_deadline(monkeypatch):
    searches = spy(monkeypatch, assignment, "allocate")
    monkeypatch.setattr(request, "time", Mock(monotonic=lambda: len(searches)))
    with pytest.raises(api.SchedulerBusy, match="did not end within"):
        decided(OfflineFleet(inputs.unlike_gpu_hosts(50)), inputs.gpu_groups(), deadline=5)
    assert len(searches) == 6


@pytest.mark.parametrize("seed", range(12))
def test_shared_pools_are_judged_without_a_search_as_the_search_judges_them(seed, monkeypatch):
    rng, names = random.Random(seed), [f"h{number}" for number in range(24)]

    def disk():
        return {
            "DISK_GB": api.Inventory(
                rng.choice([30, 60]), max_unit=rng.choice([20, 60]), step_size=rng.choice([1, 10])
            )
        }

    def host(name):
        inventory = {
            "VCPU": api.Inventory(8),
            "MEMORY_MB": api.Inventory(8192),
            **rng.choice([{}, {}, disk()]),
        }
        running = api.Instance(uid(name), {"VCPU": 1, "DISK_GB": rng.choice([0, 0, 5])})
        return node(name, running, inventory=inventory)

    pools = [
        api.Aggregate(
            name=f"p{at}",
            hosts=rng.sample(names, 6),
            providers=[api.Provider(name=f"p{at}", inventory=disk())],
        )
        for at in range(5)
    ]
    snapshot = fleet(*map(host, names), aggregates=pools)

    def outcomes():
        sizes = itertools.product((5, 10, 25, 50), (1, 4))
        decisions = (
            decided(OfflineFleet(snapshot), spec(disk=size), count, explain=True) for size, count in sizes
        )
        return [(each.selections, [host.node for host in each.explanation.passed]) for each in decisions]

    searches = spy(monkeypatch, parts, "_search")
    quick = outcomes()
    assert not searches
    monkeypatch.setattr(parts, "_classes_are_independent", lambda *given: False)
    assert (outcomes(), bool(searches)) == (quick, True)


def test_a_change_has_only_its_rows_worked_out_again(monkeypatch):
    offline, sizes = OfflineFleet(inputs.racks(500, 10)), []
    wanted = spec(availability_zone="nova", extra_specs={"trait:CUSTOM_X": "forbidden"})
    decided(offline, wanted)
    get = column_cache.ColumnCache.get

    def counting(cache, key, aspect, update, **options):
        return get(
            cache, key, aspect, lambda old, rows: sizes.append(len(rows)) or update(old, rows), **options
        )

    monkeypatch.setattr(column_cache.ColumnCache, "get", counting)
    offline.table.put_node("new", node("new", ram=2**20).packed_facts())
    offline.table.put_state("new", NodeState())
    offline.table.put_aggregate(
        uid("r0"), api.Aggregate(name="edited", hosts=["h1", "h2"], metadata={"a": "b"})
    )
    assert decided(offline, wanted).selections[0][0].node == "new"
    assert max(sizes) == 3


def churn(offline, numbers):
    """Add, use and remove hosts, each with a class and a trait of its own."""
    for number in numbers:
        name, custom = f"n{number}", f"CUSTOM_{number}"
        inventory = {**node(name).inventory, custom: api.Inventory(1)}
        offline.table.put_node(name, node(name, inventory=inventory, traits=[custom]).packed_facts())
        offline.table.put_state(name, NodeState())
        assert decided(offline, spec(extra_specs={f"resources:{custom}": "1"})).selections[0][0].node == name
        offline.table.remove_node(name)


def test_names_that_keep_changing_leak_nothing(monkeypatch):
    monkeypatch.setattr(column_cache, "MAX_BYTES", 200_000)
    offline = OfflineFleet(inputs.racks(20, 10))
    many, few = (peak_megabytes(partial(churn, offline, each)) for each in (range(1500), range(1500, 2000)))
    assert many < 1.5 * few


def test_memory_for_capacity_and_for_a_summary_grows_with_the_fleet():
    def work(hosts):
        nodes = (node(f"h{at}", inventory={f"CUSTOM_{at}": api.Inventory(1)}) for at in range(hosts))
        racked, unlike = OfflineFleet(inputs.racks(hosts, 10)), OfflineFleet(fleet(*nodes))
        return peak_megabytes(
            lambda: (room_for(POLICY, racked.view(), spec()), summarize(Fleet(unlike.table)))
        )

    assert work(4000) < 6 * work(1000)


def test_a_view_and_its_forks_leave_what_is_under_them_as_it_was():
    offline = OfflineFleet(fleet(node("h1", instance("a", 2)), node("h2")))

    def used(table):
        return Fleet(table).pool("VCPU").used.tolist()

    (view := offline.view()).assume(Claim("h2", instance("a", 2)))
    assert (used(view), {each.host for each in view.nodes_of(uid("a"))}) == ([2, 2], {"h1", "h2"})
    (fork := view.fork()).evict(uid("a"))
    assert (
        used(fork),
        {each.host for each in fork.nodes_of(uid("a"))},
        fork.instances(0),
        fork.instances(1),
    ) == (
        [0, 0],
        set(),
        {},
        {},
    )
    assert (used(view), used(offline.table), offline.table.claims) == ([2, 2], [2, 0], {})
