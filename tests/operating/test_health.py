"""status, why, /metrics and /healthz."""

import json
import re
import socket
from contextlib import suppress

import pytest
import yaml

from scheduler_daemon import api
from scheduler_daemon.monitoring.tally import MOST_LABELS, Tally
from tests.builders import EXAMPLES, ROOT, fleet, instance, node, spec, uid
from tests.harness.monitoring import Monitor
from tests.harness.processes import free_port, wait_for

MIXED = fleet(
    node("h1", instance("old", 2)),
    api.NodeEntry(node("h2"), disabled=True),
    api.NodeEntry(node("h3"), agent=True),
    aggregates=[
        api.Aggregate(
            name="ceph",
            hosts=["h1"],
            providers=[api.Provider(name="ssd", inventory={"DISK_GB": api.Inventory(9)})],
        )
    ],
)


def test_status_follows_a_deployment(deployment, config, client, schedctl):
    assert len(schedctl("status", status=1)["problems"]) == 2
    deployment.configure(scheduler={"workers": 2})
    api.load_fleet(config, MIXED)
    daemon = deployment.start_daemon()
    client.select_destinations(spec(), [uid("a")])
    wait_for(lambda: "notifications.info" in schedctl("status")["queues"])
    status = schedctl("status")
    assert (status["hosts"], status["pending_claims"]) == ({"up": 1, "down": 1, "disabled": 1}, 1)
    assert status["queues"]["scheduler"] == {"messages": 0, "consumers": 2}
    assert {each["pid"] for each in status["workers"]} == {child.pid for child in daemon.children}
    assert {each["policy"] for each in status["workers"]} == {
        schedctl("config", "check")["policy"]["version"]
    }
    assert any("Nothing consumes notifications.info" in warning for warning in status["warnings"])
    daemon.stop()
    assert schedctl("status", status=1)["workers"] == []


@pytest.mark.timeout(60)
def test_status_ends_when_servers_take_connections_and_say_nothing(deployment):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"u:hunter2@127.0.0.1:{mute.getsockname()[1]}"
        deployment.configure(
            store={"url": f"redis://{address}", "timeout": 600},
            DEFAULT={"transport_url": f"rabbit://{address}/"},
        )
        result = deployment.run("schedctl", "status")
    assert (result.returncode, result.stdout.count("is away"), result.stderr) == (3, 2, "")
    assert "hunter2" not in result.stdout


def test_why_shows_placements_refusals_and_claims_from_a_bounded_history(
    deployment, config, client, schedctl, redis_server
):
    deployment.configure(store={"history_size": 3})
    api.load_fleet(config, fleet(node("h1"), node("h2", instance("old", 4))))
    daemon = deployment.start_daemon()
    for name in ("forgotten", "x", "y"):
        client.select_destinations(spec(vcpus=0, ram=1), [uid(name)])
    with pytest.raises(api.NoValidHost):
        client.select_destinations(spec(9), [uid("a")], context=api.Context(request_id="req-first"))
    ((primary, alternate),) = client.select_destinations(spec(2), [uid("a")])
    client.claim(spec(2), uid("a"), alternate.node_uuid)
    daemon.stop()

    claimed, placed, refused = schedctl("why", uid("a")[:8])["decisions"]
    assert (claimed["result"], claimed["node"]) == ("claimed", alternate.node)
    assert (placed["node"], placed["alternates"]) == (primary.node, [alternate.node])
    assert placed["grounds"]["funnel"] == [
        ["", 2],
        ["ComputeFilter", 2],
        ["CapacityFilter", 2],
    ]
    assert placed["grounds"]["scores"]["DiskWeigher"] == 1
    assert (refused["request_id"], refused["rejections"]) == ("req-first", {"CapacityFilter": 2})
    text = schedctl("why", uid("a"), table=True)
    assert re.search(
        r"claim ends in 10 min.*Claimed on.*Placed on.*Refused.*2 lack VCPU \(asked 9\)", text, re.DOTALL
    )
    assert redis_server.client.hlen(f"{deployment.prefix}:decisions") == 3
    forgotten = schedctl("why", uid("forgotten"))
    assert (forgotten["decisions"], forgotten["placed"]["node"]) == ([], "h1")
    schedctl("why", uid("never seen"), status=1)
    schedctl("why", "*", status=2)


