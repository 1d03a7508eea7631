"""What flavors, images and Nova's objects ask of cells and devices."""

import json

import pytest

from scheduler_daemon.conf.host_settings import Pci
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.device_requests import check_aliases
from scheduler_daemon.fit.guest import guest_of
from scheduler_daemon.fit.guest_cells import LARGE_PAGES
from scheduler_daemon.model.errors import InvalidInput, InvalidRequest, UnsupportedRequest
from scheduler_daemon.model.request import Image, NetworkMetadata
from tests.builders import spec
from tests.rules.placing import GPU, SETTINGS, cases, guest, hw

PINNED, MIXED = hw(cpu_policy="dedicated"), hw(cpu_policy="mixed")
ISOLATED_EMULATOR = hw(emulator_threads_policy="isolate")
UNEVEN = hw(numa_nodes=2, **{"numa_cpus.0": 0, "numa_cpus.1": "1-3", "numa_mem.0": 512, "numa_mem.1": 1536})
THREADS = "trait:HW_CPU_HYPERTHREADING"


@pytest.mark.parametrize(
    "specs",
    [{}, hw(cpu_policy="shared"), hw(emulator_threads_policy="share"), {"resources:VCPU": "2"}, hw(pmem=",")],
)
def test_a_plain_request_has_no_guest(specs):
    assert guest(extra_specs=specs, network_metadata=NetworkMetadata(physnets=["red"])) is None


# Extra specs, image properties, each cell's shared CPUs, pinned CPUs and memory, and (VCPU, PCPU).
SHAPES = {
    "even split": (hw(numa_nodes=2), {}, [(2, 0, 1024)] * 2, None),
    "explicit split": (UNEVEN, {}, [(1, 0, 512), (3, 0, 1536)], None),
    "split in Nova's image": (
        {},
        {"hw_numa_nodes": 2, "hw_numa_cpus": [[0], [1, 2, 3]], "hw_numa_mem": [512, 1536]},
        [(1, 0, 512), (3, 0, 1536)],
        None,
    ),
    "pages imply a cell": (hw(mem_page_size="2MB"), {}, [(4, 0, 2048)], None),
    "persistent memory implies a cell": (hw(pmem="4GB"), {}, [(4, 0, 2048)], None),
    "dedicated": (PINNED, {}, [(0, 4, 2048)], (0, 4)),
    "dedicated by the image": ({}, {"hw_cpu_policy": "dedicated"}, [(0, 4, 2048)], (0, 4)),
    "dedicated by PCPU": ({"resources:PCPU": "4"}, {}, [(0, 4, 2048)], (0, 4)),
    "one emulator thread for two cells": (
        PINNED | ISOLATED_EMULATOR | hw(numa_nodes=2),
        {},
        [(0, 2, 1024)] * 2,
        (0, 5),
    ),
    "mixed": (MIXED | hw(cpu_dedicated_mask="^0", numa_nodes=2), {}, [(1, 1, 1024), (0, 2, 1024)], (1, 3)),
    "the image's realtime mask wins": (
        MIXED | hw(cpu_realtime="yes", cpu_realtime_mask="^0"),
        {"hw_cpu_realtime_mask": "3"},
        [(3, 1, 2048)],
        (3, 1),
    ),
}


@pytest.mark.parametrize(("specs", "properties", "cells", "cpus"), cases(SHAPES))
def test_shapes(specs, properties, cells, cpus):
    found = guest(extra_specs=specs, image=Image(properties=properties))
    assert [(cell.shared, cell.pinned, cell.memory_mb) for cell in found.cells] == cells
    assert found.cpus == cpus


@pytest.mark.parametrize(
    ("text", "size"), [("2MB", 2048), ("1GB", 1024**2), ("2048", 2048), ("large", LARGE_PAGES)]
)
def test_page_sizes(text, size):
    assert guest(extra_specs=hw(mem_page_size=text)).cells[0].page_size == size


