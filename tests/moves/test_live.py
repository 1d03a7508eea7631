"""Instances remember their requests, and plans are carried out, on a real daemon."""

import json
import urllib.request

import pytest

from scheduler_daemon import api
from scheduler_daemon.store.boot_records import sweep_boot_records
from scheduler_daemon.store.client import Store
from tests.builders import GB, claims_in, fleet, group, node, spec, uid
from tests.harness.processes import free_port, wait_for
from tests.moves.checker import Model, random_fleet
from tests.moves.test_plans import host, vm

FAST = {"trait:CUSTOM_FAST": "required"}


def where(deployment):
    return {
        each["uuid"]: entry["host"] for entry in deployment.dump()["hosts"] for each in entry["instances"]
    }


def apply(deployment, plan, status=0):
    (path := deployment.folder / "plan.json").write_text(json.dumps(plan))
    result = deployment.run("conductor-stub", "apply", path)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_a_request_outlives_its_claim_and_the_history_and_a_failed_move(deployment, config, client, schedctl):
    deployment.configure(store={"history_size": 0})
    hosts, store = [node(name, traits=["CUSTOM_FAST"]) for name in "ab"], Store(config.settings)
    api.load_fleet(config, fleet(*hosts))
    deployment.start_daemon()
    booted = spec(extra_specs=FAST, project_id="p", scheduler_hints={"note": ["x"]}, force_hosts=["a"])
    for name in ("one", "two"):
        client.select_destinations(booted, [uid(name)])
    assert store.redis.hlen(store.key("requests")) == 1
    client.release([uid("two")])
    api.load_fleet(
        config,
        fleet(node("a", api.Instance(uid("one"), {"VCPU": 1, "MEMORY_MB": GB}), traits=["CUSTOM_FAST"])),
    )

    def remembered():
        (listed,) = deployment.dump()["hosts"][0]["instances"]
        return listed["request"], listed["placed"]["node"]

    flavor = {"name": "test", "vcpus": 1, "memory_mb": GB, "root_gb": 0, "extra_specs": FAST}
    expected = ({"flavor": flavor, "project_id": "p", "hints": {"note": ["x"]}}, "a")
    assert remembered() == expected
    for size in (2, 3):
        assert client.claim(spec(size), uid("one"), hosts[1].uuid)
        assert remembered() == expected
    client.release([uid("one")])
    assert (remembered(), store.redis.hlen(store.key("requests"))) == (expected, 1)
    why = schedctl("why", uid("one")[:8])
    assert (why["hosts"], why["placed"]["policy"]) == (
        ["a"],
        schedctl("config", "check")["policy"]["version"],
    )
    assert "It was placed on a at 20" in schedctl("why", uid("one"), table=True)

    dump = deployment.dump()
    deployment.configure(store={"key_prefix": f"{deployment.prefix}-restored"})
    deployment.load(dump)
    assert deployment.dump() == dump

    def check():
        store.redis.zadd(store.key("boot_record_checks"), {uid("one"): 0})
        sweep_boot_records(store)
        return sum(map(store.redis.exists, map(store.key, ("boot_records", "requests", "request_uses"))))

    assert (check(), check()) == (3, 3)
    api.load_fleet(config, fleet(*hosts))
    assert (check(), check(), store.redis.exists(store.key("boot_record_checks"))) == (3, 0, 0)


def test_an_affinity_group_moves_only_behind_a_leader(deployment, config, client):
    members = [vm(number, group=uid("g")) for number in (1, 2)]
    deployment.load({"hosts": [host("a", *members), host("b")]})
    deployment.start_daemon()
    together, target = spec(instance_group=group("affinity")), node("b").uuid
    assert not client.claim(together, members[0]["uuid"], target)
    assert client.claim(together, members[0]["uuid"], target, leads_group=True)
    assert client.claim(together, members[1]["uuid"], target)


