"""Options under old, misplaced or misspelt names."""

import difflib
from dataclasses import replace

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
    "notification_format": ("notifications", "notification_format"),
    "notification_driver": ("oslo_messaging_notifications", "driver"),
    "notification_topics": ("oslo_messaging_notifications", "topics"),
}
# Nova's other services read these.
_NOT_OURS = {"notify_on_state_change", "default_level", "bdms_in_notifications", "include_share_mapping"}


def with_current_name(entry: Entry) -> Entry | None:
    """The entry under today's name, if it stands under an old one."""
    if entry.section != DEFAULT or entry.key not in _OLD_DEFAULT_NAMES:
        return None
    section, key = _OLD_DEFAULT_NAMES[entry.key]
    return replace(entry, section=section, key=key)


def complaint_about(entry: Entry) -> str | None:
    """Why an entry that names none of our options looks like a mistake; None if it is someone else's."""
    known = known_options()
    if entry.section == "placement":  # keystoneauth's options, which depend on auth_type
        return None
    if entry.key in _NOT_OURS or _is_library_alias(entry) or _belongs_to_a_plugin(entry):
        return None
    if near := difflib.get_close_matches(entry.key, _plugin_options(entry.section), n=1, cutoff=0.8):
        return f"{entry} is ignored; did you mean [{entry.section}] {near[0]}?"
    if entry.section not in known:
        near = difflib.get_close_matches(entry.section, known, n=1, cutoff=0.8)
        if near and entry.key in known[near[0]]:
            return f"{entry} is ignored; did you mean the section [{near[0]}]?"
        return None
    # Nova keeps many other options in these sections, so only a near miss there is worth a word.
    shared = entry.section in (DEFAULT, "compute", "pci")
    places = {key: (section, key) for section, options in known.items() for key in options}
    places |= {old.removeprefix("scheduler_"): new for old, new in _OLD_DEFAULT_NAMES.items()}
    places |= _OLD_DEFAULT_NAMES | {key: (entry.section, key) for key in known[entry.section]}
    near = difflib.get_close_matches(entry.key.lower(), places, n=1, cutoff=0.92 if shared else 0.7)
    if near and not (shared and places[near[0]][0].startswith("oslo_")):
        section, key = places[near[0]]
        return f"{entry} is ignored; did you mean [{section}] {key}?"
    return None if shared else f"{entry} is ignored: there is no such option"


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
