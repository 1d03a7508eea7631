"""Nova's pre-filters and its translation of flavor and image, beside ours."""

from collections import Counter
from random import Random

import pytest
from nova import context, exception, objects
from nova.db.api import api as database
from nova.db.api import models
from nova.scheduler import request_filter
from nova.scheduler.utils import ResourceRequest
from nova.virt import hardware

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.conf.settings import PlacementOptions, Scheduler, Settings
from scheduler_daemon.fit.demand import demand_of
from scheduler_daemon.model.errors import InvalidRequest
from tests.nova_reference.generated import some
from tests.nova_reference.nova_side import configured, our_call, request_spec
from tests.rules.deciding import fleet_of, policy_of, uid, weights_of

TRUTHS = ["true", "false"]
# Each is given by the flavor as hw:NAME, by the image as hw_NAME, by both or by neither.
FEATURES = {
    "os:secure_boot": ["required", "optional", "disabled"],
    "hw:tpm_version": ["1.2", "2.0"],
    "hw:tpm_model": ["tpm-tis", "tpm-crb"],
    "hw:maxphysaddr_mode": ["passthrough", "emulate"],
    "hw:pci_numa_affinity_policy": ["socket", "legacy", "preferred", "required"],
    "hw:mem_encryption": [*TRUTHS, "true"],
    "hw:mem_encryption_model": ["amd-sev", "amd-sev-es", "amd-sev-snp", "intel-tdx"],
    "hw:virtio_packed_ring": TRUTHS,
    "hw:sound_model": ["virtio", "ich9"],
    "hw:ephemeral_encryption": TRUTHS,
    "hw:ephemeral_encryption_format": ["plain", "luks", "luksv2"],
    "hw:cpu_thread_policy": ["prefer", "isolate", "require"],
    "hw:cpu_policy": ["shared"],
}
SPECS = {
    "resources:VCPU": ["0", "3", "-1", "two", " 4 ", "1.5", ""],
    "resources:PCPU": ["0", "2"],
    "resources:MEMORY_MB": ["0", "512"],
    "resources:DISK_GB": ["0", "7", "99999999999"],
    "resources:VGPU": ["1"],
    "resources:MEM_ENCRYPTION_CONTEXT": ["2"],
    "resources:CUSTOM_GOLD": ["0", "1"],
    "resources:CUSTOM_lower": ["1"],
    "resources:CUSTOM_PMEM_NAMESPACE_4GB": ["5"],
    "resources:vcpu": ["9"],
    "trait:CUSTOM_A": ["required", "forbidden", "Required", "preferred"],
    "trait:HW_CPU_X86_AVX2": ["required", "forbidden"],
    "traité:CUSTOM_B": ["required"],
    "group_policy": ["none", "odd"],
    "hw:pmem": ["4GB", "4GB, 4GB,small-1", ",", ""],
    "hw:tpm_secret_security": ["user", "host", "deployment", "HOST", ""],
    "accel:device_profile": ["fpga", ""],
}
PROPERTIES = {
    "trait:CUSTOM_A": ["required", "forbidden"],
    "hw_machine_type": ["q35", "pc-q35-8.2", "pc"],
    "hw_firmware_stateless": [*TRUTHS, "true"],
    "hw_architecture": ["x86_64", "aarch64", "sparc"],
    "hw_emulation_architecture": ["aarch64", "s390x"],
    "hw_cdrom_bus": ["ide", "sata"],
    "hw_disk_bus": ["virtio", "scsi", "lxc"],
    "hw_vif_model": ["e1000", "spapr-vlan", "VirtualE1000"],
    "hw_video_model": ["none", "none", "qxl"],
    "hw_viommu_model": ["intel", "auto"],
}
# The others need the aggregates' database, Neutron or the services' versions.
PREFILTERS = [
    request_filter.require_image_type_support,
    request_filter.transform_image_metadata,
    request_filter.accelerators_filter,
    request_filter.packed_virtqueue_filter,
    request_filter.ephemeral_encryption_filter,
    request_filter.virtio_sound_filter,
    request_filter.tpm_secret_security_filter,
]


def random_spec(random):
    specs, properties = some(random, SPECS, 5), some(random, PROPERTIES, 6)
    properties["hw_firmware_type"] = random.choice(["uefi", "uefi", "uefi", "bios"])
    topic = random.choice(["tpm", "mem_enc", "ephemeral", ":"])
    for key, values in FEATURES.items():
        chance = 0.5 if topic in key and topic != ":" else 0.1
        if random.random() < chance:
            specs[key] = random.choice([*values * 6, "", "odd"])
        if random.random() < chance:
            properties[key.replace(":", "_")] = random.choice(values)
    return request_spec(
        specs,
        properties,
        flavor=some(random, {"root_gb": [0], "ephemeral_gb": [5], "swap": [1, 1024, 1025]}, 3),
        image={"disk_format": random.choice(["qcow2", "raw", "vhdx", "odd"])},
        is_bfv=random.random() < 0.3,
    )


def novas_demand(spec):
    try:
        for prefilter in PREFILTERS:
            prefilter(None, spec)
        request = ResourceRequest.from_request_spec(spec)
    except exception.RequestFilterFailed:
        return "no valid host"
    except exception.NovaException:
        return "invalid"
    group = request.get_request_group(None)
    if not group.resources:
        return "no valid host"  # Placement refuses such a query, and Nova reads that as no candidates
    required = group.required_traits | spec.root_required
    return group.resources, required, group.forbidden_traits, request.all_required_traits