CONTRADICTIONS = {
    "more cells than vCPUs": (hw(numa_nodes=8), {}, "hw:numa_nodes"),
    "no cells": (hw(numa_nodes=0), {}, "hw:numa_nodes"),
    "endless cells": (hw(numa_nodes="9" * 5000), {}, "hw:numa_nodes"),
    "cells in both": (hw(numa_nodes=2), {"hw_numa_nodes": 2}, "hw_numa_nodes"),
    "half a split": (hw(numa_nodes=1, **{"numa_cpus.0": "0-3"}), {}, "hw:numa_mem"),
    "a vCPU twice": (UNEVEN | {"hw:numa_cpus.1": "0-3"}, {}, "hw:numa_cpus.1"),
    "a vCPU left out": (UNEVEN | {"hw:numa_cpus.1": "1-2"}, {}, "vCPU 3 is in no cell"),
    "a vast range": (UNEVEN | {"hw:numa_cpus.1": "1-999999999"}, {}, "hw:numa_cpus.1"),
    "a long list": (UNEVEN | {"hw:numa_cpus.1": "1-3," * 100}, {}, "hw:numa_cpus.1 is longer"),
    "memory left out": (UNEVEN | {"hw:numa_mem.1": "512"}, {}, "hw:numa_mem"),
    "negative memory": (UNEVEN | {"hw:numa_mem.0": "-512", "hw:numa_mem.1": "2560"}, {}, "hw:numa_mem.0"),
    "an image's split that is no list": (hw(numa_nodes=1), {"hw_numa_cpus": 3}, "hw_numa_cpus"),
    "unknown page size": (hw(mem_page_size="huge"), {}, "hw:mem_page_size"),
    "page size of 0": (hw(mem_page_size=0), {}, "hw:mem_page_size"),
    "negative page size": (hw(mem_page_size="-1KB"), {}, "hw:mem_page_size"),
    "endless page size": (hw(mem_page_size="9" * 400 + "GB"), {}, "hw:mem_page_size"),
    "pages that the flavor does not offer": ({}, {"hw_mem_page_size": "2MB"}, "hw_mem_page_size"),
    "locked without pages": (hw(locked_memory="true"), {}, "hw:locked_memory"),
    "unknown policy": (hw(cpu_policy="pinned"), {}, "hw:cpu_policy"),
    "an image stricter than the flavor": (
        hw(cpu_policy="shared"),
        {"hw_cpu_policy": "mixed"},
        "hw_cpu_policy",
    ),
    "policy and PCPU": (PINNED | {"resources:PCPU": "4"}, {}, "resources:PCPU"),
    "no PCPU for the emulator": (ISOLATED_EMULATOR | {"resources:PCPU": "4"}, {}, "resources:PCPU must be 5"),
    "threads without pinning": (hw(cpu_thread_policy="require"), {}, "hw:cpu_thread_policy"),
    "the trait without pinning": ({THREADS: "required"}, {}, THREADS),
    "threads twice": (PINNED | hw(cpu_thread_policy="require") | {THREADS: "required"}, {}, THREADS),
    "emulator without pinning": (ISOLATED_EMULATOR, {}, "hw:emulator_threads_policy"),
    "mixed without a mask": (MIXED, {}, "hw:cpu_dedicated_mask"),
    "a mask of everything": (MIXED | hw(cpu_dedicated_mask="0-3"), {}, "hw:cpu_dedicated_mask"),
    "realtime on every vCPU": (PINNED | hw(cpu_realtime="yes"), {}, "hw:cpu_realtime_mask"),
    "unknown alias": ({"pci_passthrough:alias": "tpu:1"}, {}, "pci_passthrough:alias.*'tpu'"),
    "alias without a count": ({"pci_passthrough:alias": "gpu"}, {}, "pci_passthrough:alias"),
    "negative count": ({"pci_passthrough:alias": "gpu:-1"}, {}, "pci_passthrough:alias"),
    "endless aliases": ({"pci_passthrough:alias": "gpu:1," * 200 + "gpu:1"}, {}, "at most 128"),
}


