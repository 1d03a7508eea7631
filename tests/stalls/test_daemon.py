"""Long work in one place of a daemon holds up nothing else, and shows when it does."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler_daemon import api
from tests.builders import ROOT, fleet, node, spec, uid
from tests.harness.monitoring import Monitor
from tests.harness.processes import wait_for

SLOW = api.RequestSpec(flavor=api.Flavor(name="slow", vcpus=1, memory_mb=1024))


@pytest.fixture
def gate(deployment, config, tmp_path, monkeypatch):
    monkeypatch.setenv("GATES", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    deployment.configure(filter_scheduler={"enabled_filters": "tests.stalls.plugins.Gate"})
    api.load_fleet(config, fleet(node("h1")))
    yield tmp_path / "open"
    (tmp_path / "open").touch()


def test_counting_capacity_holds_up_no_request(deployment, client, gate, tmp_path):
    (tmp_path / "flavors.yaml").write_text("flavor: {name: slow, vcpus: 4, memory_mb: 1024}")
    deployment.configure(
        capacity={"flavors": "slow=1", "request_file": tmp_path / "flavors.yaml", "interval": 0.1}
    )
    monitor = Monitor(deployment)
    deployment.start_daemon().wait_for_log("Held at the gate")
    assert client.select_destinations(spec(), [uid("a")])[0][0].host == "h1"
    assert monitor.value("capacity_fits", flavor="slow") is None
    gate.touch()
    wait_for(lambda: monitor.value("capacity_fits", flavor="slow") == 1)


def test_a_stuck_worker_fails_the_health_check_although_another_serves(deployment, client, gate):
    deployment.configure(scheduler={"workers": 2, "request_deadline": 0.5})
    monitor = Monitor(deployment)
    deployment.start_daemon()
    with ThreadPoolExecutor() as pool:
        pool.submit(client.select_destinations, SLOW, [uid("a")])
        wait_for(lambda: monitor.health() == (503, "a decision hangs"), seconds=20)
        gate.touch()
    wait_for(lambda: monitor.health() == (200, "ok"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_process_drains(deployment, client, gate, number):
    daemon = deployment.start_daemon()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.select_destinations, SLOW, [uid("a")])
        daemon.wait_for_log("Held at the gate")
        for process in (*daemon.children, daemon.popen):
            process.send_signal(number)
        daemon.wait_for_log("graceful exiting of service")
        gate.touch()
        assert answer.result()[0][0].host == "h1"
    assert daemon.popen.wait(30) == 0


def test_only_a_few_of_many_new_names_are_compared_with_every_host(config, schedctl):
    api.load_fleet(config, fleet(node("host-1"), aggregates=[api.Aggregate(name="a")]))
    schedctl("aggregate", "add-host", "a", *(f"host-{number}" for number in range(10, 50)))
    assert schedctl.errors.count("has no host") == 40
    assert 0 < schedctl.errors.count("did you mean") <= 5
