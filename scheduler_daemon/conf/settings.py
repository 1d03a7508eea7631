"""Each section of options is a class. A field's `title` is its help in the sample config."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from scheduler_daemon.conf.host_settings import HostDefaults, HostSections
from scheduler_daemon.conf.mode import NOVA_CLOUD, STANDALONE, Mode
from scheduler_daemon.conf.option_types import Seconds, Share, doc
from scheduler_daemon.model.fields import Amount, Name, Positive, Reading

NOVAS_FILTERS = (
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
)
STANDALONE_FILTERS = (
    *NOVAS_FILTERS,
    "AggregateMultiTenancyIsolation",
    "SameHostFilter",
    "DifferentHostFilter",
)


class General(HostDefaults, frozen=True):
    host: Annotated[Name, doc("This machine's name, as a scheduler and as a compute host.")] = "localhost"
    service_down_time: Annotated[Seconds, doc("Seconds of silence after which a node is down.")] = 60
    default_availability_zone: Annotated[str, doc("The zone of hosts that no aggregate gives one.")] = "nova"
    default_schedule_zone: Annotated[
        str, doc("The zone of a request that names none. In a Nova cloud, the API applies it.")
    ] = ""


class Scheduler(Struct, frozen=True):
    workers: Annotated[Amount, doc("Worker processes; 0 means one for each CPU.")] = 0
    max_attempts: Annotated[Positive, doc("Hosts in each reply: a primary and the alternates.")] = 3
    claim_ttl: Annotated[Seconds, doc("Seconds that a claim lasts unless the host reports the instance.")] = (
        600
    )
    request_deadline: Annotated[
        Seconds, doc("Seconds after which a request that cannot claim gets SchedulerBusy.")
    ] = 20
    driver: Annotated[Name, doc("The driver: an entry-point name or a dotted path.")] = "filter_scheduler"
    host_manager: Annotated[Name, doc("The host manager: an entry-point name or a dotted path.")] = (
        "host_manager"
    )
    json_config_location: Annotated[
        str, doc("A JSON policy file, which must exist, applied whenever it changes.")
    ] = ""
    explain_failures: Annotated[
        bool, doc("False, the default in a Nova cloud, gives callers only Nova's generic reason.")
    ] = True
    limit_tenants_to_placement_aggregate: Annotated[
        bool, doc("Keep a project inside the aggregates whose filter_tenant_id names it.")
    ] = False
    placement_aggregate_required_for_tenants: Annotated[
        bool, doc("With the option above, refuse a project that no aggregate names.")
    ] = False
    enable_isolated_aggregate_filtering: Annotated[
        bool, doc("Keep aggregates marked trait:NAME=required for requests that require the trait.")
    ] = False
    query_placement_for_image_type_support: Annotated[
        bool, doc("Require the COMPUTE_IMAGE_TYPE trait of the image's disk format.")
    ] = False
    image_metadata_prefilter: Annotated[
        bool, doc("Require the traits of the buses and device models that the image names.")
    ] = False
    query_placement_for_routed_network_aggregates: Annotated[
        bool,
        doc("In a Nova cloud, keep an instance on hosts that reach its routed networks, as [neutron] says."),
    ] = False
    max_placement_results: Annotated[Positive, doc("Accepted and unused: every host is considered.")] = 1000
    discover_hosts_in_cells_interval: Annotated[
        int, doc("With --nova, seconds between searches for new hosts to map to their cells; -1 is off.")
    ] = -1


class FilterScheduler(Struct, frozen=True):
    enabled_filters: Annotated[
        list[Name],
        doc(
            "Filters, by class name, entry-point name or dotted path. In a Nova cloud the default is Nova's,"
            " which lacks the last three."
        ),
    ] = field(default_factory=lambda: list(STANDALONE_FILTERS))
    available_filters: Annotated[
        list[Name], doc("Dotted paths of filters that enabled_filters may name, besides those built in.")
    ] = field(default_factory=lambda: ["nova.scheduler.filters.all_filters"])
    weight_classes: Annotated[
        list[Name], doc("Weighers, by class name, entry-point name or dotted path.")
    ] = field(default_factory=lambda: ["nova.scheduler.weights.all_weighers"])
    host_subset_size: Annotated[Positive, doc("Pick at random among this many best hosts.")] = 1
    shuffle_best_same_weighed_hosts: Annotated[
        bool, doc("Break a tie for best at random, not by node name.")
    ] = False
    max_io_ops_per_host: Annotated[Amount, doc("IoOpsFilter's limit.")] = 8
    max_instances_per_host: Annotated[Positive, doc("NumInstancesFilter's limit.")] = 50
    image_properties_default_architecture: Annotated[
        str, doc("The architecture of an image that names none.")
    ] = ""
    isolated_images: Annotated[list[str], doc("IsolatedHostsFilter: image ids.")] = []
    isolated_hosts: Annotated[
        list[str], doc("IsolatedHostsFilter: the hosts that may run those images.")
    ] = []
    restrict_isolated_hosts_to_isolated_images: Annotated[
        bool, doc("IsolatedHostsFilter: those hosts run nothing else.")
    ] = True
    aggregate_image_properties_isolation_namespace: Annotated[
        str, doc("AggregateImagePropertiesIsolation reads only keys with this prefix.")
    ] = ""
    aggregate_image_properties_isolation_separator: Annotated[str, doc("What follows that prefix.")] = "."
    ram_weight_multiplier: Annotated[Reading, doc("Positive spreads by free memory; negative stacks.")] = 1.0
    cpu_weight_multiplier: Annotated[Reading, doc("Positive spreads by free vCPUs; negative stacks.")] = 1.0
    disk_weight_multiplier: Annotated[Reading, doc("Positive spreads by free disk; negative stacks.")] = 1.0
    io_ops_weight_multiplier: Annotated[
        Reading, doc("Negative avoids hosts busy with builds and moves.")
    ] = -1.0
    num_instances_weight_multiplier: Annotated[
        Reading, doc("Positive prefers hosts with more instances.")
    ] = 0.0
    hypervisor_version_weight_multiplier: Annotated[Reading, doc("Positive prefers newer hypervisors.")] = 1.0
    pci_weight_multiplier: Annotated[Share, doc("Prefers hosts with fewer free PCI devices.")] = 1.0
    soft_affinity_weight_multiplier: Annotated[Share, doc("The strength of soft affinity.")] = 1.0
    soft_anti_affinity_weight_multiplier: Annotated[Share, doc("The strength of soft anti-affinity.")] = 1.0
    build_failure_weight_multiplier: Annotated[Reading, doc("Positive avoids hosts that failed builds.")] = (
        1e6
    )
    build_failure_expiry: Annotated[
        Share, doc("Seconds after its last failed build until a host's mark is ignored; 0 means never.")
    ] = 0.0
    weigh_by_share: Annotated[
        bool, doc("Weigh free memory, vCPUs and disk as shares of each host's own, and not as amounts.")
    ] = False
    cross_cell_move_weight_multiplier: Annotated[Reading, doc("Positive keeps a move in its cell.")] = 1e6
    image_props_weight_multiplier: Annotated[
        Reading, doc("Positive prefers hosts whose instances share the image's properties.")
    ] = 0.0
    image_props_weight_setting: Annotated[
        list[str], doc("PROPERTY=RATIO pairs for that weigher; with none, every property counts 1.")
    ] = []
    packing_weight_multiplier: Annotated[Reading, doc("The strength of PackingWeigher.")] = 1.0
    scarce_resource_weight_multiplier: Annotated[Reading, doc("The strength of ScarceResourceWeigher.")] = 1.0
    scarce_resources: Annotated[
        list[str],
        doc(
            "What ScarceResourceWeigher takes to be scarce: resource classes, and kinds of device such as"
            " PCI:10de:20b5. * is a wildcard. With none, all but CPUs, memory, disk and network bandwidth."
        ),
    ] = []
    ram_stack_weight_multiplier: Annotated[Reading, doc("The strength of RAMStackWeigher.")] = 1.0
    ram_weight_stack_min: Annotated[
        Amount, doc("RAMStackWeigher spreads instances of more MB than this.")
    ] = 8192
    ram_weight_stack_host_free_ram: Annotated[
        Amount, doc("RAMStackWeigher stacks smaller ones on hosts with at most this many MB free.")
    ] = 65536
    track_instance_changes: Annotated[bool, doc("Accepted and unused: reports list the instances.")] = True
    pci_in_placement: Annotated[bool, doc("Choose the PCI devices of aliases among providers too.")] = False


class Metrics(Struct, frozen=True):
    weight_multiplier: Annotated[Reading, doc("The strength of MetricsWeigher.")] = 1.0
    weight_setting: Annotated[list[str], doc("METRIC=RATIO pairs, such as cpu.percent=-1.0.")] = []
    required: Annotated[bool, doc("Skip hosts that lack one of those metrics.")] = True
    weight_of_unavailable: Annotated[Reading, doc("Otherwise, the raw weight of such a host.")] = -10000.0


class PlacementOptions(Struct, frozen=True):
    auth_type: Annotated[
        str,
        doc(
            "Set, with Nova's other [placement] options, to serve a Nova cloud and write claims to Placement."
        ),
    ] = ""


class NovaSync(Struct, frozen=True):
    placement_interval: Annotated[
        Seconds, doc("Seconds between looks at Placement's list of providers, for changes made by others.")
    ] = 5
    placement_threads: Annotated[Positive, doc("The most nodes to read from Placement at once.")] = 4
    placement_share: Annotated[
        Annotated[float, Meta(gt=0, le=1, description="a number above 0, up to 1")],
        doc("The share of one Placement worker's time that reads may take when no request waits for them."),
    ] = 0.1
    sweep_interval: Annotated[
        Seconds, doc("Seconds in which every node is read again, though nothing says that it changed.")
    ] = 600
    lease_time: Annotated[
        Seconds, doc("Seconds after a sync dies until a copy that stands by takes over.")
    ] = 10


class NovaService(Struct, frozen=True):
    heartbeat: Annotated[
        bool, doc("With --nova, keep this machine's nova-scheduler row in Nova's service list up.")
    ] = True


class Shadow(Struct, frozen=True):
    wait: Annotated[Seconds, doc("Seconds for which a shadow looks for the serving scheduler's answer.")] = 60


class Notifications(Struct, frozen=True):
    notification_format: Annotated[
        Literal["unversioned", "versioned", "both"], doc("Which of Nova's payloads to send.")
    ] = "unversioned"
    versioned_notifications_topics: Annotated[list[Name], doc("Topics for the versioned payload.")] = field(
        default_factory=lambda: ["versioned_notifications"]
    )
    ledger_events: Annotated[
        bool, doc("Also notify when a claim is created, confirmed, released or expires.")
    ] = False
    max_backlog: Annotated[
        Positive, doc("Events that a worker holds for the broker before it drops some.")
    ] = 10_000
    max_unread: Annotated[
        Positive, doc("Drop new notifications once this many wait in a queue that has no consumer.")
    ] = 100_000


class Workarounds(Struct, frozen=True):
    disable_fallback_pcpu_query: Annotated[
        bool, doc("Never count a pinned instance's CPUs as VCPU on a host that has no PCPU.")
    ] = False


class Store(Struct, frozen=True):
    url: Annotated[
        str,
        doc("Redis: redis://, rediss:// or unix://. memory://NAME keeps nothing, and needs the demo extra."),
    ] = "redis://127.0.0.1:6379/0"
    username: Annotated[str, doc("The Redis user, unless the URL names one.")] = ""
    password: Annotated[str, doc("Its password, unless the URL holds one. Write $$ for a $.")] = ""
    tls_ca_file: Annotated[str, doc("With rediss://: the CAs to trust, besides the system's.")] = ""
    tls_cert_file: Annotated[str, doc("With rediss://: this client's certificate.")] = ""
    tls_key_file: Annotated[str, doc("Its key, unless that file holds it.")] = ""
    sentinels: Annotated[
        list[Name],
        doc("HOST:PORT of each Sentinel. They name the primary, in place of the URL's host and port."),
    ] = []
    sentinel_primary: Annotated[Name, doc("The name under which they monitor it.")] = "scheduler"
    sentinel_username: Annotated[str, doc("The user at the Sentinels.")] = ""
    sentinel_password: Annotated[str, doc("The password at the Sentinels.")] = ""
    key_prefix: Annotated[Name, doc("Deployments with different prefixes share a Redis without meeting.")] = (
        "scheduler"
    )
    timeout: Annotated[Seconds, doc("Seconds to wait for Redis to connect or answer.")] = 5
    feed_length: Annotated[Positive, doc("Changes kept for workers; one that is further behind reloads.")] = (
        20_000
    )
    recovery_time: Annotated[
        Seconds, doc("Seconds that agents get to report after Redis restarts or loses data.")
    ] = 30
    save_changes: Annotated[
        bool,
        doc("Have Redis write each operator's change to disk. Turn it off only if Redis does so itself."),
    ] = True
    history_size: Annotated[
        Amount, doc("Instances whose decisions `schedctl why` can show; 0 keeps none.")
    ] = 10_000


class Monitoring(Struct, frozen=True):
    bind: Annotated[
        str, doc("HOST:PORT for /metrics and /healthz, which have no access control. Unset is off.")
    ] = ""


class Capacity(Struct, frozen=True):
    flavors: Annotated[
        list[str],
        doc("NAME=THRESHOLD pairs: export how many more fit, and warn when that is below the threshold."),
    ] = []
    request_file: Annotated[str, doc("A request file that has one request for each of those flavors.")] = ""
    interval: Annotated[Seconds, doc("Seconds between counts.")] = 10
    failover_interval: Annotated[
        Share, doc("Seconds between checks that the failure of any one host is survived; 0 is off.")
    ] = 0.0


class Settings(HostSections, frozen=True):
    """Each field is a section; `general` is [DEFAULT]."""

    general: General = field(default_factory=General)
    scheduler: Scheduler = field(default_factory=Scheduler)
    filter_scheduler: FilterScheduler = field(default_factory=FilterScheduler)
    metrics: Metrics = field(default_factory=Metrics)
    placement: PlacementOptions = field(default_factory=PlacementOptions)
    nova_sync: NovaSync = field(default_factory=NovaSync)
    nova_service: NovaService = field(default_factory=NovaService)
    shadow: Shadow = field(default_factory=Shadow)
    notifications: Notifications = field(default_factory=Notifications)
    workarounds: Workarounds = field(default_factory=Workarounds)
    store: Store = field(default_factory=Store)
    monitoring: Monitoring = field(default_factory=Monitoring)
    capacity: Capacity = field(default_factory=Capacity)

    @property
    def in_nova_cloud(self) -> bool:
        return bool(self.placement.auth_type)

    @property
    def mode(self) -> Mode:
        return NOVA_CLOUD if self.in_nova_cloud else STANDALONE