@pytest.mark.parametrize(("specs", "properties", "named"), cases(CONTRADICTIONS))
def test_a_contradiction_is_named(specs, properties, named):
    with pytest.raises(InvalidRequest, match=named):
        guest(extra_specs=specs, image=Image(properties=properties))


@pytest.mark.parametrize("vcpus", [0, 2**31 - 1])
def test_a_topology_has_a_bounded_number_of_vcpus(vcpus):
    with pytest.raises(InvalidRequest, match="vcpus from 1 to 8192"):
        guest(vcpus, extra_specs=PINNED)


def one_cell(**fields):
    return {"numa_topology": {"cells": [{"memory": 2048, "cpuset": [0, 1, 2, 3], **fields}]}}


@pytest.mark.parametrize(
    "cpus", [{"cpuset": [], "pcpuset": [0, 1, 2, 3]}, {}], ids=["today's", "before pcpuset"]
)
def test_novas_objects_make_the_same_guest_as_extra_specs(cpus):
    requests = [{"count": 2, "spec": [GPU], "alias_name": "gpu", "request_id": "differs for each instance"}]
    sent = guest(**one_cell(cpu_policy="dedicated", **cpus), pci_requests=requests)
    assert {sent} == {guest(extra_specs=PINNED | {"pci_passthrough:alias": "gpu:2"})}


MALFORMED = {
    "no cells": ({"numa_topology": {"cells": []}}, "numa_topology.cells"),
    "text for memory": (one_cell(memory="lots"), r"cells\[0\].memory"),
    "unknown kind of pages": (one_cell(pagesize=-4), "pagesize"),
    "another flavor's vCPUs": (one_cell(cpuset=[0, 1]), "4 vCPUs"),
    "another flavor's memory": (one_cell(memory=512), "2048 MB"),
    "pinned but shared": (one_cell(cpuset=[0, 1], pcpuset=[2, 3]), "pcpuset"),
    "devices of no kind": ({"pci_requests": [{"count": 1, "spec": []}]}, r"pci_requests\[0\].spec"),
    "unknown policy": ({"pci_requests": [{"count": 1, "spec": [GPU], "numa_policy": "near"}]}, "numa_policy"),
    "endless requests": ({"pci_requests": [{"count": 1, "spec": [GPU]}] * 129}, "pci_requests"),
}


@pytest.mark.parametrize(("fields", "named"), cases(MALFORMED))
def test_a_malformed_object_is_named(fields, named):
    with pytest.raises(InvalidRequest, match=named):
        guest(**fields)


def test_devices_that_only_placement_can_choose_are_refused():
    with pytest.raises(UnsupportedRequest, match="resource_class"):
        guest(pci_requests=[{"count": 1, "spec": [{"resource_class": "CUSTOM_GPU"}]}])
    request = spec(pci_requests=[{"count": 1, "spec": [GPU | {"traits": "fast"}]}])
    assert guest_of(request, SETTINGS) == guest(pci_requests=[{"count": 1, "spec": [GPU]}])


BAD_ALIASES = {
    "not JSON": ("gpu=10de", "malformed"),
    "unknown field": ({"name": "a", **GPU, "vendor": "x"}, "vendor"),
    "short ID": ({"name": "a", **GPU, "vendor_id": "1"}, "vendor_id"),
    "neither yes nor no": ({"name": "a", **GPU, "live_migratable": "soon"}, "live_migratable"),
    "a second policy": ({"name": "gpu", **GPU, "numa_policy": "required"}, "numa_policy"),
    "a second type": ({"name": "gpu", **GPU, "device_type": "type-PF"}, "device_type"),
}


@pytest.mark.parametrize(("alias", "named"), cases(BAD_ALIASES))
def test_a_bad_alias_is_named(alias, named):
    line = alias if isinstance(alias, str) else json.dumps(alias)
    with pytest.raises(InvalidInput, match=rf"\[pci\] alias number 2: .*{named}"):
        check_aliases(Settings(pci=Pci([*SETTINGS.pci.alias, line])))
