"""Requests for cells, devices and providers, through the broker."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.api import Inventory, NumaCell, PciPool, Provider
from tests.builders import EXAMPLES, GB, fleet, node, spec, uid
from tests.harness.processes import run_command
from tests.service.wire import recording

ALIAS = json.dumps({"name": "gpu", "vendor_id": "10de", "product_id": "20b5", "device_type": "type-PF"})
ROOMY = {
    "VCPU": Inventory(500),
    "PCPU": Inventory(500),
    "MEMORY_MB": Inventory(500 * GB),
    "DISK_GB": Inventory(500),
}


def gpus(count, cell=None):
    return PciPool(vendor_id="10de", product_id="20b5", dev_type="type-PF", count=count, numa_node=cell)


def test_64_requests_on_two_daemons_for_16_of_each_scarce_thing(deployment, config, client):
    deployment.configure(pci={"alias": ALIAS})
    cell = NumaCell(
        id=0, memory_mb=400 * GB, shared_cpus="0-99", dedicated_cpus="100-115", huge_pages={GB * GB: 16}
    )
    children = [Provider(name=f"gpu{number}", inventory={"VGPU": Inventory(1)}) for number in range(8)]
    hosts = [node(name, inventory=ROOMY, pci_pools=[gpus(8)], providers=children) for name in ("g1", "g2")]
    api.load_fleet(config, fleet(*hosts, node("numa", inventory=ROOMY, numa=[cell])))
    for _ in range(2):
        deployment.start_daemon()
    for key, value in [
        ("pci_passthrough:alias", "gpu:1"),
        ("resources1:VGPU", "1"),
        ("hw:cpu_policy", "dedicated"),
        ("hw:mem_page_size", "1GB"),
    ]:

        def is_placed(number, key=key, value=value):
            try:
                return bool(client.select_destinations(spec(extra_specs={key: value}), [uid((key, number))]))
            except api.NoValidHost:
                return False

        with ThreadPoolExecutor(64) as pool:
            assert sum(pool.map(is_placed, range(64))) == 16, key
    assert deployment.run("schedctl", "audit").returncode == 0


def test_novas_recorded_request_gets_limits_and_pcpus(deployment, config, wire):
    cells = [
        NumaCell(
            id=each, memory_mb=8 * GB, dedicated_cpus=f"{4 * each}-{4 * each + 3}", huge_pages={2048: 1024}
        )
        for each in (0, 1)
    ]
    api.load_fleet(
        config, fleet(node("plain"), host := node("fit", inventory=ROOMY, numa=cells, pci_pools=[gpus(1, 1)]))
    )
    deployment.start_daemon()
    ((selection,),) = wire.call(recording("select-numa-pci")["args"])
    data = selection["nova_object.data"]
    limits = data["limits"]["nova_object.data"]["numa_topology"]
    assert (limits["nova_object.name"], limits["nova_object.data"]) == (
        "NUMATopologyLimits",
        {"cpu_allocation_ratio": 1.0, "ram_allocation_ratio": 1.0},
    )
    assert json.loads(data["allocation_request"])["allocations"] == {
        host.uuid: {"resources": {"DISK_GB": 40, "MEMORY_MB": 4096, "PCPU": 4}}
    }
    shown = " ".join(deployment.run("schedctl", "host", "show", "fit").stdout.split())
    for text in (
        "Cell 1 pinned CPUs █████░░░░░ 2/4",
        "Cell 0 2M pages ██████████ 2G/2G",
        "1 of PCI 10de:20b5 in cell 1",
    ):
        assert text in shown


def test_the_allocation_names_each_provider_and_group(deployment, config, client):
    port = Provider(name="eth0", uuid=uid("eth0"), inventory={"NET_BW_EGR_KILOBIT_PER_SEC": Inventory(1000)})
    disk = Provider(name="ceph", uuid=uid("ceph"), inventory={"DISK_GB": Inventory(100)})
    hosts = [node(name, disk=0, providers=[replace(port, uuid=uid(name))]) for name in ("h1", "h2")]
    api.load_fleet(
        config, fleet(*hosts, aggregates=[api.Aggregate(name="a", hosts=["h1", "h2"], providers=[disk])])
    )
    deployment.start_daemon()
    bandwidth = {
        "requester_id": uid("port"),
        "use_same_provider": True,
        "resources": {"NET_BW_EGR_KILOBIT_PER_SEC": 600},
    }
    (choices,) = client.select_destinations(spec(disk=20, requested_resources=[bandwidth]), [uid("a")])
    assert len(choices) == 2
    for each in choices:
        assert each.allocations == {
            each.node_uuid: {"VCPU": 1, "MEMORY_MB": GB},
            uid("ceph"): {"DISK_GB": 20},
            uid(each.host): bandwidth["resources"],
        }
        assert {suffix: {*uuids} for suffix, uuids in each.mappings.items()} == {
            "": {each.node_uuid, uid("ceph")},
            uid("port"): {uid(each.host)},
        }


@pytest.mark.parametrize(
    ("specs", "status", "text"),
    [
        ("hw:cpu_policy=dedicated hw:numa_nodes=2 hw:mem_page_size=1GB", 0, "There it takes cell 0: CPUs"),
        ("hw:numa_nodes=4", 1, "lack NUMA cells with room"),
        ("resources1:VGPU=1 trait1:CUSTOM_A100=required", 0, "There it takes gpu0: 1 VGPU"),
        ("hw:numa_nodes=8", 2, "hw:numa_nodes"),
        ("hw:mem_page_size=enormous", 2, "hw:mem_page_size"),
    ],
)
def test_explain_on_the_example(specs, status, text):
    flags = [part for pair in specs.split() for part in ("--spec", pair)]
    result = run_command(
        "schedctl", "explain", "--fleet", EXAMPLES / "numa-fleet.yaml", "--vcpus", "4", "--ram", "8G", *flags
    )
    assert (result.returncode, text in result.stdout + result.stderr) == (status, True), result
