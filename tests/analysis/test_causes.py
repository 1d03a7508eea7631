"""A refusal, `explain` and `capacity` name what is really lacking."""

import json

import pytest

from scheduler_daemon.analysis.capacity import room_for
from scheduler_daemon.cli import schedctl
from scheduler_daemon.cli.explain import explain
from scheduler_daemon.conf.host_settings import Pci
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.policy import Policy
from tests.rules.deciding import call_of, fleet_of, instance, reasons_of

GPU = {"vendor_id": "10de", "product_id": "20b5"}
ALIAS = json.dumps({**GPU, "name": "a100"})
POLICY = Policy(Settings(pci=Pci(alias=[ALIAS])))
CELL = {"id": 0, "memory_mb": 16384, "shared_cpus": "0-15"}
IN_CELL = {"cell": 0, "memory_mb": 2048}
# Each has the extra specs, a host with room for two, what an instance takes of it, the class and the cause.
SCARCE = {
    "pci": (
        {"pci_passthrough:alias": "a100:1"},
        {"pci_pools": [{**GPU, "count": 2}]},
        {"pci_devices": [{**GPU, "count": 2}]},
        "PCI:a100",
        "free PCI devices (asked 1 of a100)",
    ),
    "child": (
        {"resources:VGPU": "1"},
        {"providers": [{"name": "gpu", "inventory": {"VGPU": 2}}]},
        {"resources": {"VGPU": 2}},
        "VGPU",
        "VGPU (asked 1)",
    ),
    "group": (
        {"resources1:VGPU": "1"},
        {"providers": [{"name": "gpu", "inventory": {"VGPU": 2}}]},
        {"resources": {"VGPU": 2}, "allocations": {"gpu": {"VGPU": 2}}},
        "VGPU",
        "VGPU (asked 1)",
    ),
    "custom": (
        {"resources:CUSTOM_GPU": "1"},
        {"inventory": {"CUSTOM_GPU": 2}},
        {"resources": {"CUSTOM_GPU": 2}},
        "CUSTOM_GPU",
        "CUSTOM_GPU (asked 1)",
    ),
    "pages": (
        {"hw:mem_page_size": "1GB"},
        {"numa": [{**CELL, "huge_pages": {"1048576": 2}}]},
        {"numa": [{**IN_CELL, "page_size": 1048576}]},
        "HUGE_PAGES:1G",
        "free 1G huge pages (asked 1024 MB)",
    ),
    "pinned": (
        {"hw:cpu_policy": "dedicated"},
        {"numa": [{**CELL, "dedicated_cpus": "16-17"}]},
        {"numa": [{**IN_CELL, "pinned_cpus": "16-17"}]},
        "PCPU",
        "free dedicated CPUs (asked 1)",
    ),
}


def taken(host, holding, **more):
    fields = dict(holding)
    return {**host, "instances": [instance(1, {**fields.pop("resources", {}), **more}, **fields)]}


def causes(decision):
    return str(decision.failure).partition("hosts fit: ")[2]


def pooled(*hosts, **provider):
    return [
        {
            "name": "ceph",
            "hosts": hosts,
            "providers": [{"name": "ssd", "inventory": {"DISK_GB": 25}, **provider}],
        }
    ]


@pytest.mark.parametrize("memory_used", [0, 16384])
@pytest.mark.parametrize("kind", SCARCE)
def test_a_refusal_names_the_scarce_thing_though_memory_is_short_too(kind, memory_used):
    specs, host, holding, _, cause = SCARCE[kind]
    hosts = {
        "a-plain": {"inventory": {"MEMORY_MB": 512}},
        "equipped": taken(host, holding, MEMORY_MB=memory_used),
    }
    decision = explain(POLICY, fleet_of(hosts), call_of(specs))
    assert causes(decision) == f"2 lack {cause}."
    nearest = decision.explanation.rejected[0]
    assert nearest.node == "equipped"
    assert any(word in nearest.reason for word in ("PCI", "GPU", "pages", "dedicated")), nearest


@pytest.mark.parametrize("kind", SCARCE)
def test_memory_is_named_where_the_scarce_thing_is_free(kind):
    specs, host, *_ = SCARCE[kind]
    decision = explain(POLICY, fleet_of({"h": taken(host, {}, MEMORY_MB=16384)}), call_of(specs))
    assert causes(decision) == "1 lack MEMORY_MB (asked 1024)."


