"""Everything that a request can be refused for shows in the commands and the metrics."""

import random

from scheduler_daemon import api
from scheduler_daemon.fleet import column_cache
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.summary import FleetSummary, Summarizer, summarize
from scheduler_daemon.fleet.usage import Usage, UsageReader
from scheduler_daemon.model.ledger import NodeState
from scheduler_daemon.monitoring.usage_series import MOST_SERIES, UsageSeries
from tests.builders import node
from tests.harness.monitoring import Monitor
from tests.harness.processes import wait_for
from tests.rules.deciding import fleet_of, instance

CPUS = {"VCPU": 8, "MEMORY_MB": 8192}
GPU = {"vendor_id": "10de", "product_id": "20b5"}
FLEET = {
    "aggregates": [
        {"name": "ceph", "hosts": ["a", "b"], "providers": [{"name": "ssd", "inventory": {"DISK_GB": 100}}]},
        {"name": "east", "hosts": ["a", "b"], "metadata": {"availability_zone": "east"}},
    ],
    "hosts": [
        {
            "host": "a",
            "inventory": CPUS,
            "providers": [{"name": f"gpu{number}", "inventory": {"VGPU": 1}} for number in (0, 1)],
            "instances": [
                instance(
                    1, {"VGPU": 1, "DISK_GB": 60}, allocations={"gpu0": {"VGPU": 1}, "ssd": {"DISK_GB": 60}}
                ),
                instance(2, {"VGPU": 1, "DISK_GB": 40}),  # it names no provider
            ],
        },
        {
            "host": "b",
            "inventory": {**CPUS, "CUSTOM_FPGA": 1},
            "numa": [{"id": 0, "memory_mb": 8192, "dedicated_cpus": "0-3", "huge_pages": {"2048": 512}}],
            "pci_pools": [{**GPU, "count": 2}],
            "instances": [
                instance(
                    3,
                    {"CUSTOM_FPGA": 1},
                    numa=[{"cell": 0, "memory_mb": 1024, "pinned_cpus": "0-3", "page_size": 2048}],
                    pci_devices=[{**GPU, "count": 2}],
                )
            ],
        },
        {"host": "c", "inventory": {**CPUS, "DISK_GB": 900}},
    ],
}
FULL = {"DISK_GB": 100, "VGPU": 2, "CUSTOM_FPGA": 1, "PCPU": 4, "HUGE_PAGES:2M": 512, "PCI:10de:20b5": 2}


def full(resources):
    return {name: each["used"] for name, each in resources.items() if each["used"] == each["capacity"]}


def test_the_commands_show_every_full_class(deployment, schedctl):
    deployment.load(FLEET)
    status, pool = schedctl("status", status=1), {"ssd": {"DISK_GB": {"used": 100, "capacity": 100}}}
    assert status["resources"]["DISK_GB"] == {"used": 100, "capacity": 1000}
    assert full(status["resources"]) | {"DISK_GB": 100} == full(status["zones"]["east"]) == FULL
    east = schedctl("aggregate", "show", "east")
    assert (full(east["resources"]), east["shared_providers"], status["shared_providers"]) == (
        FULL,
        pool,
        pool,
    )
    a, b, c = (full(each["resources"]) for each in schedctl("host", "list"))
    assert (a, a | b, c) == ({"DISK_GB": 100, "VGPU": 2}, FULL, {})
    for command, code in (("status", 1), ("host list", 0), ("aggregate show east", 0)):
        text = " ".join(schedctl(*command.split(), table=True, status=code).split())
        assert "ssd DISK_GB ██████████ 100G/100G" in text
        assert all(name in text for name in FULL), text


def test_the_metrics_show_a_full_zone_and_a_full_pool_in_a_fleet_with_room(deployment, schedctl):
    monitor = Monitor(deployment)
    deployment.load(FLEET)
    deployment.start_daemon()

    def figures(metric, name, **labels):
        return [
            monitor.value(f"{metric}_{what}", resource_class=name, **labels) for what in ("used", "capacity")
        ]

    assert figures("resource", "DISK_GB") == [100, 1000]
    assert figures("shared_provider", "DISK_GB", provider="ssd") == [100, 100]
    for name, amount in FULL.items():
        assert figures("zone_resource", name, zone="east") == [amount, amount]
    schedctl("aggregate", "set", "east", "availability_zone=west")
    wait_for(lambda: figures("zone_resource", "VGPU", zone="west") == [2, 2])
    assert figures("zone_resource", "VGPU", zone="east") == [None, None]


def test_the_fullest_series_are_kept_and_the_rest_counted():
    zones = {f"zone{number}": {"VCPU": Usage(1000, number)} for number in range(MOST_SERIES + 100)}
    zones["z" * 256] = {"VCPU": Usage(1, 1)}
    classes = {f"CUSTOM_{number}": Usage(1, 1) for number in range(MOST_SERIES)} | {"VCPU": Usage(9, 0)}
    (series := UsageSeries()).write(FleetSummary({}, 0, classes, zones, {}))
    read = series.read()
    assert (min(each.used for each in read["zone_resource"].series), read["zone_resource"].omitted) == (
        100,
        101,
    )
    assert (read["resource"].series[-1].labels, read["resource"].omitted) == (("VCPU",), 1)


def test_running_sums_equal_a_fresh_count_and_read_only_what_changed(monkeypatch):
    monkeypatch.setattr(column_cache, "MAX_BYTES", 12_000)  # so that entries are evicted
    rng, table, summarizer, read = random.Random(1), fleet_of({}).table, Summarizer("nova"), []
    own = UsageReader.own
    monkeypatch.setattr(UsageReader, "own", lambda self, row: read.append(row) or own(self, row))
    for _ in range(300):
        name, step = f"h{rng.randrange(12)}", rng.randrange(5)
        if step == 0:
            table.remove_node(name)
        elif step == 1:
            pool = api.Provider(name=f"pool{rng.randrange(2)}", inventory={"DISK_GB": api.Inventory(50)})
            metadata = {"availability_zone": rng.choice("xy")}
            table.put_aggregate(
                name, api.Aggregate(name=name, hosts=[name], metadata=metadata, providers=[pool])
            )
        else:
            table.put_node(name, node(name, vcpus=rng.randrange(1, 9)).packed_facts())
            table.put_state(name, NodeState(up=rng.random() < 0.8, reported={"VCPU": rng.randrange(9)}))
        for amount in range(rng.choice([0, 30])):
            Fleet(table).pool("VCPU").has_room_for(amount)
        read.clear()
        running = summarizer.summarize(Fleet(table))
        assert len(read) <= 1
        assert running == summarize(Fleet(table))
