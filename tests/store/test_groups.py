import pytest

from scheduler_daemon.api import NodeEntry, NoValidHost
from scheduler_daemon.store.claims import ClaimRefused
from tests.builders import GB, group, instance, node, spec, uid


def member(name):
    return instance(name, group="g")


def test_members_are_those_listed_claimed_or_reported(ledger):
    ledger.load(
        node("h1", instance("listed")), node("h2", member("reported")), node("h3"), node("h4", ram=2 * GB)
    )
    asked = spec(instance_group=group(members=["listed"]))
    assert ledger.place(asked, "claimed") == ["h3"]
    assert ledger.place(asked, "a") == ["h4"]
    with pytest.raises(NoValidHost, match="4 already hold the anti-affinity group's limit"):
        ledger.place(asked, "b")


def test_the_policy_holds_with_its_filter_switched_off(new_ledger):
    ledger = new_ledger(filter_scheduler={"enabled_filters": ""})
    ledger.load(node("h1", member("a"), ram=64 * GB), node("h2"))
    assert ledger.place(spec(instance_group=group()), "b") == ["h2"]


def test_the_claim_stops_a_parallel_request_from_breaking_anti_affinity(ledger):
    ledger.load(node("h1"), node("h2"))
    asked = spec(instance_group=group(most=2), ignore_hosts=["h2"])
    first, second, third = (ledger.plan(asked, name) for name in "abc")
    first()
    second()
    with pytest.raises(ClaimRefused, match="group policy"):
        third()


def test_the_claim_stops_a_parallel_request_from_breaking_affinity(ledger):
    ledger.load(node("h1"), node("h2"))
    stale = ledger.plan(spec(instance_group=group("affinity")), "a")
    ledger.place(spec(instance_group=group("affinity"), ignore_hosts=["h1"]), "b")
    with pytest.raises(ClaimRefused, match="group policy"):
        stale()
    assert ledger.place(spec(instance_group=group("affinity")), "a") == ["h2"]


def test_affinity_allows_the_hosts_in_the_request(ledger):
    ledger.load(node("h1", ram=64 * GB), node("h2"))
    assert ledger.place(spec(instance_group=group("affinity", hosts=["h2"])), "a", "b") == ["h2", "h2"]


def test_the_only_member_of_an_affinity_group_may_move(ledger):
    ledger.load(node("h1", member("a")), node("h2"))
    assert ledger.place(spec(instance_group=group("affinity"), ignore_hosts=["h1"]), "a") == ["h2"]


def test_two_members_that_move_at_once_go_to_different_hosts(ledger):
    ledger.load(node("h1", member("a")), node("h2", member("b")), node("h3", ram=512 * GB), node("h4"))
    move_a, move_b = (spec(instance_group=group(), ignore_hosts=[source]) for source in ("h1", "h2"))
    stale = ledger.plan(move_b, "b")
    assert ledger.place(move_a, "a") == ["h3"]
    with pytest.raises(ClaimRefused):
        stale()
    assert ledger.place(move_b, "b") == ["h4"]


def test_a_member_may_be_resized_on_its_own_host(ledger):
    ledger.load(node("h1", member("a")), node("h2", member("b"), ram=64 * GB))
    assert ledger.choices(spec(2, instance_group=group()), "a") == [["h1"]]


def test_the_policy_is_for_hosts_and_not_nodes(ledger):
    ledger.load(node("h1", node="n1"), node("h1", node="n2"))
    with pytest.raises(NoValidHost):
        ledger.place(spec(instance_group=group()), "a", "b")
    assert ledger.place(spec(8, instance_group=group("affinity")), "a", "b") == ["n1", "n2"]


def test_an_evacuated_member_no_longer_counts_on_its_dead_host(ledger):
    dead = NodeEntry(node("h1", member("a"), node="n1"), forced_down=True)
    ledger.load(dead, node("h1", node="n2"), node("h2"))
    with pytest.raises(NoValidHost):
        ledger.place(spec(instance_group=group(), ignore_hosts=["h2"]), "b")
    ledger.load(node("h2", member("a")))
    assert ledger.place(spec(instance_group=group()), "b") == ["n2"]


def test_a_group_leaves_no_key_behind(ledger):
    ledger.agent.report(node("h1"))
    ledger.place(spec(instance_group=group()), "a")
    ledger.agent.report(node("h1", member("a")))
    key = ledger.store.key(f"group/{uid('g')}")
    assert ledger.store.redis.exists(key)
    ledger.agent.report(node("h1"))
    assert not ledger.store.redis.exists(key, ledger.store.key("where"), ledger.store.key("claims"))
