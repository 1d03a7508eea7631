import json

import pytest

from scheduler_daemon import api
from scheduler_daemon.formats.fleet_file import dump_text
from tests.builders import GB, ROOT, fleet, node
from tests.harness.processes import wait_for

GPU = "flavor: {vcpus: 1, memory_mb: 1024, extra_specs: {'resources:VGPU': %d}}\n"


def gpu_hosts(count):
    inventory = {"VCPU": api.Inventory(64), "MEMORY_MB": api.Inventory(512 * GB), "VGPU": api.Inventory(8)}
    return [node(f"gpu-{each}", inventory=inventory) for each in range(count)]


@pytest.fixture
def request_file(tmp_path):
    def write(gpus, **keys):
        path = tmp_path / f"request-{len([*tmp_path.glob('request-*')])}.yaml"
        path.write_text(GPU % gpus + "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()))
        return path

    return write


def test_quotas_reservations_and_preemption_through_the_daemon(deployment, config, schedctl, request_file):
    def boot(gpus, status=0, **keys):
        result = deployment.run(
            "conductor-stub", "boot", "--request", request_file(gpus, **keys), "-f", "json"
        )
        assert result.returncode == status, result.stderr + result.stdout
        return [json.loads(line) for line in result.stdout.splitlines()]

    api.load_fleet(config, fleet(*gpu_hosts(3)))
    deployment.start_daemon()
    schedctl("quota", "set", "web", "vgpu=4")
    assert boot(8, status=1, project_id="web")[0]["error"] == "QuotaExceeded"
    made = schedctl("reservation", "create", "job", "--project", "ml", "--request", request_file(8, count=2))
    assert made["nodes"] == {"gpu-0": 1, "gpu-1": 1}
    assert schedctl("capacity", "--request", request_file(1, project_id="other"))["fits"] == 8
    assert schedctl("capacity", "--request", request_file(1, project_id="web"))["fits"] == 4
    assert schedctl("capacity", "--request", request_file(1, preemptible=True))["fits"] == 24

    borrowers = {
        each["node"]: each["uuid"] for each in boot(8, count=3, project_id="batch", preemptible=True)
    }
    drawing = {"project_id": "ml", "reservation": "job"}
    assert "with `preempt` they make way" in boot(8, status=1, **drawing)[0]["reason"]
    assert "It evicts" in schedctl(
        "explain", "--request", request_file(8, preempt=True, **drawing), table=True
    )
    (built,) = boot(8, preempt=True, **drawing)
    assert (built["state"], built["evicted"]) == ("active", [borrowers[built["node"]]])
    use = {
        each["project_id"]: (each["used"].get("VGPU"), each["preemptible"].get("VGPU"))
        for each in schedctl("quota", "list")
    }
    assert use == {"batch": (None, 16), "ml": (8, None), "web": (None, None)}

    schedctl("host", "disable", *({"gpu-0", "gpu-1"} - {built["node"]}))
    wait_for(lambda: schedctl("reservation", "list")[0]["nodes"] == {built["node"]: 1, "gpu-2": 1})
    schedctl("host", "disable", "gpu-2")
    assert [(each["in_use"], each["lost"]) for each in schedctl("reservation", "list")] == [(1, 1)]
    assert "The reservation job has lost 1 place" in schedctl("status")["warnings"]
    schedctl("reservation", "delete", "job")
    assert schedctl("audit")["findings"] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("quota set web VCPU=-1", "whole number"),
        ("quota set web VCPU=1.5", "whole number"),
        ("quota set web VCPU=4 VCPUS=4", "did you mean VCPU"),
        ("quota set web VCPU=4 vcpu=5", "twice"),
        ("quota set web VCPU", "KEY=VALUE"),
        ("quota unset web", "has no quota"),
        ("reservation create job --project ml --request FILE --until 1/2/2031", "expected a date"),
        ("reservation create job --project ml --request FILE --until 2020-01-01", "has passed"),
        ("reservation create job --project other --request FILE", "is for the project 'ml'"),
        ("reservation create \x1b --project ml --request FILE", "printable"),
        ("reservation create job --project ml --request FILE --until 9999-12-31T23:59-12:00", "a year from"),
        ("reservation delete job", "no reservation"),
    ],
)
def test_bad_input_changes_nothing(config, schedctl, request_file, arguments, cause):
    api.load_fleet(config, fleet(*gpu_hosts(1)))
    before, path = api.dump_fleet(config), request_file(1, project_id="ml")
    schedctl(*(path if each == "FILE" else each for each in arguments.split(" ")), status=2)
    assert cause in schedctl.errors
    assert api.dump_fleet(config) == before


def test_a_fleet_files_reservation_holds_room_in_plans(schedctl, tmp_path):
    path = tmp_path / "fleet.yaml"
    path.write_text("""
hosts:
  - host: a
    inventory: {VCPU: 4, MEMORY_MB: 4096}
    instances: [{uuid: 7b0e5a1c-3f52-4d0a-9c64-1e2f8a7d5b30, resources: {VCPU: 2, MEMORY_MB: 512}}]
  - {host: b, inventory: {VCPU: 4, MEMORY_MB: 4096}}
reservations:
  - {name: job, project_id: ml, until: 2999-01-31, request: {flavor: {vcpus: 3, memory_mb: 512}}}
""")
    assert schedctl("capacity", "--fleet", path, "--vcpus", 1, "--ram", 1)["fits"] == 3
    assert schedctl("plan", "drain", "a", "--fleet", path, status=1)["moves"] == []
    schedctl("fleet", "load", path)
    assert schedctl("reservation", "list")[0]["nodes"] == {"b": 1}


def test_the_gpu_policy_fills_hosts_one_at_a_time(schedctl, tmp_path, request_file):
    path, trace = tmp_path / "fleet.json", tmp_path / "trace.csv"
    path.write_text(dump_text(fleet(*gpu_hosts(24), node("plain")), as_json=True))
    policy = ("--config-file", ROOT / "etc" / "policies" / "gpu.conf", "--fleet", path)
    chosen = schedctl("explain", *policy, "--request", request_file(1, count=24))["selections"]
    assert len({each[0] for each in chosen}) == 3
    chosen = schedctl("explain", *policy, "--vcpus", 1, "--ram", "1G", "--count", 9)["selections"]
    assert [each[0] for each in chosen].count("plain") == 8
    trace.write_text("start,end,vcpus,memory_mb,VGPU\n" + "0,,1,1024,1\n" * 24 + "1,,1,1024,8\n1,,1,512,\n")
    assert schedctl("simulate", "--fleet", path, "--trace", trace)["rejected_resources"] == {"VGPU": 8}
    assert schedctl("simulate", *policy, "--trace", trace)["rejected"] == 0
