"""A group's policy holds though a report, a request or an agent says less than it might."""

import pytest

from scheduler_daemon import api
from scheduler_daemon.store.hosts import set_flags
from tests.builders import GB, group, instance, node, spec, uid
from tests.harness.processes import wait_for
from tests.store.ledger import Ledger

APART, TOGETHER = spec(instance_group=group()), spec(instance_group=group("affinity"))


def big(*instances):
    return node("big", *instances, vcpus=64, ram=64 * GB)


@pytest.fixture
def ledger(redis_server):
    ledger = Ledger(redis_server.url)
    ledger.agent.report(big())
    ledger.agent.report(node("small"))
    return ledger


@pytest.mark.parametrize("story", ["on time", "after its lease", "after a gap", "to a new agent"])
def test_a_report_without_the_group_keeps_it(ledger, story):
    assert ledger.place(APART, "a") == ["big"]
    if story == "after its lease":
        ledger.end_lease("a")
        ledger.worker.keep_up()
    ledger.agent.report(big(instance("a")))
    if story == "after a gap":
        ledger.agent.report(big())
    agent = api.Reporter(ledger.config) if story == "to a new agent" else ledger.agent
    agent.report(big(instance("a"), instance("other")))
    assert ledger.place(APART, "b") == ["small"]


def test_a_member_that_moves_unasked_keeps_its_group(ledger):
    ledger.agent.report(node("small", instance("a", group="g")))
    ledger.agent.report(big(instance("a")))
    ledger.agent.report(node("small"))
    assert ledger.place(APART, "b") == ["small"]


def test_a_group_with_only_a_name_is_one_group_within_its_project(ledger):
    named = api.ServerGroup(policy="anti-affinity", name="web")
    asked = [("a", "one"), ("b", "one"), ("c", "two")]
    hosts = [ledger.place(spec(instance_group=named, project_id=project), name) for name, project in asked]
    assert hosts == [["big"], ["small"], ["big"]]


@pytest.mark.parametrize("names", ["b", "bcdefghi"])
def test_a_forced_host_keeps_the_policy(ledger, names):
    ledger.place(forced := spec(instance_group=group(most=len(names)), force_hosts=["big"]), "a")
    with pytest.raises(api.NoValidHost, match="anti-affinity"):
        ledger.place(forced, *names)


def test_in_a_nova_cloud_the_compute_host_checks_a_forced_one(redis_server):
    ledger = Ledger(redis_server.url, placement={"auth_type": "password"})
    ledger.load(big())
    assert ledger.place(spec(instance_group=group(), force_hosts=["big"]), "a", "b") == ["big", "big"]


@pytest.mark.parametrize("ending", ["heartbeat", "declared dead"])
def test_a_claim_outlasts_its_lease_while_its_agent_is_silent(ledger, ending):
    assert ledger.place(TOGETHER, "a") == ["big"]
    ledger.fall_silent("big")
    ledger.end_lease("a")
    assert ledger.claims() == {uid("a"): "big"}
    with pytest.raises(api.NoValidHost, match="affinity group"):
        ledger.place(TOGETHER, "b")
    if ending == "heartbeat":
        ledger.agent.heartbeat()
    else:
        set_flags(ledger.store, ["big"], forced_down=True)
    wait_for(lambda: ledger.used("big") == 0)


def test_it_waits_though_the_node_is_not_yet_down(redis_server):
    ledger = Ledger(redis_server.url, scheduler={"claim_ttl": 0.1})
    ledger.agent.report(big())
    ledger.place(TOGETHER, "a")
    first_end = ledger.store.redis.zscore(ledger.store.key("leases"), uid("a"))

    def has_been_extended():
        assert ledger.used("big") == 1
        return ledger.store.redis.zscore(ledger.store.key("leases"), uid("a")) > first_end + 200

    wait_for(has_been_extended)
    ledger.agent.heartbeat()
    wait_for(lambda: ledger.used("big") == 0)
