from tests.rules.deciding import instance


def test_a_trace_on_the_live_fleet_counts_its_instances_once_and_disk_too(deployment, schedctl, tmp_path):
    running = instance(1, {"VCPU": 6, "MEMORY_MB": 1024, "DISK_GB": 30})
    hosts = [
        {"host": "a", "inventory": {"VCPU": 8, "MEMORY_MB": 8192}, "instances": [running]},
        {"host": "b", "inventory": {"VCPU": 2, "MEMORY_MB": 8192}},
    ]
    pool = {
        "name": "ceph",
        "hosts": ["a", "b"],
        "providers": [{"name": "ssd", "inventory": {"DISK_GB": 100}}],
    }
    deployment.load({"hosts": hosts, "aggregates": [pool]})
    (tmp_path / "t.csv").write_text(
        "start,end,vcpus,memory_mb,disk_gb\n0,,6,1024,30\n1,2,1,1024,50\n3,,1,1024,0\n"
    )
    command = ["simulate", "--trace", tmp_path / "t.csv"]

    outcome = schedctl(*command)
    assert (outcome["rejected"], outcome["instances_dropped"]) == (0, 1)
    assert outcome["peak_use"] == {"VCPU": 0.7, "MEMORY_MB": 0.125, "DISK_GB": 0.8}
    text = " ".join(schedctl(*command, table=True).split())
    assert "start without their 1 instance" in text
    assert "Peak use of disk 80.0%" in text
    for flags in (["--instances", "keep"], ["--fleet", tmp_path / "fleet.json"]):
        outcome = schedctl(*command, *flags)
        assert (outcome["rejected"], outcome["instances_kept"]) == (1, 1)
