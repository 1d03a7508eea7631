"""The options that describe a compute host."""

from typing import Annotated

from msgspec import Struct, field

from scheduler_daemon.conf.option_types import RatioOrZero, Seconds, doc
from scheduler_daemon.model.fields import Amount, Symbol, Uuid


class HostDefaults(Struct, frozen=True):
    """These options stand in [DEFAULT]."""

    report_interval: Annotated[Seconds, doc("Agent: seconds between heartbeats.")] = 10
    my_ip: Annotated[str, doc("Agent: the address to report as host_ip.")] = ""
    reserved_host_cpus: Annotated[Amount, doc("Agent: CPUs kept for the host itself.")] = 0
    reserved_host_memory_mb: Annotated[Amount, doc("Agent: memory kept for the host itself.")] = 512
    reserved_host_disk_mb: Annotated[Amount, doc("Agent: disk kept for the host itself.")] = 0
    cpu_allocation_ratio: Annotated[RatioOrZero, doc("Agent: vCPUs for each CPU; 0 means the default.")] = 4.0
    ram_allocation_ratio: Annotated[RatioOrZero, doc("Agent: memory overcommit; 0 means the default.")] = 1.0
    disk_allocation_ratio: Annotated[RatioOrZero, doc("Agent: disk overcommit; 0 means the default.")] = 1.0


class Compute(Struct, frozen=True):
    packing_host_numa_cells_allocation_strategy: Annotated[
        bool, doc("True fills a host's fullest NUMA cells first; false, its emptiest.")
    ] = False
    cpu_shared_set: Annotated[str, doc("Agent, with libvirt: the CPUs that unpinned instances share.")] = ""
    cpu_dedicated_set: Annotated[str, doc("Agent, with libvirt: the CPUs that instances may pin.")] = ""


class Pci(Struct, frozen=True):
    alias: Annotated[list[str], doc("JSON that names a kind of device, as in Nova; one line for each.")] = []


class Agent(Struct, frozen=True):
    node: Annotated[str, doc("The node's name. The default is the host's.")] = ""
    node_uuid: Annotated[Uuid | None, doc("The node's UUID. The default is derived from its name.")] = None
    cell: Annotated[Uuid | None, doc("The UUID of the node's cell.")] = None
    traits: Annotated[list[Symbol], doc("The node's traits, such as CUSTOM_SSD.")] = []
    resources: Annotated[
        list[str], doc("CLASS=TOTAL pairs: more resource classes, or totals in place of the measured ones.")
    ] = []
    hypervisor_type: Annotated[str, doc("The hypervisor to report, without libvirt.")] = "QEMU"
    libvirt_uri: Annotated[
        str,
        doc(
            "Read the host and its domains from this libvirt, as in qemu:///system. Needs the libvirt extra."
        ),
    ] = ""
    parts_file: Annotated[
        str, doc("A JSON or YAML file with the node's numa, pci_pools or providers, as in a fleet file.")
    ] = ""
    instances_dir: Annotated[str, doc("The directory that holds one small file for each instance.")] = (
        "/var/lib/scheduler-agent/instances"
    )
    disk_path: Annotated[str, doc("A path on the instances' file system. The default is instances_dir.")] = ""
    poll_interval: Annotated[Seconds, doc("Seconds between looks at instances_dir.")] = 0.5


class HostSections(Struct, frozen=True):
    compute: Compute = field(default_factory=Compute)
    pci: Pci = field(default_factory=Pci)
    agent: Agent = field(default_factory=Agent)
