import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler_daemon import api
from tests.builders import EXAMPLES, GB, claims_in, fleet, node, uid
from tests.harness.processes import run_command, wait_for


@pytest.fixture
def stub(deployment):
    def run(*arguments, status=0):
        result = deployment.run("conductor-stub", *arguments, "-f", "json")
        assert result.returncode == status, result.stderr + result.stdout
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


@pytest.fixture
def three_hosts(deployment, config):
    api.load_fleet(config, fleet(*(node(name, ram=32 * GB, disk=500) for name in ("h1", "h2", "h3"))))
    deployment.start_daemon()


def running(config):
    snapshot = api.dump_fleet(config)
    assert claims_in(snapshot) == {}
    return sorted(
        (entry.report.node, each.uuid) for entry in snapshot.nodes for each in entry.report.instances
    )


def test_boot_move_resize_and_delete(three_hosts, stub, config, tmp_path):
    (booted,) = stub("boot")
    name = booted["uuid"]
    assert (booted["selected"], running(config)) == (["h1", "h2", "h3"], [("h1", name)])
    stub("move", name)
    assert running(config) == [("h2", name)]
    (tmp_path / "larger.yaml").write_text("flavor: {vcpus: 8, memory_mb: 1024}")
    stub("move", name, "--to", "h2", "--request", tmp_path / "larger.yaml")
    assert api.dump_fleet(config).nodes[1].report.instances[0].resources["VCPU"] == 8
    stub("delete", name)
    assert running(config) == []
    assert stub("delete", name, status=2) == []


def test_a_failed_build_goes_to_an_alternate_and_the_last_failure_releases(three_hosts, stub, config):
    (booted,) = stub("boot", "--fail-on", "h1", "--fail-on", "h2")
    assert running(config) == [("h3", booted["uuid"])]
    (failed,) = stub("boot", "--fail-builds", "3", status=1)
    assert (failed["state"], running(config)) == ("failed", [("h3", booted["uuid"])])


def test_a_move_remembers_the_group(three_hosts, stub, config):
    first, *_ = stub("boot", "--request", EXAMPLES / "requests/web-tier.yaml")
    before = running(config)
    (refusal,) = stub("move", first["uuid"], status=1)
    assert "anti-affinity" in refusal["reason"]
    assert running(config) == before


def test_parallel_stubs_lose_no_instance(deployment, stub, config, tmp_path):
    api.load_fleet(config, fleet(node("h1", vcpus=999, ram=999 * GB)))
    deployment.start_daemon()
    (tmp_path / "many.yaml").write_text("{flavor: {vcpus: 1, memory_mb: 1}, count: 40}")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: stub("boot", "--request", tmp_path / "many.yaml"), range(3)))
    assert len(running(config)) == 120


def test_it_builds_through_a_local_agent_and_leaves_a_remote_one_alone(deployment, stub, config):
    agent = deployment.start_agent()
    deployment.start_daemon()
    (booted,) = stub("boot")
    wait_for(lambda: api.dump_fleet(config).nodes[0].report.instances)
    stub("delete", booted["uuid"])
    wait_for(lambda: not api.dump_fleet(config).nodes[0].report.instances)
    deployment.configure(DEFAULT={"host": "another-machine"})
    (claimed,) = stub("boot")
    assert (claimed["state"], claims_in(api.dump_fleet(config))) == (
        "claimed",
        {claimed["uuid"]: "test-host"},
    )
    assert agent.popen.poll() is None


def test_watch_can_take_the_notifications_that_wait(three_hosts, stub):
    stub("boot")
    events = [each["event_type"] for each in stub("watch", "--take", "--count", "2")]
    assert events == ["scheduler.select_destinations.start", "scheduler.select_destinations.end"]


def test_the_demo_needs_no_server():
    result = run_command("conductor-stub", "demo")
    assert (result.returncode, result.stderr) == (0, "")
    for text in (
        "alternates: memory-",
        "destinations.end",
        "built on the alternate",
        "0 of 40 hosts fit",
        "keeps nothing",
    ):
        assert text in result.stdout


def test_the_demo_takes_a_users_fleet_and_request(tmp_path):
    (tmp_path / "fleet.yaml").write_text("hosts: [{host: mine, inventory: {VCPU: 2, MEMORY_MB: 512}}]")
    request = {"flavor": {"vcpus": 2, "memory_mb": 512}}
    (tmp_path / "two.jsonl").write_text(
        f"{json.dumps({**request, 'instance_uuids': [uid('a')]})}\n{json.dumps(request)}"
    )
    result = run_command(
        "conductor-stub",
        "-f",
        "json",
        "demo",
        "--fleet",
        "fleet.yaml",
        "--request",
        "two.jsonl",
        cwd=tmp_path,
    )
    built, _, _, refused, *_ = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, built["uuid"], built["node"], refused["error"]) == (
        1,
        uid("a"),
        "mine",
        "NoValidHost",
    )
