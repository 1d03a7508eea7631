"""Nova's NUMA and PCI code beside ours, on generated hosts and requests."""

from collections import Counter
from random import Random
from unittest import mock

import pytest
from msgspec.structs import replace
from nova import exception, objects
from nova.pci import request as pci_request
from nova.scheduler.utils import ResourceRequest
from nova.virt import hardware

from scheduler_daemon.conf.host_settings import Pci
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.guest import guest_of
from scheduler_daemon.fit.numa import Misfit, place_guest
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.request import Image
from tests.nova_reference import numa_cases
from tests.nova_reference.nova_side import configured, our_call, request_spec
from tests.rules.placing import assert_within_limits

SETTINGS = Settings(pci=Pci(numa_cases.ALIASES))
REQUESTS, HOSTS_FOR_EACH = 260, 5


@pytest.fixture(autouse=True)
def aliases():
    with configured(pci={"alias": numa_cases.ALIASES}):
        pci_request.get_alias_from_config.cache_clear()
        yield
    pci_request.get_alias_from_config.cache_clear()


def complete(spec):
    """What Nova's API adds to a request."""
    spec.numa_topology = hardware.numa_get_constraints(spec.flavor, spec.image)
    if "pci_passthrough:alias" in spec.flavor.extra_specs:
        policy = hardware.get_pci_numa_policy_constraint(spec.flavor, spec.image)
        spec.pci_requests = pci_request.get_pci_requests_from_flavor(spec.flavor, policy)
    else:
        spec.pci_requests = objects.InstancePCIRequests(requests=[])


def our_guest(spec, properties):
    """The same from the wire, from the flavor and Nova's image, and from the image's own properties."""
    sent = our_call(spec).spec
    guest = guest_of(sent, SETTINGS)
    for bare in bare_forms(sent, properties):
        assert guest_of(bare, SETTINGS) == guest
    return guest


def bare_forms(sent, properties):
    bare = replace(sent, numa_topology=None, pci_requests=[])
    traits = {"traits_required": sent.image.properties.get("traits_required", [])}
    return bare, replace(bare, image=Image(properties=properties | traits))


def novas_answer(spec, host):
    """The kind of misfit; or the cells, each with its page size."""
    requests = spec.pci_requests.requests
    if requests and not host.devices.support_requests(requests, {}):
        return "pci"
    if not spec.numa_topology:
        return []
    limits = objects.NUMATopologyLimits(
        cpu_allocation_ratio=host.ratios[0], ram_allocation_ratio=host.ratios[1]
    )
    if "network_metadata" in spec:
        limits.network_metadata = spec.network_metadata
    wanted = spec.numa_topology.obj_clone()
    fitted = hardware.numa_fit_instance_to_host(host.topology, wanted, {}, limits, requests, host.devices)
    return [(cell.id, cell.pagesize or 4) for cell in fitted.cells] if fitted else "numa"


class WithoutPairs(set):
    """Turns off Nova's memory of which cells fit.

    It goes by a guest cell's ID, which the search overwrites, so one cell can get another's verdict.
    """

    def add(self, item):
        if not isinstance(item, tuple):
            super().add(item)


def isolates_emulator_on_threads(guest, host):
    """Nova may then give the emulator a core that is partly pinned, and go on to pin all of it."""
    first = guest.cells[0] if guest.cells else None
    cores = [
        core for cell in host.layout.cells if cell.shared_cpus == cell.dedicated_cpus for core in cell.cores
    ]
    return (
        first and first.emulator and first.thread_policy == "isolate" and any(len(core) > 1 for core in cores)
    )


@pytest.mark.parametrize("pack", [False, True], ids=["spread", "pack"])
def test_we_choose_the_cells_and_pages_that_nova_does(pack):
    random, seen = Random(pack), Counter()
    with configured(compute={"packing_host_numa_cells_allocation_strategy": pack}):
        hosts = [numa_cases.host(random) for _ in range(100)]
        for _ in range(REQUESTS):
            sizes, specs, properties = numa_cases.sound_request(random)
            spec = request_spec(specs, properties, sizes)
            complete(spec)
            if random.random() < 0.3:
                physnets = set(random.sample(numa_cases.PHYSNETS, random.randint(0, 2)))
                spec.network_metadata = objects.NetworkMetadata(
                    physnets=physnets, tunneled=random.random() < 0.4
                )
            guest = our_guest(spec, properties)
            if random.random() < 0.15:
                spec.pci_requests.requests.append(numa_cases.port_request(random))
                guest = guest_of(our_call(spec).spec, SETTINGS)
            assert (guest is None) == (not spec.numa_topology and not spec.pci_requests.requests)
            for host in random.sample(hosts, HOSTS_FOR_EACH) if guest else ():
                seen[compare(spec, guest, host, pack)] += 1
    print(dict(seen))
    agreed = seen["fits"] + seen["numa"] + seen["pci"]
    assert agreed > max(1000, 0.99 * seen.total())
    assert min(seen["fits"], seen["numa"]) > 250
    assert seen["pci"] > 100


def compare(spec, guest, host, pack):
    arguments = (guest, host.layout, host.used, *host.ratios, pack)
    place = place_guest(*arguments)
    fits = not isinstance(place, Misfit)
    if fits:
        assert_within_limits(guest, place, host.layout, host.used)
    ours = [(use.cell, use.page_size) for use in place.numa] if fits else place.kind
    theirs = novas_answer(spec, host)
    if ours == theirs:
        return "fits" if fits else ours
    with mock.patch.object(hardware, "set", WithoutPairs, create=True):
        theirs = novas_answer(spec, host)
    if ours != theirs and isinstance(theirs, list) and isolates_emulator_on_threads(guest, host):
        first = next(cell for cell in host.topology.cells if cell.id == theirs[0][0])
        assert sum(core <= first.free_pcpus for core in first.siblings) == guest.cells[0].pinned
        return "nova would pin a CPU twice"
    assert ours == theirs, (guest, place, host)
    return "nova confuses its cells"


def test_we_refuse_the_requests_that_nova_refuses_and_count_the_same_cpus():
    random, seen = Random(0), Counter()
    for _ in range(600):
        sizes, specs, properties = numa_cases.doubtful_request(random)
        spec = request_spec(specs, properties, sizes)
        try:
            complete(spec)
        except (exception.NovaException, ValueError):
            seen["refused"] += 1
            for bare in bare_forms(our_call(spec).spec, properties):
                with pytest.raises(InvalidRequest, match=r"hw[:_]|resources:|trait:|pci_passthrough:alias"):
                    guest_of(bare, SETTINGS)
            continue
        seen["accepted"] += 1
        guest = our_guest(spec, properties)
        # Other keys may contradict each other, and an explicit amount overrides in the demand.
        if "hw:pci_numa_affinity_policy" not in specs and not {"resources:VCPU", "resources1:PCPU"} & {
            *specs
        }:
            asked = ResourceRequest.from_request_spec(spec).merged_resources()
            if specs.get("resources:PCPU") != "0":
                cpus = guest.cpus if guest and guest.cpus else (sizes["vcpus"], 0)
                assert cpus == (asked.get("VCPU", 0), asked.get("PCPU", 0)), specs
    print(dict(seen))
    assert min(seen["refused"], seen["accepted"]) > 200
