"""Options may stand under old, misplaced or misspelt names."""

import difflib
from dataclasses import replace
from typing import NamedTuple

from oslo_config import cfg

from scheduler_daemon.conf.ini import Entry
from scheduler_daemon.conf.registration import DEFAULT, known_options
from scheduler_daemon.conf.settings import FilterScheduler

_OLD_DEFAULT_NAMES = {
    **{name: ("filter_scheduler", name) for name in FilterScheduler.__struct_fields__},
    "scheduler_default_filters": ("filter_scheduler", "enabled_filters"),
    "scheduler_available_filters": ("filter_scheduler", "available_filters"),
    "scheduler_weight_classes": ("filter_scheduler", "weight_classes"),
    "scheduler_host_subset_size": ("filter_scheduler", "host_subset_size"),
    "scheduler_tracks_instance_changes": ("filter_scheduler", "track_instance_changes"),
    "scheduler_max_attempts": ("scheduler", "max_attempts"),
    "scheduler_driver": ("scheduler", "driver"),
    "scheduler_host_manager": ("scheduler", "host_manager"),
    "scheduler_json_config_location": ("scheduler", "json_config_location"),
    "metrics_weight_setting": ("metrics", "weight_setting"),
    "metrics_weight_multiplier": ("metrics", "weight_multiplier"),
    "pci_alias": ("pci", "alias"),
    "notification_format": ("notifications", "notification_format"),
    "notification_driver": ("oslo_messaging_notifications", "driver"),
    "notification_topics": ("oslo_messaging_notifications", "topics"),
}
# Nova's other services read these.
_NOT_OURS = {"notify_on_state_change", "default_level", "bdms_in_notifications", "include_share_mapping"}
_RETIRED = {
    "query_placement_for_availability_zone",
    "periodic_task_interval",
    "use_baremetal_filters",
    "baremetal_enabled_filters",
}
_PLACEMENT_DATABASE = "placement_database"  # its options are oslo.db's
# Nova keeps many other options in these sections, so only a near miss there is worth a word.
_SHARED_SECTIONS = (DEFAULT, "compute", "pci", "workarounds")


def _options(**keys_by_section: str) -> frozenset[tuple[str, str]]:
    return frozenset((section, key) for section, keys in keys_by_section.items() for key in keys.split())


# The options that keep instances off hosts. A mistake in one of these names stops start-up.
SCHEDULING_LIMITS = _options(
    DEFAULT="default_schedule_zone default_availability_zone",
    scheduler="""json_config_location driver host_manager limit_tenants_to_placement_aggregate
        placement_aggregate_required_for_tenants enable_isolated_aggregate_filtering image_metadata_prefilter
        query_placement_for_image_type_support query_placement_for_routed_network_aggregates""",
    filter_scheduler="""enabled_filters max_io_ops_per_host max_instances_per_host
        isolated_images isolated_hosts restrict_isolated_hosts_to_isolated_images
        image_properties_default_architecture pci_in_placement
        aggregate_image_properties_isolation_namespace aggregate_image_properties_isolation_separator""",
    workarounds="disable_fallback_pcpu_query",
)
HOST_LIMITS = _options(
    DEFAULT="""reserved_host_cpus reserved_host_memory_mb reserved_host_disk_mb reserved_huge_pages
        vcpu_pin_set cpu_allocation_ratio ram_allocation_ratio disk_allocation_ratio enable_new_services
        initial_cpu_allocation_ratio initial_ram_allocation_ratio initial_disk_allocation_ratio""",
    compute="cpu_shared_set cpu_dedicated_set image_type_exclude_list",
    agent="resources traits instances_dir libvirt_uri parts_file disk_path",
)


class Complaint(NamedTuple):
    text: str
    likely: tuple[str, str] | None = None  # the section and the key that were most likely meant


def with_current_name(entry: Entry) -> Entry | None:
    """Return the entry under today's name, if it stands under an old one."""
    if entry.section != DEFAULT or entry.key not in _OLD_DEFAULT_NAMES:
        return None
    section, key = _OLD_DEFAULT_NAMES[entry.key]
    return replace(entry, section=section, key=key)


