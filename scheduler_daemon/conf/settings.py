"""Our options, one class for each section. A field's `title` is its help in the sample config."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from scheduler_daemon.model.fields import Amount, Name, Positive, Reading, Symbol, Uuid

Seconds = Annotated[float, Meta(gt=0, le=31_536_000, description="a number of seconds above 0, up to a year")]
Share = Annotated[float, Meta(ge=0, le=1e30, description="a finite number, 0 or more")]
RatioOrZero = Annotated[float, Meta(ge=0, le=10_000, description="a number from 0 to 10000")]


def _help(text: str) -> Meta:
    return Meta(title=text)


class General(Struct, frozen=True):
    host: Annotated[Name, _help("This machine's name, as a scheduler and as a compute host.")] = "localhost"
    service_down_time: Annotated[Seconds, _help("Seconds of silence after which a node is down.")] = 60
    default_availability_zone: Annotated[str, _help("The zone of hosts that no aggregate gives one.")] = (
        "nova"
    )
    report_interval: Annotated[Seconds, _help("Agent: seconds between heartbeats.")] = 10
    my_ip: Annotated[str, _help("Agent: the address to report as host_ip.")] = ""
    reserved_host_cpus: Annotated[Amount, _help("Agent: CPUs kept for the host itself.")] = 0
    reserved_host_memory_mb: Annotated[Amount, _help("Agent: memory kept for the host itself.")] = 512
    reserved_host_disk_mb: Annotated[Amount, _help("Agent: disk kept for the host itself.")] = 0
    cpu_allocation_ratio: Annotated[RatioOrZero, _help("Agent: vCPUs for each CPU; 0 means the default.")] = (
        4.0
    )
    ram_allocation_ratio: Annotated[RatioOrZero, _help("Agent: memory overcommit; 0 means the default.")] = (
        1.0
    )
    disk_allocation_ratio: Annotated[RatioOrZero, _help("Agent: disk overcommit; 0 means the default.")] = 1.0


class Scheduler(Struct, frozen=True):
    workers: Annotated[Amount, _help("Worker processes; 0 means one for each CPU.")] = 0
    max_attempts: Annotated[Positive, _help("Hosts in each reply: a primary and the alternates.")] = 3
    claim_ttl: Annotated[
        Seconds, _help("Seconds that a claim lasts unless the host reports the instance.")
    ] = 600
    request_deadline: Annotated[
        Seconds, _help("Seconds after which a request that cannot claim gets SchedulerBusy.")
    ] = 20
    driver: Annotated[Name, _help("The driver: an entry-point name or a dotted path.")] = "filter_scheduler"
    host_manager: Annotated[Name, _help("The host manager: an entry-point name or a dotted path.")] = (
        "host_manager"
    )
    json_config_location: Annotated[str, _help("A JSON policy file, applied whenever it changes.")] = ""
    explain_failures: Annotated[bool, _help("False gives callers only Nova's generic reason.")] = True
    limit_tenants_to_placement_aggregate: Annotated[
        bool, _help("Keep a project inside the aggregates whose filter_tenant_id names it.")
    ] = False
    placement_aggregate_required_for_tenants: Annotated[
        bool, _help("With the option above, refuse a project that no aggregate names.")
    ] = False
    enable_isolated_aggregate_filtering: Annotated[
        bool, _help("Keep aggregates marked trait:NAME=required for requests that require the trait.")
    ] = False
    query_placement_for_image_type_support: Annotated[
        bool, _help("Require the COMPUTE_IMAGE_TYPE trait of the image's disk format.")
    ] = False
    image_metadata_prefilter: Annotated[
        bool, _help("Require the traits of the buses and device models that the image names.")
    ] = False
    query_placement_for_routed_network_aggregates: Annotated[
        bool, _help("Nova's routed networks. Not supported: true stops start-up.")
    ] = False
    max_placement_results: Annotated[Positive, _help("Accepted and unused: every host is considered.")] = 1000
    discover_hosts_in_cells_interval: Annotated[int, _help("Accepted and unused.")] = -1


class FilterScheduler(Struct, frozen=True):
    enabled_filters: Annotated[
        list[Name], _help("Filters, by class name, entry-point name or dotted path.")
    ] = field(
        default_factory=lambda: [
            "ComputeFilter",
            "ComputeCapabilitiesFilter",
            "ImagePropertiesFilter",
            "ServerGroupAntiAffinityFilter",
            "ServerGroupAffinityFilter",
        ]
    )
    available_filters: Annotated[
        list[Name], _help("Dotted paths of filters that enabled_filters may name, besides those built in.")
    ] = field(default_factory=lambda: ["nova.scheduler.filters.all_filters"])
    weight_classes: Annotated[
        list[Name], _help("Weighers, by class name, entry-point name or dotted path.")
    ] = field(default_factory=lambda: ["nova.scheduler.weights.all_weighers"])
    host_subset_size: Annotated[Positive, _help("Pick at random among this many best hosts.")] = 1
    shuffle_best_same_weighed_hosts: Annotated[
        bool, _help("Break a tie for best at random, not by node name.")
    ] = False
    max_io_ops_per_host: Annotated[Amount, _help("IoOpsFilter's limit.")] = 8
    max_instances_per_host: Annotated[Positive, _help("NumInstancesFilter's limit.")] = 50
    image_properties_default_architecture: Annotated[
        str, _help("The architecture of an image that names none.")
    ] = ""
    isolated_images: Annotated[list[str], _help("IsolatedHostsFilter: image ids.")] = []
    isolated_hosts: Annotated[
        list[str], _help("IsolatedHostsFilter: the hosts that may run those images.")
    ] = []
    restrict_isolated_hosts_to_isolated_images: Annotated[
        bool, _help("IsolatedHostsFilter: those hosts run nothing else.")
    ] = True
    aggregate_image_properties_isolation_namespace: Annotated[
        str, _help("AggregateImagePropertiesIsolation reads only keys with this prefix.")
    ] = ""
    aggregate_image_properties_isolation_separator: Annotated[str, _help("What follows that prefix.")] = "."
    ram_weight_multiplier: Annotated[Reading, _help("Positive spreads by free memory; negative stacks.")] = (
        1.0
    )
    cpu_weight_multiplier: Annotated[Reading, _help("Positive spreads by free vCPUs; negative stacks.")] = 1.0
    disk_weight_multiplier: Annotated[Reading, _help("Positive spreads by free disk; negative stacks.")] = 1.0
    io_ops_weight_multiplier: Annotated[
        Reading, _help("Negative avoids hosts busy with builds and moves.")
    ] = -1.0
    num_instances_weight_multiplier: Annotated[
        Reading, _help("Positive prefers hosts with more instances.")
    ] = 0.0
    hypervisor_version_weight_multiplier: Annotated[Reading, _help("Positive prefers newer hypervisors.")] = (
        1.0
    )
    pci_weight_multiplier: Annotated[Share, _help("Prefers hosts with fewer free PCI devices.")] = 1.0
    soft_affinity_weight_multiplier: Annotated[Share, _help("The strength of soft affinity.")] = 1.0
    soft_anti_affinity_weight_multiplier: Annotated[Share, _help("The strength of soft anti-affinity.")] = 1.0
    build_failure_weight_multiplier: Annotated[
        Reading, _help("Positive avoids hosts that failed builds.")
    ] = 1e6
    build_failure_expiry: Annotated[
        Share, _help("Seconds after its last failed build until a host's mark is ignored; 0 means never.")
    ] = 0.0
    weigh_by_share: Annotated[
        bool, _help("Weigh free memory, vCPUs and disk as shares of each host's own, and not as amounts.")
    ] = False
    cross_cell_move_weight_multiplier: Annotated[Reading, _help("Positive keeps a move in its cell.")] = 1e6
    image_props_weight_multiplier: Annotated[
        Reading, _help("Positive prefers hosts whose instances share the image's properties.")
    ] = 0.0
    image_props_weight_setting: Annotated[
        list[str], _help("PROPERTY=RATIO pairs for that weigher; with none, every property counts 1.")
    ] = []
    packing_weight_multiplier: Annotated[Reading, _help("The strength of PackingWeigher.")] = 1.0
    ram_stack_weight_multiplier: Annotated[Reading, _help("The strength of RAMStackWeigher.")] = 1.0
    ram_weight_stack_min: Annotated[
        Amount, _help("RAMStackWeigher spreads instances of more MB than this.")
    ] = 8192
    ram_weight_stack_host_free_ram: Annotated[
        Amount, _help("RAMStackWeigher stacks smaller ones on hosts with at most this many MB free.")
    ] = 65536
    track_instance_changes: Annotated[bool, _help("Accepted and unused: reports list the instances.")] = True
    pci_in_placement: Annotated[bool, _help("Not supported: with Placement, true stops start-up.")] = False


class Metrics(Struct, frozen=True):
    weight_multiplier: Annotated[Reading, _help("The strength of MetricsWeigher.")] = 1.0
    weight_setting: Annotated[list[str], _help("METRIC=RATIO pairs, such as cpu.percent=-1.0.")] = []
    required: Annotated[bool, _help("Skip hosts that lack one of those metrics.")] = True
    weight_of_unavailable: Annotated[Reading, _help("Otherwise, the raw weight of such a host.")] = -10000.0


class Compute(Struct, frozen=True):
    packing_host_numa_cells_allocation_strategy: Annotated[
        bool, _help("True fills a host's fullest NUMA cells first; false, its emptiest.")
    ] = False
    cpu_shared_set: Annotated[str, _help("Agent, with libvirt: the CPUs that unpinned instances share.")] = ""
    cpu_dedicated_set: Annotated[str, _help("Agent, with libvirt: the CPUs that instances may pin.")] = ""


class Pci(Struct, frozen=True):
    alias: Annotated[
        list[str], _help("JSON that names a kind of device, as in Nova; one line for each.")
    ] = []


class Placement(Struct, frozen=True):
    auth_type: Annotated[
        str,
        _help(
            "Set, with Nova's other [placement] options, to serve a Nova cloud and write claims to Placement."
        ),
    ] = ""


class NovaSync(Struct, frozen=True):
    placement_interval: Annotated[
        Seconds, _help("Seconds between looks at Placement's list of providers, for changes made by others.")
    ] = 5
    placement_threads: Annotated[Positive, _help("The most nodes to read from Placement at once.")] = 4
    sweep_interval: Annotated[
        Seconds, _help("Seconds in which every node is read again, though nothing says that it changed.")
    ] = 600
    lease_time: Annotated[
        Seconds, _help("Seconds after a sync dies until a copy that stands by takes over.")
    ] = 10


class Notifications(Struct, frozen=True):
    notification_format: Annotated[
        Literal["unversioned", "versioned", "both"], _help("Which of Nova's payloads to send.")
    ] = "unversioned"
    versioned_notifications_topics: Annotated[list[Name], _help("Topics for the versioned payload.")] = field(
        default_factory=lambda: ["versioned_notifications"]
    )
    max_backlog: Annotated[
        Positive, _help("Events that a worker holds for the broker before it drops some.")
    ] = 10_000


class Store(Struct, frozen=True):
    url: Annotated[
        str,
        _help(
            "Redis: redis://, rediss:// or unix://. memory://NAME keeps nothing, and needs the demo extra."
        ),
    ] = "redis://127.0.0.1:6379/0"
    username: Annotated[str, _help("The Redis user, unless the URL names one.")] = ""
    password: Annotated[str, _help("Its password, unless the URL holds one. Write $$ for a $.")] = ""
    tls_ca_file: Annotated[str, _help("With rediss://: the CAs to trust, besides the system's.")] = ""
    tls_cert_file: Annotated[str, _help("With rediss://: this client's certificate.")] = ""
    tls_key_file: Annotated[str, _help("Its key, unless that file holds it.")] = ""
    sentinels: Annotated[
        list[Name],
        _help("HOST:PORT of each Sentinel. They name the primary, in place of the URL's host and port."),
    ] = []
    sentinel_primary: Annotated[Name, _help("The name under which they monitor it.")] = "scheduler"
    sentinel_username: Annotated[str, _help("The user at the Sentinels.")] = ""
    sentinel_password: Annotated[str, _help("The password at the Sentinels.")] = ""
    key_prefix: Annotated[
        Name, _help("Deployments with different prefixes share a Redis without meeting.")
    ] = "scheduler"
    timeout: Annotated[Seconds, _help("Seconds to wait for Redis to connect or answer.")] = 5
    feed_length: Annotated[
        Positive, _help("Changes kept for workers; one that is further behind reloads.")
    ] = 20_000
    recovery_time: Annotated[Seconds, _help("Seconds that agents get to report into an empty store.")] = 30
    history_size: Annotated[
        Amount, _help("Instances whose decisions `schedctl why` can show; 0 keeps none.")
    ] = 10_000


class Monitoring(Struct, frozen=True):
    bind: Annotated[
        str, _help("HOST:PORT for /metrics and /healthz, which have no access control. Unset is off.")
    ] = ""


class Capacity(Struct, frozen=True):
    flavors: Annotated[
        list[str],
        _help("NAME=THRESHOLD pairs: export how many more fit, and warn when that is below the threshold."),
    ] = []
    request_file: Annotated[str, _help("A request file that has one request for each of those flavors.")] = ""
    interval: Annotated[Seconds, _help("Seconds between counts.")] = 10


class Agent(Struct, frozen=True):
    node: Annotated[str, _help("The node's name. The default is the host's.")] = ""
    node_uuid: Annotated[Uuid | None, _help("The node's UUID. The default is derived from its name.")] = None
    cell: Annotated[Uuid | None, _help("The UUID of the node's cell.")] = None
    traits: Annotated[list[Symbol], _help("The node's traits, such as CUSTOM_SSD.")] = []
    resources: Annotated[
        list[str], _help("CLASS=TOTAL pairs: more resource classes, or totals in place of the measured ones.")
    ] = []
    hypervisor_type: Annotated[str, _help("The hypervisor to report, without libvirt.")] = "QEMU"
    libvirt_uri: Annotated[
        str,
        _help(
            "Read the host and its domains from this libvirt, as in qemu:///system. Needs the libvirt extra."
        ),
    ] = ""
    parts_file: Annotated[
        str, _help("A JSON or YAML file with the node's numa, pci_pools or providers, as in a fleet file.")
    ] = ""
    instances_dir: Annotated[str, _help("The directory that holds one small file for each instance.")] = (
        "/var/lib/scheduler-agent/instances"
    )
    disk_path: Annotated[
        str, _help("A path on the instances' file system. The default is instances_dir.")
    ] = ""
    poll_interval: Annotated[Seconds, _help("Seconds between looks at instances_dir.")] = 0.5


class Settings(Struct, frozen=True):
    """Each field is a section; `general` is [DEFAULT]."""

    general: General = field(default_factory=General)
    scheduler: Scheduler = field(default_factory=Scheduler)
    filter_scheduler: FilterScheduler = field(default_factory=FilterScheduler)
    metrics: Metrics = field(default_factory=Metrics)
    compute: Compute = field(default_factory=Compute)
    pci: Pci = field(default_factory=Pci)
    placement: Placement = field(default_factory=Placement)
    nova_sync: NovaSync = field(default_factory=NovaSync)
    notifications: Notifications = field(default_factory=Notifications)
    store: Store = field(default_factory=Store)
    monitoring: Monitoring = field(default_factory=Monitoring)
    capacity: Capacity = field(default_factory=Capacity)
    agent: Agent = field(default_factory=Agent)