@pytest.mark.parametrize(
    ("specs", "disk", "cause", "reason"),
    [
        ({"trait:CUSTOM_FAST": "required"}, 10, "lack trait CUSTOM_FAST", "TraitsFilter: lacks CUSTOM_FAST"),
        (
            {"trait:CUSTOM_OLD": "forbidden"},
            10,
            "have forbidden trait CUSTOM_OLD",
            "TraitsFilter: has the forbidden CUSTOM_OLD",
        ),
        (
            {"resources1:VCPU": "1", "trait1:CUSTOM_FAST": "required"},
            10,
            "lack trait CUSTOM_FAST",
            "TraitsFilter: lacks CUSTOM_FAST",
        ),
        (
            {"trait:CUSTOM_SSD": "required"},
            30,
            "lack DISK_GB (asked 30)",
            "ProvidersFilter: no provider has 30 DISK_GB",
        ),
        (
            {"trait:CUSTOM_SSD": "forbidden"},
            10,
            "lack providers that have room for DISK_GB without CUSTOM_SSD",
            "ProvidersFilter: no provider has 10 DISK_GB without CUSTOM_SSD",
        ),
    ],
)
def test_a_shared_pool_hides_no_trait(specs, disk, cause, reason):
    host = {"inventory": {"DISK_GB": 0}, "traits": ["CUSTOM_OLD"]}
    decision = explain(
        POLICY,
        fleet_of({"h": host}, pooled("h", traits=["CUSTOM_SSD"])),
        call_of(specs, flavor={"root_gb": disk}),
    )
    assert (causes(decision), reasons_of(decision)) == (f"1 {cause}.", {"h": reason})


@pytest.mark.parametrize("kind", SCARCE)
def test_capacity_counts_only_hosts_that_could_ever_qualify(kind):
    specs, host, holding, name, _ = SCARCE[kind]
    too_small = {**host, "inventory": {**host.get("inventory", {}), "MEMORY_MB": 512}}
    hosts = {"free": host, "full": taken(host, holding), "too-small": too_small, "plain": {}}
    room = room_for(POLICY, fleet_of(hosts).view(), call_of(specs).spec)
    assert (room.fits, room.eligible.tolist()) == (2, [True, True, False, False])
    assert room.limits(room.eligible) == {name: 2}
    assert room.stranded.on(room.eligible.nonzero()[0])["MEMORY_MB"] == 2 * 16384 - 2048


def test_capacity_counts_a_shared_pool_once_and_names_its_class():
    fleet = fleet_of({name: {"inventory": {"DISK_GB": 0}} for name in "abc"}, pooled("a", "b"))
    room = room_for(POLICY, fleet.view(), call_of().spec)
    rows = room.eligible.nonzero()[0]
    assert (room.fits, room.limits(rows)) == (2, {"DISK_GB": 2})
    assert (room.free.on(rows)["DISK_GB"], room.stranded.on(rows)["DISK_GB"]) == (25, 5)


def test_explain_says_which_requests_do_not_fit_together(tmp_path, capsys):
    hosts = [
        {"host": name, "inventory": {"VCPU": 8, "MEMORY_MB": 8192}, "pci_pools": [{**GPU, "count": 1}]}
        for name in "ab"
    ]
    small, apart = {"vcpus": 1, "memory_mb": 512}, {"name": "g", "policy": "anti-affinity"}
    requests = [{"flavor": {**small, "extra_specs": SCARCE["pci"][0]}}] * 3 + [
        {"flavor": small, "group": apart}
    ] * 3
    (tmp_path / "fleet.json").write_text(json.dumps({"hosts": hosts}))
    (tmp_path / "requests.jsonl").write_text("\n".join(map(json.dumps, requests)))
    (tmp_path / "pci.conf").write_text(f"[pci]\nalias = {ALIAS}\n")
    files = {"--fleet": "fleet.json", "--request": "requests.jsonl", "--config-file": "pci.conf"}
    command = ["explain", *(f"{flag}={tmp_path / name}" for flag, name in files.items())]

    assert schedctl.main([*command, "-f", "json"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [each["selections"] for each in lines] == [[["a", "b"]]] * 6
    assert [each["fits_after_earlier_requests"] for each in lines] == [True, True, False] * 2
    schedctl.main(command)
    text = capsys.readouterr().out
    assert "needs 1 VCPU, 512 MEMORY_MB, 1 free PCI device (a100)." in text
    assert text.count("It fits alone") == 2
    assert text.endswith("Placed one after another, 4 of the 6 fit.\n")
