import json
import random

import pytest

from scheduler_daemon import api
from scheduler_daemon.cli.explain import explain
from scheduler_daemon.fleet.offline import OfflineFleet
from tests.builders import EXAMPLES, GB, fleet, group, instance, node, spec, uid
from tests.harness.processes import run_command
from tests.store.ledger import Ledger

FLEET = ("--fleet", EXAMPLES / "fleet.yaml")
POLICIES = [
    {},
    {
        "ram_weight_multiplier": -1,
        "enabled_filters": "NumInstancesFilter,DifferentHostFilter",
        "max_instances_per_host": 5,
    },
    {
        "weight_classes": "RAMStackWeigher,IoOpsWeigher",
        "enabled_filters": "AggregateCoreFilter,TypeAffinityFilter",
    },
]


def schedctl_explain(*arguments):
    return run_command("schedctl", "explain", *arguments)


def random_request(rng, instances):
    policy = rng.choice([None, None, "affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"])
    return spec(
        rng.choice([1, 2, 4]),
        rng.choice([1, 2, 6]) * GB,
        availability_zone=rng.choice([None, None, "z", "nova"]),
        instance_group=policy
        and group(policy, name=(policy, rng.randrange(2)), members=rng.sample(instances, 1)),
        scheduler_hints={"different_host": [uid(rng.choice(instances))]},
        ignore_hosts=[f"h{rng.randrange(12)}"],
        project_id=str(rng.random()),  # so that no request repeats another
    )


@pytest.mark.parametrize("seed", range(6))
def test_explain_and_the_daemon_choose_alike_from_the_same_state(deployment, redis_server, seed):
    rng = random.Random(seed)
    ledger = Ledger(
        redis_server.url,
        filter_scheduler=POLICIES[seed % 3],
        DEFAULT={"transport_url": api.Config([deployment.config_file]).oslo.transport_url},
    )
    metadata = {"availability_zone": "z", "cpu_allocation_ratio": "2", "ram_weight_multiplier": "3"}
    ledger.load(aggregates=[api.Aggregate(name="z", hosts=[f"h{n}" for n in range(5)], metadata=metadata)])
    instances, ended, outcomes = list(range(40)), set(), set()

    def report(name):
        listed = [instance(each, rng.randint(1, 2)) for each in rng.sample(instances, rng.randrange(3))]
        ledger.agent.report(node(name, *listed, ram=rng.choice([8, 16]) * GB, cell=uid(rng.randrange(2))))

    for number in rng.sample(range(12), 12):
        report(f"h{number}")
    with api.Service(ledger.config), api.SchedulerClient(ledger.config) as client:
        for _ in range(60):
            rng.choice([report, report, ledger.agent.remove, ledger.fall_silent])(f"h{rng.randrange(1, 12)}")
            ended.add(rng.choice(instances))
            for each in ended:  # one that waited for a silent host would else end at a moment of its own
                ledger.end_lease(each)
            asked, booted = random_request(rng, instances), rng.sample(instances, rng.randint(1, 3))
            call = api.SelectCall(asked, [uid(each) for each in booted])
            expected = explain(ledger.policy, OfflineFleet(ledger.dump()), call)
            try:
                answer = client.select_destinations(call.spec, call.instance_uuids)
                ended.difference_update(booted)
            except api.NoValidHost as error:
                answer = str(error)
            assert answer == (expected.selections or str(expected.failure))
            outcomes.add(type(answer))
    assert outcomes == {list, str}


