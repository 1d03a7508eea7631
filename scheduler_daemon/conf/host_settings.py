from typing import Annotated

from msgspec import Struct, field

from scheduler_daemon.conf.option_types import RatioOrZero, Seconds, doc
from scheduler_daemon.model.fields import Amount, Ratio, Symbol, Uuid


class HostDefaults(Struct, frozen=True):
    report_interval: Annotated[
        Seconds, doc("Seconds between an agent's heartbeats, and those of --nova.")
    ] = 10
    my_ip: Annotated[str, doc("Agent: the address to report as host_ip.")] = ""
    reserved_host_cpus: Annotated[Amount, doc("Agent: CPUs kept for the host itself.")] = 0
    reserved_host_memory_mb: Annotated[Amount, doc("Agent: memory kept for the host itself.")] = 512
    reserved_host_disk_mb: Annotated[Amount, doc("Agent: disk kept for the host itself.")] = 0
    cpu_allocation_ratio: Annotated[RatioOrZero, doc("Agent: vCPUs for each CPU; 0 means the default.")] = 4.0
    ram_allocation_ratio: Annotated[RatioOrZero, doc("Agent: memory overcommit; 0 means the default.")] = 1.0
    disk_allocation_ratio: Annotated[RatioOrZero, doc("Agent: disk overcommit; 0 means the default.")] = 1.0
    initial_cpu_allocation_ratio: Annotated[Ratio, doc("Agent: the default of cpu_allocation_ratio.")] = 4.0
    initial_ram_allocation_ratio: Annotated[Ratio, doc("Agent: the default of ram_allocation_ratio.")] = 1.0
    initial_disk_allocation_ratio: Annotated[Ratio, doc("Agent: the default of disk_allocation_ratio.")] = 1.0
    reserved_huge_pages: Annotated[
        list[str], doc("Agent: pages kept for the host, as in node:0,size:1GB,count:2; one line for each.")
    ] = []
    vcpu_pin_set: Annotated[
        str, doc("Agent: the older cpu_shared_set, ignored beside cpu_dedicated_set.")
    ] = ""
    enable_new_services: Annotated[bool, doc("Agent: false makes a new node start out disabled.")] = True


class Compute(Struct, frozen=True):
    packing_host_numa_cells_allocation_strategy: Annotated[
        bool, doc("True fills a host's fullest NUMA cells first; false, its emptiest.")
    ] = False
    cpu_shared_set: Annotated[str, doc("Agent: the CPUs that unpinned instances share.")] = ""
    cpu_dedicated_set: Annotated[str, doc("Agent: the CPUs that instances may pin.")] = ""
    image_type_exclude_list: Annotated[
        list[str], doc("Agent: image formats whose traits it leaves out.")
    ] = []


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
    disk_path: Annotated[
        str,
        doc("A path on the instances' file system. The default is Nova's instances_path, or instances_dir."),
    ] = ""
    poll_interval: Annotated[Seconds, doc("Seconds between looks at instances_dir.")] = 0.5


class HostSections(Struct, frozen=True):
    compute: Compute = field(default_factory=Compute)
    pci: Pci = field(default_factory=Pci)
    agent: Agent = field(default_factory=Agent)
