import json

from scheduler_daemon import api
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.history import read_decisions
from tests.builders import GB, fleet, group, instance, node, spec, uid
from tests.harness.processes import wait_for


def listed(config):
    return {
        each.report.node: len(each.report.instances + each.pending) for each in api.dump_fleet(config).nodes
    }


def test_forget_frees_an_instance_only_where_no_agent_can_say(config, closing, schedctl):
    dead = api.NodeEntry(
        node("dead", instance("gone"), instance("moved")), pending=[instance("late")], down=True
    )
    api.load_fleet(config, fleet(dead))
    closing(api.Reporter(config)).report(node("live", instance("moved"), instance("runs")))
    for refused, cause in (("runs", "whose agent is alive"), ("unknown", "No node reports")):
        schedctl("instance", "forget", uid("gone"), uid(refused), status=2)
        assert cause in schedctl.errors
    assert listed(config) == {"dead": 3, "live": 2}
    names = [uid(name) for name in ("gone", "moved", "late")]
    assert schedctl("instance", "forget", *names) == {
        "forgotten": [{"instance": each, "node": "dead"} for each in names]
    }
    assert listed(config) == {"dead": 0, "live": 2}
    assert schedctl("audit")["findings"] == []


def test_why_counts_hosts_under_the_rule_that_dropped_them_for_every_instance_of_a_batch(
    config, closing, request
):
    api.load_fleet(config, fleet(*(node(f"h{number}") for number in range(3))))
    closing(api.Service(config))
    names = [uid(number) for number in range(3)]
    request.getfixturevalue("client").select_destinations(spec(instance_group=group()), names)
    (last,) = wait_for(lambda: read_decisions(Store(config.settings), names[-1]))
    left = dict(last.grounds.funnel)
    assert (left["CapacityFilter"], left["ServerGroupAntiAffinityFilter"]) == (3, 1)


def test_a_claim_that_adds_to_its_report_counts_in_full_live_and_in_a_dump(deployment, schedctl, tmp_path):
    held = {"uuid": uid("a"), "resources": {"VCPU": 3, "MEMORY_MB": GB}}
    instances = [held, {**held, "pending": True, "adds": True}]
    deployment.load(
        {"hosts": [{"host": "h1", "inventory": {"VCPU": 8, "MEMORY_MB": 8 * GB}, "instances": instances}]}
    )
    (dump := tmp_path / "dump.json").write_text(json.dumps(schedctl("fleet", "dump")))
    for source in ([], ["--fleet", dump]):
        assert schedctl("capacity", "--vcpus", 1, "--ram", 1, *source)["fits"] == 2
        assert schedctl("explain", "--vcpus", 3, "--ram", 1, *source, status=1)["selections"] is None