def test_metrics_are_summed_over_workers_and_outlast_them(deployment, config, client):
    monitor = Monitor(deployment)
    watched = {
        "flavors": "m1.small=0",
        "failover_interval": 1,
        "request_file": EXAMPLES / "requests/small.yaml",
    }
    deployment.configure(scheduler={"workers": 2, "claim_ttl": 5}, capacity=watched)
    api.load_fleet(config, MIXED)
    daemon = deployment.start_daemon()
    assert (monitor.health(), monitor.get("/")[0]) == ((200, "ok"), 404)
    for number in range(10):
        with suppress(api.NoValidHost):
            client.select_destinations(
                spec(availability_zone=f"tenant's\n{number}" if number > 7 else None), [uid(number)]
            )
    with pytest.raises(api.InvalidRequest):
        client.select_destinations(spec(), [uid("twice")] * 2)
    wait_for(lambda: monitor.value("pending_claims") == 6)
    assert [monitor.value(f"resource_{name}", resource_class="VCPU") for name in ("used", "capacity")] == [
        8,
        8,
    ]
    assert [monitor.value("hosts", state=state) for state in ("up", "down", "disabled")] == [1, 1, 1]
    wait_for(lambda: monitor.value("expired_leases_total") == 6)

    for worker in daemon.children:
        worker.kill()
    wait_for(
        lambda: monitor.value("fleet_loads_total") == 4 and monitor.value("workers", state="serving") == 2
    )
    results = {
        result: monitor.value("requests_total", result=result)
        for result in ("placed", "no_valid_host", "invalid", "busy")
    }
    assert results == {"placed": 6, "no_valid_host": 4, "invalid": 1, "busy": 0}
    rules = {each.labels["rule"]: each.value for each in monitor.samples() if "rule" in each.labels}
    assert rules == {"ComputeFilter": 8, "CapacityFilter": 2, "AvailabilityZoneFilter": 2}
    assert [monitor.value("stage_seconds_count", stage=stage) for stage in ("total", "claim")] == [10, 6]
    wait_for(lambda: monitor.value("capacity_fits", flavor="m1.small") is not None)
    wait_for(lambda: monitor.value("failover_hosts_not_survived") is not None)
    assert_dashboard_and_alerts_use_only(monitor.samples())


def assert_dashboard_and_alerts_use_only(samples):
    folder = ROOT / "etc/monitoring"
    panels = json.loads((folder / "dashboard.json").read_text())["panels"]
    rules = yaml.safe_load((folder / "alerts.yaml").read_text())["groups"][0]["rules"]
    used = set()
    for query in [
        *(target["expr"] for panel in panels for target in panel["targets"]),
        *(rule["expr"] for rule in rules),
    ]:
        for name, selector in re.findall(r"\b(scheduler_\w+)(?:\{(.*?)\})?", query):
            labels = [each.labels for each in samples if each.name == name]
            assert labels, name
            used.add(name)
            for label, values in re.findall(r'(\w+)=~?"(.*?)"', selector):
                assert label == "job" or {*values.split("|")} <= {each.get(label) for each in labels}, query
            for grouping in re.findall(r"by \((.*?)\)", query):
                assert {*grouping.split(", ")} <= labels[0].keys(), query
    assert {each.name for each in samples if not each.name.endswith(("_sum", "_count"))} == used


def test_labels_are_bounded():
    tally = Tally()
    for number in range(500):
        tally.add("rejections", f"rule{number}")
    tally.add("rejections", "x" * 1000)
    tally.set_all("used", {f"CUSTOM_{number}": 1 for number in range(500)})
    assert (len(tally.read()), tally.read()["rejections", "other"]) == (
        2 * MOST_LABELS + 1,
        501 - MOST_LABELS,
    )
    tally.set_all("used", {"CUSTOM_1": 2})
    assert {key: value for key, value in tally.read().items() if key[0] == "used"} == {
        ("used", "CUSTOM_1"): 2
    }


def test_a_port_in_use_stops_start_up(deployment):
    with socket.create_server(("127.0.0.1", port := free_port())):
        deployment.configure(monitoring={"bind": f"127.0.0.1:{port}"})
        result = deployment.run("scheduler-daemon")
    assert (result.returncode, "[monitoring] bind: cannot listen" in result.stderr) == (2, True)
