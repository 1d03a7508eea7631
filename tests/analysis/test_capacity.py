import json
import random
from contextlib import suppress

import pytest

from scheduler_daemon import api
from scheduler_daemon.analysis.capacity import room_for
from scheduler_daemon.fleet.offline import OfflineFleet
from tests.builders import GB, fleet, group, instance, node, spec, uid
from tests.harness.monitoring import Monitor
from tests.harness.processes import run_command, wait_for
from tests.store.ledger import Ledger

RACKS = api.ServerGroup(policy="anti-affinity", uuid=uid("g"), rules=api.GroupRules(2, "rack", 3))
CASES = {
    "plain": ("ComputeFilter", spec(2, 3 * GB)),
    "zone": ("ComputeFilter", spec(1, GB, 30, availability_zone="z")),
    "instance limit": ("AggregateNumInstancesFilter", spec()),
    "io limit and ratio": ("IoOpsFilter,AggregateCoreFilter", spec(2, 256)),
    "exact": ("ExactCoreFilter", spec(8)),
    "least disk": ("DiskFilter", spec(1, 256, 9)),
    "query": ("JsonFilter", spec(scheduler_hints={"query": ['["not", ["=", "$num_instances", 4]]']})),
    "plugin": ("tests.analysis.test_capacity.ThreeAtMost", spec()),
    "anti-affinity": ("ComputeFilter", spec(3, instance_group=group(most=2))),
    "affinity": ("ComputeFilter", spec(instance_group=group("affinity", name="new"))),
    "racks": ("ComputeFilter", spec(instance_group=RACKS)),
    "forced": ("NumInstancesFilter", spec(force_hosts=["h1"], instance_group=group(name="new", most=7))),
}


class ThreeAtMost(api.BaseHostFilter):
    def host_passes(self, host_state, spec_obj):
        return len(host_state.instances) < 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", CASES)
def test_the_count_is_what_a_worker_then_places(redis_server, case, seed):
    rng, (filters, request) = random.Random(seed), CASES[case]
    ledger = Ledger(
        redis_server.url, filter_scheduler={"enabled_filters": filters, "max_instances_per_host": 5}
    )
    nodes = [
        node(
            f"h{number // 2 if number < 4 else number}",
            *(
                instance((number, each), rng.randint(1, 3), group=rng.choice(["g", None, None]))
                for each in range(number % 3)
            ),
            node=f"n{number}",
            vcpus=rng.choice([8, 20]) if number else 8,
            ram=rng.choice([8, 24]) * GB,
            disk_available_least=rng.randrange(100),
        )
        for number in range(10)
    ]
    metadata = {
        "availability_zone": "z",
        "rack": "1",
        "cpu_allocation_ratio": "1.5",
        "max_instances_per_host": "3",
    }
    racks = [
        api.Aggregate(name="one", hosts=["h0", "h4", "h5"], metadata=metadata),
        api.Aggregate(name="two", hosts=["h1", "h6", "h7"], metadata={"rack": "2"}),
    ]
    ledger.load(*nodes[:-1], api.NodeEntry(nodes[-1], disabled=True), aggregates=racks)
    offline = OfflineFleet(ledger.dump())
    counts = [room_for(ledger.policy, offline.view(request.group_uuid), request).fits for _ in range(2)]
    placed = 0
    with suppress(api.NoValidHost):
        while ledger.place(request, f"new {placed}"):
            placed += 1
    assert counts == [placed, placed]
    assert placed > 0


def test_it_says_where_they_fit_what_runs_out_and_what_is_stranded(tmp_path):
    (tmp_path / "fleet.yaml").write_text(
        """
        aggregates: [{name: big, hosts: [a, b], metadata: {availability_zone: z}}]
        hosts:
          - {host: a, inventory: {VCPU: 9, MEMORY_MB: 65536}}
          - {host: b, inventory: {VCPU: 5, MEMORY_MB: 65536}}
          - {host: c, inventory: {VCPU: 64, MEMORY_MB: 7168}}
          - {host: off, inventory: {VCPU: 64, MEMORY_MB: 65536}, disabled: true}
        """
    )
    command = ["schedctl", "capacity", "--fleet", tmp_path / "fleet.yaml", "--vcpus", "4", "--ram", "4G"]
    answer = json.loads(run_command(*command, "-f", "json").stdout)
    assert (answer["fits"], answer["limited_by"]) == (4, {"VCPU": 2, "MEMORY_MB": 1})
    assert answer["stranded"] == {"VCPU": 1 + 1 + 60, "MEMORY_MB": (56 + 60 + 3) * GB}
    assert {name: (each["fits"], each["runs_out"]) for name, each in answer["zones"].items()} == {
        "z": (3, "VCPU"),
        "nova": (1, "MEMORY_MB"),
    }
    assert "big 2 3 VCPU 2 of 14 116G of 128G" in " ".join(
        run_command(*command, "--by", "aggregate").stdout.split()
    )


def test_two_daemons_warn_once_each_time_that_room_runs_low(deployment, config, client, closing, tmp_path):
    (tmp_path / "flavors.yaml").write_text("flavor: {name: large, vcpus: 4, memory_mb: 1024}")
    deployment.configure(
        capacity={"flavors": "large=2", "request_file": tmp_path / "flavors.yaml", "interval": 0.05},
        scheduler={"workers": 2},
    )
    api.load_fleet(config, fleet(node("h1")))
    heard, daemons = [], [deployment.start_daemon()]
    monitor = Monitor(deployment)
    daemons.append(deployment.start_daemon())
    closing(api.NotificationListener(config, heard.append))
    assert json.loads(deployment.run("schedctl", "capacity", "-f", "json").stdout)["fits"] == 2
    for times in (1, 2):
        client.release([uid("a")])
        wait_for(lambda: monitor.value("capacity_fits", flavor="large") == 2)
        client.select_destinations(spec(), [uid("a")])
        wait_for(lambda times=times: [each.priority for each in heard].count("WARN") == times)
        wait_for(lambda: monitor.value("capacity_fits", flavor="large") == 1)
    assert [daemon.stop() for daemon in daemons] == [0, 0]
    assert sum(daemon.log.count("room for only 1 more") for daemon in daemons) == 2
    warning = next(each for each in heard if each.priority == "WARN")
    assert warning.event_type == "scheduler.capacity.low"
    assert warning.payload == {"flavor": "large", "fits": 1, "threshold": 2, "runs_out": "VCPU"}