def test_it_reads_the_live_fleet_and_changes_nothing(deployment, redis_server):
    config = api.Config([deployment.config_file])
    api.load_fleet(config, fleet(api.NodeEntry(node("h1"), pending=[instance("a", 7)]), node("h2")))
    before = {
        key: redis_server.client.dump(key) for key in redis_server.client.keys(f"{deployment.prefix}:*")
    }
    answer = json.loads(
        deployment.run("schedctl", "-f", "json", "explain", "--vcpus", "2", "--ram", "1G").stdout
    )
    assert (answer["selections"], answer["resources"]) == ([["h2"]], {"VCPU": 2, "MEMORY_MB": 1024})
    assert answer["hosts"][1]["reason"] == "has 1 VCPU free, asked 2"
    assert before == {
        key: redis_server.client.dump(key) for key in redis_server.client.keys(f"{deployment.prefix}:*")
    }


def test_the_shares_add_up_to_the_weight():
    answer = json.loads(
        schedctl_explain(*FLEET, "--vcpus", "1", "--ram", "0.5G", "--disk", "1T", "-f", "json").stdout
    )
    assert answer["resources"] == {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1024}
    passed = [host for host in answer["hosts"] if "weight" in host]
    assert len(passed) == answer["funnel"][-1]["left"] == 26
    assert [sum(host["scores"].values()) for host in passed] == pytest.approx(
        [host["weight"] for host in passed]
    )


def test_a_failure_shows_the_nearest_misses_and_why_a_host_lost():
    result = schedctl_explain(
        *FLEET, "--request", EXAMPLES / "requests/too-big.yaml", "--top", "1", "--host", "edge-1"
    )
    *_, nearest, _, fate = result.stdout.splitlines()
    assert result.returncode == 1
    assert " ".join(nearest.split()) == "memory-1 CapacityFilter has 1040384 MEMORY_MB free, asked 2097152"
    assert (
        fate == "edge-1 was rejected by AvailabilityZoneFilter: is in zone edge, not az1."
        " It also fails CapacityFilter."
    )


def test_a_batch_that_runs_out_explains_the_instance_that_found_no_room():
    result = schedctl_explain(*FLEET, "--vcpus", "1", "--ram", "600G", "--count", "7", "--top", "1")
    assert "room for only 6 of the 7 instances" in result.stdout
    assert " ".join(result.stdout.splitlines()[-1].split()).startswith(
        "memory-1 CapacityFilter has 425984 MEMORY_MB free"
    )


def test_one_invalid_request_among_several_does_not_hide_the_others(tmp_path):
    flavors = [
        {"vcpus": 1, "memory_mb": 1, "extra_specs": specs} for specs in ({"hw:numa_nodes": "many"}, {})
    ]
    (tmp_path / "two.jsonl").write_text("\n".join(json.dumps({"flavor": flavor}) for flavor in flavors))
    result = schedctl_explain(*FLEET, "--request", tmp_path / "two.jsonl", "-f", "json")
    first, second = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, "hw:numa_nodes" in first["error"], len(second["selections"])) == (2, True, 1)


def test_names_are_text_in_a_terminal(tmp_path):
    hosts = [
        {"host": name, "inventory": {"VCPU": 1, "MEMORY_MB": 1}} for name in ("[red]a[/red]", "b\x1b[2J\n")
    ]
    (tmp_path / "fleet.json").write_text(json.dumps({"hosts": hosts}))
    output = schedctl_explain("--fleet", tmp_path / "fleet.json", "--vcpus", "1", "--ram", "1").stdout
    assert (output.count("[red]a[/red]"), output.count("b\\x1b[2J\\n"), "\x1b" in output) == (2, 2, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vcpus", "1"], "both --vcpus and --ram"),
        (["--vcpus", "-1", "--ram", "1"], "--vcpus: expected a whole number"),
        (["--vcpus", "1", "--ram", "lots"], "expected a size such as"),
        (["--vcpus", "1", "--ram", "1", "--host", "genral-1"], "did you mean general-1?"),
        (["--vcpus", "1", "--request", "x"], "--vcpus cannot be combined"),
    ],
)
def test_bad_usage_is_status_2(arguments, message):
    result = schedctl_explain(*FLEET, *arguments)
    assert (result.returncode, result.stdout, message in result.stderr) == (2, "", True), result.stderr
