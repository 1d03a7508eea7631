import json

import pytest

from scheduler_daemon import api
from scheduler_daemon.api import Aggregate, InvalidInput, NodeEntry, NoValidHost
from scheduler_daemon.formats.fleet_file import fleet_file_data
from tests.builders import DATA, EXAMPLES, group, instance, node, spec, uid


@pytest.mark.parametrize("path", [EXAMPLES / "fleet.yaml", DATA / "parity/aggregates/fleet.json"])
def test_a_dump_loads_as_the_same_fleet(new_ledger, tmp_path, path):
    first, second = new_ledger(), new_ledger()
    api.load_fleet(first.config, api.read_fleet_file(path))
    first.place(spec(instance_group=group()), "a", "b")
    (tmp_path / "dump.json").write_text(json.dumps(fleet_file_data(first.dump())))
    api.load_fleet(second.config, api.read_fleet_file(tmp_path / "dump.json"))
    assert second.dump() == first.dump()
    assert len(second.claims()) == 2
    assert second.place(spec(instance_group=group()), "c") == first.place(spec(instance_group=group()), "c")


def test_a_pending_entry_is_a_leased_claim(ledger):
    ledger.load(NodeEntry(node("h1", instance("a", 2)), pending=[instance("a", 5), instance("b")]))
    assert ledger.used("h1") == 6
    ledger.end_lease("a")
    assert ledger.claims() == {uid("b"): "h1"}
    assert ledger.used("h1") == 3


def test_a_load_leaves_live_agents_and_other_nodes_alone_but_sets_flags(ledger):
    ledger.agent.report(node("live", instance("a")))
    ledger.load(node("other"))
    ledger.load(NodeEntry(node("live", vcpus=99), disabled=True))
    assert ledger.dump().nodes == [
        NodeEntry(node("live", instance("a")), disabled=True, agent=True),
        NodeEntry(node("other")),
    ]


def test_a_node_marked_agent_is_down_until_its_agent_reports(ledger):
    ledger.agent.report(node("h1", instance("a", 2)))
    ledger.fall_silent("h1")
    ledger.load(NodeEntry(node("h1"), agent=True))
    with pytest.raises(NoValidHost, match="1 down"):
        ledger.place(spec(), "b")
    ledger.agent.heartbeat()
    assert ledger.place(spec(), "b") == ["h1"]
    assert ledger.used("h1") == 3


def test_a_hand_written_node_stays_up_until_an_agent_takes_it_over(new_ledger):
    ledger = new_ledger(DEFAULT={"service_down_time": 0.001})
    ledger.load(node("h1"))
    assert ledger.place(spec(), "a") == ["h1"]
    ledger.agent.report(node("h1"))
    ledger.fall_silent("h1")
    assert ledger.dump().nodes[0].down


def test_an_aggregate_written_without_a_uuid_keeps_its_own(ledger):
    ledger.load(aggregates=[Aggregate(name="ssd", uuid=uid("nova's"))])
    ledger.load(aggregates=[Aggregate(name="ssd", hosts=["h1"])])
    assert ledger.dump().aggregates == [Aggregate(name="ssd", uuid=uid("nova's"), hosts=["h1"])]


def test_a_load_that_clashes_with_the_store_changes_nothing(ledger):
    ledger.load(node("h1", uuid=uid("x")))
    before = ledger.dump()
    with pytest.raises(InvalidInput, match="belongs to 'h1'"):
        ledger.load(node("h0"), node("h2", uuid=uid("x")), aggregates=[Aggregate(name="new")])
    assert ledger.dump() == before


def test_a_dump_writes_nothing(ledger):
    assert ledger.dump().nodes == []
    assert ledger.store.redis.keys(ledger.store.key("*")) == []


def test_prefixes_do_not_meet(new_ledger):
    short, long = (new_ledger(store={"key_prefix": prefix}) for prefix in ("shared", "shared:claimed/x"))
    short.load(node("x:meta"))
    long.load(node("h1"))
    assert (short.place(spec(), "a"), long.place(spec(), "a")) == (["x:meta"], ["h1"])