def passes_novas_api(spec):
    """Its checks of pinning come before the scheduler. We make them too, since we may be the first to see."""
    try:
        spec.numa_topology = hardware.numa_get_constraints(spec.flavor, spec.image)
    except exception.NovaException:
        return False
    return True


def our_demand(spec, options):
    try:
        demand = demand_of(
            spec, Settings(scheduler=Scheduler(**options), placement=PlacementOptions("password"))
        )
    except InvalidRequest:
        return "invalid"
    if demand.obstacle:
        return "no valid host"
    return demand.resources, demand.required_traits, demand.forbidden_traits, demand.own_traits


def test_flavor_and_image_ask_for_the_same_resources_and_traits():
    random, outcomes = Random(0), Counter()
    switches = ["query_placement_for_image_type_support", "image_metadata_prefilter"]
    for _ in range(4000):
        spec, options = random_spec(random), {name: random.random() < 0.5 for name in switches}
        ours = our_call(spec).spec
        with configured(scheduler=options):
            expected = novas_demand(spec) if passes_novas_api(spec) else "invalid"

        found = our_demand(ours, options)

        # With two faults in one request, either may be the one that is reported.
        if (expected, found) != (
            "no valid host",
            "invalid",
        ) or "hw:tpm_secret_security" not in ours.flavor.extra_specs:
            assert found == expected, f"{ours.flavor.extra_specs} {ours.image.properties} {options}"
        outcomes[expected if isinstance(expected, str) else "translated"] += 1
    assert outcomes["translated"] > 2000
    assert len(outcomes) == 3


@pytest.fixture(scope="module")
def admin():
    """Nova's API database, in memory: what its pre-filters find depends on how their queries join."""
    with configured(api_database={"connection": "sqlite://"}) as conf:
        database.configure(conf)
        models.BASE.metadata.create_all(database.get_engine())
        yield context.get_admin_context()


METADATA = {
    "filter_tenant_id": ["alpha", "beta", "alpha,beta"],
    "filter_tenant_id2": ["beta", "gamma"],
    "owner": ["alpha", "delta"],
    "trait:CUSTOM_A": ["required", "forbidden", "required,"],
    "trait:COMPUTE_SECURITY_UEFI_SECURE_BOOT": ["required"],
    "trait:COMPUTE_ACCELERATORS": ["required"],
    "availability_zone": ["az1", "az2", "az1,az2", " az1"],
}


def store_aggregates(admin, aggregates):
    with database.context_manager.writer.using(admin) as session:
        session.query(models.AggregateMetadata).delete()
        session.query(models.Aggregate).delete()
        for number, each in enumerate(aggregates, 1):
            session.add(models.Aggregate(id=number, name=each["name"], uuid=each["uuid"]))
            for key, value in each["metadata"].items():
                session.add(models.AggregateMetadata(aggregate_id=number, key=key, value=value))


def novas_hosts(admin, spec, hosts, aggregates):
    try:
        request_filter.require_tenant_aggregate(admin, spec)
        request_filter.map_az_to_placement_aggregate(admin, spec)
        request_filter.isolate_aggregates(admin, spec)
    except exception.RequestFilterFailed:
        return set()
    members = {each["uuid"]: set(each["hosts"]) for each in aggregates}
    destination, left = spec.requested_destination or objects.Destination(), set(hosts)
    for choices in destination.aggregates or ():
        left &= set().union(*(members[uuid] for uuid in choices.split(",")))
    return left.difference(*(members[uuid] for uuid in destination.forbidden_aggregates or ()))


@pytest.mark.parametrize("seed", range(12))
def test_the_aggregate_prefilters_keep_the_same_hosts(seed, admin):
    random = Random(seed)
    traits = ["CUSTOM_A", "COMPUTE_SECURITY_UEFI_SECURE_BOOT", "COMPUTE_ACCELERATORS"]
    hosts = {f"h{number}": {"traits": traits} for number in range(10)}
    aggregates = [
        {
            "name": f"a{n}",
            "uuid": uid(n),
            "metadata": some(random, METADATA, 3),
            "hosts": random.sample([*hosts], 3),
        }
        for n in range(1, 7)
    ]
    store_aggregates(admin, aggregates)
    fleet = fleet_of(hosts, aggregates)
    zones = [each["metadata"].get("availability_zone") for each in aggregates]
    specs = {"trait:CUSTOM_A": ["required"], "os:secure_boot": ["required"], "accel:device_profile": ["fpga"]}
    switches = [
        "limit_tenants_to_placement_aggregate",
        "placement_aggregate_required_for_tenants",
        "enable_isolated_aggregate_filtering",
    ]
    for _ in range(25):
        options = {name: random.random() < 0.6 for name in switches}
        project = random.choice(["alpha", "beta", "gamma", "delta"])
        spec = request_spec(
            some(random, specs, 3), project_id=project, availability_zone=random.choice(zones)
        )
        decision = explain(policy_of(scheduler=options), fleet, our_call(spec))

        with configured(scheduler=options):
            expected = novas_hosts(admin, spec, hosts, aggregates)

        assert weights_of(decision).keys() == expected, (project, spec.availability_zone, options, aggregates)