def complaint_about(entry: Entry) -> Complaint | None:
    """Say why an entry that names none of our options looks like a mistake, unless it is someone else's."""
    if entry.section == "placement":  # it has keystoneauth's options, which depend on auth_type
        return _misplaced_limit(entry)
    if entry.key in _RETIRED:
        return Complaint(f"{entry} is ignored: Nova has removed it")
    if entry.key in _NOT_OURS or _is_library_alias(entry) or _belongs_to_a_plugin(entry):
        return None
    if near := difflib.get_close_matches(entry.key, _plugin_options(entry.section), n=1, cutoff=0.8):
        return Complaint(f"{entry} is ignored; did you mean [{entry.section}] {near[0]}?")
    if entry.section not in known_options():
        return _about_its_section(entry)
    if likely := _likely_option(entry.section, entry.key):
        is_sure = _likely_option(entry.section, entry.key, 0.85) == likely  # if not, it may be a plugin's
        return Complaint(
            f"{entry} is ignored; did you mean [{likely[0]}] {likely[1]}?", likely if is_sure else None
        )
    return (
        None
        if entry.section in _SHARED_SECTIONS
        else Complaint(f"{entry} is ignored: there is no such option")
    )


def _about_its_section(entry: Entry) -> Complaint | None:
    if (
        entry.key == "connection"
        and entry.section != _PLACEMENT_DATABASE
        and difflib.get_close_matches(entry.section, [_PLACEMENT_DATABASE], cutoff=0.85)
    ):
        return Complaint(f"{entry} is ignored; did you mean the section [{_PLACEMENT_DATABASE}]?")
    sections = {section.lower(): section for section in known_options()}
    if not (near := difflib.get_close_matches(entry.section, sections, n=1, cutoff=0.8)):
        return _misplaced_limit(entry)
    likely = _likely_option(sections[near[0]], entry.key)
    likely = likely if likely and (likely[0] == sections[near[0]] or near[0] == "default") else None
    return likely and Complaint(f"{entry} is ignored; did you mean the section [{likely[0]}]?", likely)


def _misplaced_limit(entry: Entry) -> Complaint | None:
    # Other services' sections use short keys such as `driver` too.
    limits = (each for each in SCHEDULING_LIMITS | HOST_LIMITS if each[0] != "agent" and "_" in each[1])
    likely = next((each for each in limits if each[1].rstrip("s") == entry.key.rstrip("s")), None)
    return likely and Complaint(f"{entry} is ignored; did you mean [{likely[0]}] {likely[1]}?", likely)


def _likely_option(section: str, key: str, likeness: float = 0.7) -> tuple[str, str] | None:
    known, shared = known_options(), section in _SHARED_SECTIONS
    places = {name: (home, name) for home, options in known.items() for name in options}
    places |= {old.removeprefix("scheduler_"): new for old, new in _OLD_DEFAULT_NAMES.items()}
    places |= {"scheduler_enabled_filters": places["enabled_filters"], "filters": places["enabled_filters"]}
    places |= _OLD_DEFAULT_NAMES | {name: (section, name) for name in known[section]}
    near = difflib.get_close_matches(
        key.lower().replace("-", "_"), places, n=1, cutoff=0.92 if shared else likeness
    )
    return places[near[0]] if near and not (shared and places[near[0]][0].startswith("oslo_")) else None


def _is_library_alias(entry: Entry) -> bool:
    return any(
        (old.group or section, (old.name or option.dest).replace("-", "_")) == (entry.section, entry.key)
        for section, options in known_options().items()
        for option in options.values()
        for old in option.deprecated_opts
    )


def _belongs_to_a_plugin(entry: Entry) -> bool:
    if entry.section == DEFAULT:
        return entry.key in cfg.CONF
    return entry.key in _plugin_options(entry.section)


def _plugin_options(section: str) -> list[str]:
    try:
        group = cfg.CONF[section]
    except cfg.Error:
        return []
    ours = known_options().get(section, {})
    return [key for key in group if key not in ours] if isinstance(group, cfg.ConfigOpts.GroupAttr) else []
