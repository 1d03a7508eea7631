"""Policies that Nova lacks, each off by default."""

import time

import pytest

from scheduler_daemon import api
from scheduler_daemon.store.audit import Audit
from scheduler_daemon.store.claims import ClaimRefused
from tests.builders import GB, group, instance, node, spec, uid

RACKS = [
    api.Aggregate(name="r1", hosts=["h1", "h2"], metadata={"rack": "r1", "availability_zone": "z"}),
    api.Aggregate(name="r2", hosts=["h3", "h4"], metadata={"rack": "r2"}),
]


@pytest.mark.parametrize(("by_share", "winner"), [(False, "large"), (True, "empty")])
def test_by_share_an_empty_host_beats_a_large_one_that_is_half_used(new_ledger, by_share, winner):
    ledger = new_ledger(filter_scheduler={"weigh_by_share": by_share})
    ledger.load(
        node("large", instance("a", 128, 1024 * GB), vcpus=256, ram=2048 * GB),
        node("empty", vcpus=64, ram=512 * GB),
    )
    assert ledger.place(spec(), "b") == [winner]


@pytest.mark.parametrize(("expiry", "later"), [(0, "busy"), (600, "empty")])
def test_a_failure_mark_expires_and_a_new_failure_renews_it(new_ledger, expiry, later):
    ledger = new_ledger(filter_scheduler={"build_failure_expiry": expiry})
    busy, marked = node("busy", instance("a", 4, 4 * GB)), node("empty", failed_builds=1)
    ledger.load(busy, marked)
    assert ledger.place(spec(), "b") == ["busy"]
    ledger.load(api.NodeEntry(marked, last_failed_build=int(time.time()) - 601))
    ledger.agent.report(node("empty", failed_builds=1, metrics={"load": 1}))
    assert ledger.place(spec(), "c") == [later]
    ledger.agent.report(node("empty", failed_builds=2))
    assert ledger.place(spec(), "d") == ["busy"]


def spread(key="rack", most=None):
    rules = api.GroupRules(spread_by=key, max_server_per_domain=most)
    return spec(instance_group=api.ServerGroup(policy="anti-affinity", uuid=uid("g"), rules=rules))


@pytest.fixture
def racks(ledger):
    ledger.load(*(node(f"h{number}") for number in range(1, 6)), aggregates=RACKS)
    return ledger


@pytest.mark.parametrize(
    ("request_", "hosts"),
    [
        (spread(), "h1 h3"),
        (spread(most=2), "h1 h2 h3 h4"),
        (spread("availability_zone"), "h1 h3"),
        (spec(instance_group=group(), scheduler_hints={"spread_by": ["rack"]}), "h1 h3"),
    ],
)
def test_members_are_spread_by_an_aggregate_key(racks, request_, hosts):
    assert racks.place(request_, *hosts.split()) == hosts.split()
    with pytest.raises(api.NoValidHost, match="with room for the group"):
        racks.place(request_, "one more")


def test_the_claim_keeps_parallel_requests_out_of_one_rack(racks):
    second = racks.plan(spread(), "b")
    assert racks.claim(spread(), "a", "h2")
    with pytest.raises(ClaimRefused, match="group policy"):
        second()
    assert racks.place(spread(), "b") == ["h3"]


def test_a_member_may_move_within_its_rack_and_audit_sees_a_shared_one(racks):
    racks.load(node("h1", instance("a", group="g")), node("h3", instance("b", group="g")))
    assert [racks.claim(spread(), "a", host) for host in ("h4", "h5", "h2")] == [False, False, True]
    assert Audit(racks.store, {}).findings() == []
    racks.load(node("h4", instance("c", group="g")))
    assert [each.detail for each in Audit(racks.store, {}).findings()] == [
        "anti-affinity allows 1 on a rack, but it has 2 on r2"
    ]
