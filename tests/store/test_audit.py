import json

import pytest

from scheduler_daemon import api
from scheduler_daemon.store.audit import Audit
from tests.builders import group, instance, node, spec, uid


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("scheduler_daemon.store.audit._SECOND_LOOK_SECONDS", 0)


@pytest.fixture
def busy(ledger):
    """a runs on h1 and is being resized there; b is claimed on h:2. Both are in the group g."""
    ledger.load(node("h1", instance("a", 2, group="g")), node("h:2"))
    assert ledger.claim(spec(3, instance_group=group()), "a", "h1")
    assert ledger.place(spec(instance_group=group()), "b") == ["h:2"]
    return ledger


def findings(ledger):
    return [
        (each.kind, each.subject, each.detail)
        for each in Audit(ledger.store, ledger.policy.ratio_keys).findings()
    ]


def change_state(redis, key, **fields):
    redis.hset(key("states"), "h1", json.dumps(json.loads(redis.hget(key("states"), "h1")) | fields))


def contents(ledger):
    tables = ("where", "policies", f"group/{uid('g')}", "claims")
    sets = [ledger.store.redis.smembers(ledger.store.key(f"claimed/{name}")) for name in ("h1", "h%3A2")]
    states = {name: json.loads(packed) for name, packed in ledger.store.scan("states").items()}
    return [
        *map(ledger.store.scan, tables),
        sets,
        states,
        ledger.store.redis.zcard(ledger.store.key("leases")),
    ]


@pytest.mark.parametrize(
    ("damage", "kind", "detail"),
    [
        (
            lambda r, key: change_state(r, key, reported={"VCPU": 7}),
            "drift",
            "reported VCPU is stored as 7, but is 2",
        ),
        (lambda r, key: change_state(r, key, pending={}), "drift", "pending VCPU is stored as 0, but is 1"),
        (lambda r, key: change_state(r, key, claims=5), "drift", "pending claims is stored as 5, but is 1"),
        (lambda r, key: r.zrem(key("leases"), uid("b")), "drift", "has no lease"),
        (lambda r, key: r.zadd(key("leases"), {uid("x"): 2**50}), "dangling", "has a lease but no claim"),
        (lambda r, key: r.hdel(key("where"), uid("a")), "drift", "is indexed on no node, but reported by h1"),
        (lambda r, key: r.hset(key("where"), uid("x"), '["gone"]'), "dangling", "is indexed on gone"),
        (lambda r, key: r.delete(key(f"group/{uid('g')}")), "drift", "miscounted as a member"),
        (lambda r, key: r.hset(key(f"group/{uid('g')}"), uid("x"), 1), "dangling", "miscounted as a member"),
        (lambda r, key: r.delete(key("claimed/h%3A2")), "drift", "missing from the index of h:2"),
        (lambda r, key: r.sadd(key("claimed/h1"), uid("b")), "dangling", "which has none there"),
    ],
)
def test_damage_is_found_and_repaired(busy, damage, kind, detail):
    assert findings(busy) == []
    before = contents(busy)
    damage(busy.store.redis, busy.store.key)
    audit = Audit(busy.store, {})
    assert any(each.kind == kind and detail in each.detail and each.repairable for each in audit.findings())
    audit.repair()
    assert (findings(busy), contents(busy)) == ([], before)


def test_a_repair_ends_claims_that_have_expired_or_have_no_node(busy):
    busy.end_lease("a")
    for table in ("nodes", "states", "instances"):
        busy.store.redis.hdel(busy.store.key(table), "h:2")
    audit = Audit(busy.store, {})
    assert [(each.kind, each.subject) for each in audit.findings()] == [
        ("dangling", uid("b")),
        ("expired_claim", uid("a")),
    ]
    audit.repair()
    assert (findings(busy), busy.store.scan("claims"), busy.used("h1")) == ([], {}, 2)


def test_an_overcommitted_node_is_judged_by_the_policys_ratio(new_ledger):
    for filters, expected in (
        ("ComputeFilter", ["holds 9 VCPU, and has room for 8"]),
        ("AggregateCoreFilter", []),
    ):
        ledger = new_ledger(filter_scheduler={"enabled_filters": filters})
        doubled = api.Aggregate(name="a", hosts=["h1"], metadata={"cpu_allocation_ratio": "2"})
        ledger.load(node("h1", instance("a", 9)), aggregates=[doubled])
        assert [detail for *_, detail in findings(ledger)] == expected


def test_a_host_that_breaks_anti_affinity(busy):
    busy.agent.report(node("h:2", instance("b", group="g"), instance("c", group="g")))
    assert findings(busy) == [
        ("broken_group", uid("g"), "anti-affinity allows 1 on a host, but it has 2 on h:2")
    ]


def test_affinity_is_broken_by_a_stray_member_and_not_by_a_moving_one(ledger):
    a, b = instance("a", group="g"), instance("b", group="g")
    ledger.load(node("h1", a), node("h2"))
    assert ledger.place(spec(instance_group=group("affinity")), "b") == ["h1"]
    ledger.load(node("h1", a, b), node("h2", a))
    assert findings(ledger) == []
    ledger.load(node("h1", b))
    assert findings(ledger) == [("broken_group", uid("g"), "affinity, but its members are on h1, h2")]
    ledger.load(node("h1"), node("h2"))
    assert ledger.dump().groups == []


def test_an_aggregates_member_that_matches_no_host(ledger):
    ledger.load(aggregates=[api.Aggregate(name="a", hosts=["H1"])])
    ledger.agent.report(node("h1"))
    assert findings(ledger) == [
        ("dangling", "a", "the aggregate lists H1, which matches no host; did you mean h1?")
    ]


def test_another_prefixs_keys_are_not_ours(new_ledger):
    ours = new_ledger(store={"key_prefix": f"{uid('x')}*"})
    for prefix in (f"{uid('x')}y", f"{uid('x')}*:group/"):
        new_ledger(store={"key_prefix": prefix}).load(node("h1", instance("a", group="g")))
    assert findings(ours) == []
