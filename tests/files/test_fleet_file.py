import json

import pytest
from msgspec.structs import replace

from scheduler_daemon.api import InvalidInput, Inventory, read_fleet_file
from scheduler_daemon.formats.fleet_file import fleet_file_data
from tests.builders import EXAMPLES, uid

FULL = """
aggregates:
  - name: zöne
    metadata: {ssd: true, rack: 010, ratio: 1.10, empty: , none: null, norway: no}
    hosts: [compute-1, 007]
hosts:
  - host: compute-1
    node: compute-1.example.org
    uuid: 3023580C-CBD3-45E0-ABC1-538557E54ACC
    inventory:
      VCPU: {total: 64, allocation_ratio: 4}
      DISK_GB: 3600
    disabled: yes
    metrics:
    cpu_info: {cores: 16, model: 0755, smt: true, features: [aes]}
    stats: {rack_power: 4}
    instances:
      - {uuid: 09ab98ea-9668-4907-bcca-ee13cb70dc37, resources: {VCPU: 2}}
      - {uuid: 09ab98ea-9668-4907-bcca-ee13cb70dc37, resources: {VCPU: 4}, pending: true}
    numa:
      - {id: 0, memory_mb: 131072, shared_cpus: "0-15", dedicated_cpus: 16, huge_pages: {2048: 16384}}
    pci_pools:
      - {vendor_id: 8086, product_id: 0010, dev_type: type-PF, numa_node: 0, count: 4}
  - host: "edge-{n}"
    count: 2
    inventory: {VCPU: 16}
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="fleet.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_fleet_file(tmp_path / name)

    return read


def test_text_stays_as_it_was_typed_and_defaults_are_filled_in(read):
    fleet = read(FULL)
    (zone,), (first, *edges) = fleet.aggregates, fleet.nodes
    assert zone.metadata == {
        "ssd": "true",
        "rack": "010",
        "ratio": "1.10",
        "empty": "",
        "none": "null",
        "norway": "no",
    }
    assert zone.hosts == ("compute-1", "007")
    report = first.report
    assert report.uuid == "3023580c-cbd3-45e0-abc1-538557e54acc"
    assert report.inventory == {"VCPU": Inventory(64, allocation_ratio=4.0), "DISK_GB": Inventory(3600)}
    assert report.cpu_info == {"cores": 16, "model": "0755", "smt": True, "features": ["aes"]}
    assert (report.pci_pools[0].product_id, report.numa[0].huge_pages) == ("0010", {2048: 16384})
    assert (first.disabled, report.instances[0].resources, first.pending[0].resources) == (
        True,
        {"VCPU": 2},
        {"VCPU": 4},
    )
    assert [(each.report.host, each.report.node) for each in edges] == [
        ("edge-1", "edge-1"),
        ("edge-2", "edge-2"),
    ]


def test_a_derived_uuid_never_changes(read):
    fleet = read("hosts: [{host: test-host, inventory: {}}]")
    assert fleet.nodes[0].report.uuid == "547efe9a-b2a6-5c36-b28e-d14031769eec"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"])
def test_every_saved_form_means_the_same(read, encoding, newline):
    expected = read(FULL)
    as_json = json.dumps(fleet_file_data(expected), indent=1, ensure_ascii=False)
    for text, name in (
        (FULL, "fleet.yaml"),
        (as_json, "fleet.json"),
        (as_json, "fleet.txt"),
        (FULL, "fleet"),
    ):
        assert read(text.replace("\n", newline).encode(encoding), name) == replace(
            expected, is_dump=text is as_json
        )


def test_the_example_is_a_few_dozen_mixed_hosts():
    nodes = [entry.report for entry in read_fleet_file(EXAMPLES / "fleet.yaml").nodes]
    assert (len(nodes), len({frozenset(node.inventory.items()) for node in nodes})) == (40, 5)


def host(**fields):
    return json.dumps({"hosts": [{"host": "h", "inventory": {"VCPU": 1}, **fields}]}, indent=1)


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 8}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "hosts:\n- host: a\n  inventory: {}\n  trats: []",
            r"line 4: hosts\[0\].trats: unknown key; did you mean traits\?",
        ),
        (
            host(inventory={"VCPU": {"total": 1, "reservd": 1}}),
            r"line 8: hosts\[0\].inventory.VCPU.reservd: .* reserved\?",
        ),
        (host(instances=[{"uuid": uid(1), "resources": {}, "gruop": None}]), r"did you mean group\?"),
        ("hosts:\n- host: a\n  host: b", "line 3: the key 'host' is repeated"),
        ('{"hosts": [], "hosts": []}', "the key 'hosts' is repeated"),
        ("hosts:\n- host: a", r"line 2: hosts\[0\].inventory: is required"),
        (host(inventory={"VCPU": -1}), "inventory.VCPU: expected a whole number from 0"),
        (host(inventory={"MEMORY_MB": "64G"}), "MEMORY_MB: expected a whole number .* got '64G'"),
        (host(inventory={"VCPU": {"total": 1, "reserved": 2}}), r"reserved \(2\) is more than total"),
        (host(metrics={"load": float("nan")}), "metrics.load: expected a finite number"),
        (
            "hosts: [{host: a, inventory: {}, metrics: {load: .nan}}]",
            "metrics.load: expected a finite number",
        ),
        (host(host="\ud800"), "valid Unicode"),
        (host(host=""), "host: expected text of 1 to 255"),
        (host(count=2), r"needs \{n\} in host"),
        (host(host="h{n}", count=2, uuid=uid(1)), "cannot share a uuid"),
        (host(host="h{n}", count=10**9), "count: expected a whole number from 1 to 1000000"),
        (host(instances=[{"uuid": uid(1), "resources": {}}] * 2), "listed more than once"),
        (
            "hosts: [{host: a, inventory: {}}, {host: b, node: a, inventory: {}}]",
            r"node 'a' is already used by hosts\[0\]",
        ),
        ("aggregates: [{name: a}, {name: a}]", "aggregate 'a' is already used"),
        ("format: 2", "the newest that this release reads"),
        ("hosts:\n- host: edge-1\n\tcount: 1", "line 3: not valid YAML"),
        ("hosts:\n- host: {n}-edge", "line 2: not valid YAML"),
        ("hosts: []\n---\nhosts: []", "line 2: a second document"),
        ("- a", "expected a mapping, got a list"),
        ("# nothing\n", "the file is empty"),
        pytest.param("[" * 100_000, "nest", id="deep"),
        pytest.param(BOMB, "aliases expand to more than", id="aliases"),
        ("hosts: [] # café".encode("latin-1"), "line 1: not valid Unicode"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(InvalidInput, match=rf"fleet\.yaml.*{message}"):
        read(content)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path, problem in ((tmp_path / "none.yaml", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(InvalidInput, match=f"{path}: {problem}"):
            read_fleet_file(path)