@pytest.mark.parametrize(
    ("seed", "arguments"), [(1, ["drain", "h2", "h3"]), (4, ["consolidate", "--max-moves", "15"])]
)
def test_the_daemon_accepts_every_move_and_a_second_run_does_nothing(deployment, seed, arguments):
    data = random_fleet(seed, hosts=12, instances=26)
    deployment.load(data)
    deployment.start_daemon()
    plan = json.loads(deployment.run("schedctl", "plan", *arguments, "-f", "json").stdout)
    assert len(plan["moves"]) > 2
    apply(deployment, plan)
    assert where(deployment) == Model(data).replay(plan)
    assert "moved from" not in apply(deployment, plan)
    assert deployment.run("schedctl", "audit").returncode == 0


def test_a_changed_fleet_stops_it_between_waves_and_it_can_go_on(deployment, config, client, schedctl):
    together = [vm(number, 3, group=uid("g")) for number in (1, 2)]
    hosts = [host("a", *together), host("b", vm(3, 4)), host("c", vcpus=4)]
    deployment.load({"hosts": hosts, "groups": [{"uuid": uid("g"), "policy": "affinity"}]})
    deployment.start_daemon()
    plan = schedctl("plan", "drain", "a")
    client.select_destinations(spec(3, force_hosts=["b"]), [uid("intruder")])
    assert "b no longer takes" in apply(deployment, plan, status=1)
    assert claims_in(api.dump_fleet(config)) == {uid("intruder"): "b"}
    client.release([uid("intruder")])
    apply(deployment, plan)
    assert sorted(where(deployment).values()) == ["b", "b", "c"]
    assert "is on c, and was on a" in apply(
        deployment, {"moves": [plan["moves"][0] | {"from": "a", "to": "b"}]}, 1
    )
    assert "moves[0].wave" in apply(deployment, {"moves": [plan["moves"][0] | {"wave": 0}]}, 2)


def test_the_watch_exports_whether_each_failure_is_survived(deployment):
    deployment.configure(
        capacity={"failover_interval": 0.2}, monitoring={"bind": f"127.0.0.1:{(port := free_port())}"}
    )
    deployment.load({"hosts": [host("a", vm(1, 6)), host("b", vcpus=4)]})
    deployment.start_daemon()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def exports(count):
        return (
            f"failover_hosts_not_survived {count}.0"
            in direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
        )

    wait_for(lambda: exports(1))
    deployment.load({"hosts": [host("c")]})
    wait_for(lambda: exports(0))


def test_what_is_known_of_an_instance_is_neither_made_up_nor_lost(deployment, config, schedctl):
    def run(*arguments, request):
        (path := deployment.folder / "request.json").write_text(json.dumps(request))
        result = deployment.run("conductor-stub", *arguments, "--request", path)
        assert result.returncode == 0, result.stdout + result.stderr

    def requests():
        return {
            each["uuid"]: each.get("request") for at in deployment.dump()["hosts"] for each in at["instances"]
        }

    old, twins, small = uid("old"), [uid("left"), uid("right")], {"vcpus": 1, "memory_mb": GB}
    api.load_fleet(config, fleet(node("a", api.Instance(old, {"VCPU": 1, "MEMORY_MB": GB})), node("b")))
    deployment.start_daemon()
    apply(deployment, schedctl("plan", "drain", "a"))
    assert (where(deployment), requests()) == ({old: "b"}, {old: None})

    plan = schedctl("plan", "drain", "b")
    avoids = {"flavor": small, "hints": {"different_host": old}, "project_id": "p"}
    run("boot", request=avoids | {"instance_uuids": [uid("shy")]})
    assert "in the hint different_host" in apply(deployment, plan, status=1)
    run("move", uid("shy"), "--to", "a", request={"flavor": small | {"vcpus": 2}})
    wait_for(lambda: requests()[uid("shy")]["flavor"]["vcpus"] == 2, "the resize")
    assert requests()[uid("shy")]["project_id"] == "p"

    run("boot", request={"flavor": small, "group": {"policy": "anti-affinity"}, "instance_uuids": twins})
    result = deployment.run("schedctl", "plan", "drain", "a", "-f", "json")
    assert set(twins) & {each["instance"] for each in json.loads(result.stdout)["stuck"]}
