import json
import signal

import psutil
import pytest

from scheduler_daemon import api
from tests.builders import fleet, instance, node, spec, uid
from tests.harness.processes import wait_for


@pytest.fixture
def directory(deployment):
    (path := deployment.folder / "instances").mkdir()
    return path


def reported(config):
    (entry,) = api.dump_fleet(config).nodes
    return entry.report


def vcpus_by_instance(config):
    return {each.uuid: each.resources["VCPU"] for each in reported(config).instances}


def test_it_reports_this_machine_and_its_config(deployment, config, directory):
    deployment.configure(
        DEFAULT={"reserved_host_memory_mb": 100, "cpu_allocation_ratio": 2.5, "reserved_host_disk_mb": 1025},
        agent={"traits": "CUSTOM_SSD", "resources": "VGPU=4", "node": "n1"},
    )
    deployment.start_agent()
    report = reported(config)
    assert (report.host, report.node, report.traits) == ("test-host", "n1", ["CUSTOM_SSD"])
    assert report.inventory == {
        "VCPU": api.Inventory(psutil.cpu_count(), allocation_ratio=2.5),
        "MEMORY_MB": api.Inventory(psutil.virtual_memory().total >> 20, reserved=100),
        "DISK_GB": api.Inventory(psutil.disk_usage(directory).total >> 30, reserved=2),
        "VGPU": api.Inventory(4),
    }
    assert 0 <= report.metrics["cpu.percent"] <= 100


def test_a_file_confirms_a_claim_without_waiting_for_a_heartbeat(deployment, config, client, directory):
    deployment.configure(DEFAULT={"report_interval": 3600})
    deployment.start_agent()
    deployment.start_daemon()
    client.select_destinations(spec(1, 256), [uid("a")])
    (directory / f"{uid('a')}.yaml").write_text("resources: {VCPU: 1, MEMORY_MB: 256}")
    wait_for(lambda: not api.dump_fleet(config).nodes[0].pending)
    assert vcpus_by_instance(config) == {uid("a"): 1}
    (directory / f"{uid('a')}.yaml").unlink()
    wait_for(lambda: not vcpus_by_instance(config))


def test_a_broken_file_frees_nothing_even_across_a_restart(deployment, config, directory):
    path = directory / f"{uid('a')}.json"
    path.write_text(json.dumps({"resources": {"VCPU": 2}}))
    agent = deployment.start_agent()
    path.write_text('{"resources": {"VC')
    (directory / "web.json").write_text(json.dumps({"uuid": uid("b"), "resources": {"VCPU": 1}}))
    (directory / "typo.json").write_text(json.dumps({"uuid": uid("c"), "resorces": {}}))
    agent.wait_for_log("did you mean resources?")
    wait_for(lambda: vcpus_by_instance(config) == {uid("a"): 2, uid("b"): 1})
    assert agent.stop() == 0
    deployment.start_agent()
    assert vcpus_by_instance(config) == {uid("a"): 2, uid("b"): 1}


def test_a_directory_that_vanishes_frees_nothing(deployment, config, directory):
    (directory / f"{uid('a')}.json").write_text(json.dumps({"resources": {"VCPU": 2}}))
    agent = deployment.start_agent()
    directory.rename(directory.with_name("elsewhere"))
    agent.wait_for_log("instances_dir")
    assert vcpus_by_instance(config) == {uid("a"): 2}


def test_heartbeats_keep_it_up_and_silence_takes_it_down(deployment):
    deployment.configure(DEFAULT={"report_interval": 0.1, "service_down_time": 1})
    config, agent = api.Config([deployment.config_file]), deployment.start_agent()
    agent.signal(signal.SIGSTOP)
    wait_for(lambda: api.dump_fleet(config).nodes[0].down)
    agent.signal(signal.SIGCONT)
    wait_for(lambda: not api.dump_fleet(config).nodes[0].down)


def test_it_takes_over_a_hand_written_node_and_stops_when_taken_over(deployment, config):
    deployment.configure(DEFAULT={"report_interval": 0.1})
    api.load_fleet(config, fleet(node("test-host", instance("gone"), uuid=uid("known"))))
    first = deployment.start_agent()
    assert (reported(config).uuid, reported(config).instances) == (uid("known"), [])
    deployment.start_agent()
    assert first.popen.wait(30) == 1
    assert "taken over" in first.log


def test_sighup_reloads_and_a_bad_config_changes_nothing(deployment, config):
    agent = deployment.start_agent()
    deployment.configure(agent={"traits": "lower case"})
    agent.signal(signal.SIGHUP)
    agent.wait_for_log("[agent] traits")
    deployment.configure(agent={"traits": "CUSTOM_NEW"})
    agent.signal(signal.SIGHUP)
    wait_for(lambda: reported(config).traits == ["CUSTOM_NEW"])


def test_an_impossible_reservation_stops_it_before_it_takes_the_node(deployment, config):
    deployment.configure(DEFAULT={"reserved_host_cpus": 100_000})
    result = deployment.run("scheduler-agent")
    assert (result.returncode, "reserved_host" in result.stderr) == (2, True)
    assert api.dump_fleet(config).nodes == []
