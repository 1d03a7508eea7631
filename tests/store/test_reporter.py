import math

import pytest
from msgspec.structs import replace

from scheduler_daemon.api import (
    Instance,
    InvalidInput,
    Inventory,
    NodeEntry,
    NodeTakenOver,
    NoValidHost,
    Reporter,
    SchedulerUnavailable,
)
from scheduler_daemon.store.agent_calls import ReportReply
from scheduler_daemon.store.client import Store
from tests.builders import group, instance, node, spec, uid
from tests.harness.processes import wait_for


def feed_length(ledger):
    return ledger.store.redis.xlen(ledger.store.key("feed"))


def test_heartbeats_and_unchanged_reports_stay_out_of_the_feed(ledger):
    ledger.agent.report(node("h1", instance("a"), instance("b")))
    before = feed_length(ledger)
    ledger.agent.heartbeat()
    ledger.agent.report(node("h1", instance("b"), instance("a")))
    assert feed_length(ledger) == before


def test_a_silent_node_is_down_keeps_what_it_holds_and_comes_back(new_ledger):
    ledger = new_ledger(DEFAULT={"service_down_time": 0.5})
    ledger.agent.report(node("h1", instance("a", 3)))
    wait_for(lambda: ledger.dump().nodes[0].down)
    with pytest.raises(NoValidHost, match="1 down"):
        ledger.place(spec(), "b")
    assert ledger.used("h1") == 3
    ledger.agent.heartbeat()
    assert ledger.place(spec(), "b") == ["h1"]


def test_as_a_context_manager_it_sends_heartbeats(new_ledger):
    ledger = new_ledger(DEFAULT={"report_interval": 0.05})
    with Reporter(ledger.config) as reporter:
        reporter.report(node("h1"))
        ledger.fall_silent("h1")
        wait_for(lambda: not ledger.dump().nodes[0].down)


def test_what_a_host_reports_counts_even_past_capacity(ledger):
    ledger.agent.report(node("h1", instance("a", 20), vcpus=8))
    assert ledger.used("h1") == 20


def test_an_agent_that_was_taken_over_can_change_nothing(ledger):
    old, new = ledger.agent, Reporter(ledger.config)
    old.report(node("a", instance("x"), node="n1"))
    ledger.place(spec(2), "y")
    assert new.register("n1") == node("a", instance("x"), node="n1")
    new.report(node("b", instance("x"), node="n1"))
    for late in (lambda: old.remove("n1"), lambda: old.report(node("a", node="n1"))):
        with pytest.raises(NodeTakenOver, match="n1"):
            late()
    (entry,) = ledger.dump().nodes
    assert (entry.report.host, ledger.used("n1")) == ("b", 3)


def test_a_heartbeat_tells_of_a_takeover_once_and_the_other_nodes_carry_on(ledger):
    for name in ("h1", "h2"):
        ledger.agent.report(node(name))
    Reporter(ledger.config).report(node("h1"))
    ledger.fall_silent("h2")
    with pytest.raises(NodeTakenOver, match=r"'h1'$"):
        ledger.agent.heartbeat()
    ledger.agent.heartbeat()
    assert not any(entry.down for entry in ledger.dump().nodes)


def test_a_report_that_arrives_late_is_ignored(ledger, monkeypatch):
    sent, real_run = [], Store.run
    monkeypatch.setattr(Store, "run", lambda *given, **call: sent.append(call) or real_run(*given, **call))
    ledger.agent.report(node("h1", instance("a", group="g")))
    old_report = sent[-1]
    ledger.agent.report(node("h2", instance("a", group="g")))
    ledger.agent.report(node("h1"))
    assert ledger.store.run("report", ReportReply, **old_report).answer == "late"
    assert ledger.place(spec(instance_group=group()), "b") == ["h1"]


def test_removing_a_node_drops_its_instances_and_claims(ledger):
    for each in (node("h1", instance("a", group="g")), node("h2", vcpus=1)):
        ledger.agent.report(each)
    ledger.place(spec(4), "b")
    ledger.agent.remove("h1")
    assert (ledger.claims(), ledger.used("h2")) == ({}, 0)
    ledger.agent.report(node("h1"))
    assert ledger.place(spec(8, instance_group=group()), "c") == ["h1"]


def test_a_report_does_not_undo_what_an_operator_set(ledger):
    ledger.load(NodeEntry(node("h1"), disabled=True))
    ledger.agent.report(node("h1", vcpus=16))
    with pytest.raises(NoValidHost, match="1 disabled"):
        ledger.place(spec(), "a")


def test_a_stand_in_keeps_a_node_up_and_leaves_a_live_agents_alone(ledger):
    stand_in = Reporter(ledger.config, stand_in=True)
    ledger.agent.report(node("real"))
    stand_in.report(node("simulated"))
    with pytest.raises(NodeTakenOver, match="live agent"):
        stand_in.report(node("real"))
    ledger.agent.heartbeat()
    assert [entry.agent for entry in ledger.dump().nodes] == [True, False]


def test_two_nodes_cannot_share_a_uuid(ledger):
    ledger.agent.report(node("h1", uuid=uid("same")))
    with pytest.raises(InvalidInput, match="belongs to 'h1'"):
        ledger.agent.report(node("h2", uuid=uid("same")))
    assert len(ledger.dump().nodes) == 1


def nested(depth):
    return {"x": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"metrics": {"cpu.percent": math.nan}}, "metrics.cpu.percent"),
        ({"cpu_info": {"mhz": math.inf}}, "cpu_info.mhz"),
        ({"cpu_info": nested(40)}, "cpu_info"),
        ({"inventory": {"VCPU": Inventory(2**40)}}, "inventory.VCPU.total"),
        ({"inventory": {"VCPU": Inventory(4, allocation_ratio=0)}}, "inventory.VCPU.allocation_ratio"),
        ({"inventory": {"vcpu": Inventory(4)}}, "inventory.vcpu"),
        ({"instances": [Instance("not-a-uuid", {})]}, r"instances\[0\].uuid"),
        ({"instances": [Instance(uid("a"), {"VCPU": -1})]}, r"instances\[0\].resources.VCPU"),
        ({"instances": [instance(number) for number in range(10_001)]}, "instances: has 10001"),
        ({"traits": "CUSTOM_X"}, "traits"),
        ({"num_io_ops": "3"}, "num_io_ops"),
    ],
)
def test_a_bad_report_is_refused_by_field_and_changes_nothing(ledger, fault, named):
    ledger.agent.report(node("h1", instance("a")))
    before = ledger.dump()
    with pytest.raises(InvalidInput, match=named):
        ledger.agent.report(replace(node("h1"), **fault))
    ledger.agent.heartbeat()
    assert ledger.dump() == before


@pytest.mark.parametrize("name", ["a:b", "a\nb", "{x}", "[red]é%3A/", 'q"\\', "a b\t*"])
def test_any_name_is_just_a_name(ledger, name):
    ledger.agent.report(node(name))
    assert ledger.place(spec(2), "a") == [name]
    ledger.agent.report(node(name, instance("a", 2)))
    assert (ledger.used(name), ledger.claims()) == (2, {})


def test_silence_that_no_worker_witnessed_is_not_yet_no_valid_host(ledger):
    ledger.agent.report(node("h1"))
    ledger.worker.keep_up()
    ledger.fall_silent("h1")
    ledger.store.redis.hset(ledger.store.key("meta"), "swept", 1)
    with pytest.raises(SchedulerUnavailable, match="not yet had time"):
        ledger.place(spec(), "a", worker=ledger.new_worker())
    ledger.agent.heartbeat()
    assert ledger.place(spec(), "a") == ["h1"]
