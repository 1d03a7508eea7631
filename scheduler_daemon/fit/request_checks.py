"""Nova's API checks these things before it schedules. Without Nova, nobody else does."""

import difflib
import re

from oslo_utils.strutils import is_valid_boolstr
from oslo_utils.uuidutils import is_uuid_like

from scheduler_daemon.conf.settings import STANDALONE_FILTERS, Settings
from scheduler_daemon.fit.features import Features
from scheduler_daemon.fit.guest_cells import invalid
from scheduler_daemon.model.request import INSTANCE_HINTS, RequestSpec

_SWITCHES = (
    "cpu_realtime",
    "ephemeral_encryption",
    "firmware_stateless",
    "locked_memory",
    "mem_encryption",
    "virtio_packed_ring",
)
_HARDWARE = (
    *_SWITCHES,
    *(
        "cpu_dedicated_mask",
        "cpu_policy",
        "cpu_realtime_mask",
        "cpu_thread_policy",
        "emulator_threads_policy",
    ),
    *("ephemeral_encryption_format", "maxphysaddr_bits", "maxphysaddr_mode", "mem_encryption_model"),
    *("mem_page_size", "numa_nodes", "pci_numa_affinity_policy", "pmem", "sound_model"),
    *("tpm_model", "tpm_secret_security", "tpm_version"),
)
_KEYS = (
    *(f"hw:{name}" for name in _HARDWARE),
    *("accel:device_profile", "group_policy", "os:secure_boot", "pci_passthrough:alias"),
)
_PROPERTIES = (
    *(key.replace(":", "_") for key in _KEYS if key.startswith(("hw:", "os:"))),
    *("architecture", "hw_architecture", "hw_firmware_type", "hw_vm_mode", "hypervisor_type", "img_hv_type"),
)
_SCOPES = ("resources", "trait", "capabilities", "aggregate_instance_extra_specs")
_NUMBERED_SCOPE = re.compile(r"(resources|trait)[\w-]+", re.ASCII)
_FILTERS_BY_HINT = {"query": "JsonFilter", "build_near_host_ip": "SimpleCIDRAffinityFilter"}
_MOST_SPELLING_CHECKS = 200


def check_flavor_and_image(spec: RequestSpec, settings: Settings) -> None:
    """Raise InvalidRequest for an extra spec or an image property that would be ignored."""
    for key in list(spec.flavor.extra_specs)[:_MOST_SPELLING_CHECKS]:
        scope, colon, name = key.partition(":")
        if colon and scope not in _SCOPES and not _NUMBERED_SCOPE.fullmatch(scope):
            _refuse_near_miss(f"the extra spec {key[:80]!r}", scope, _SCOPES, f":{name[:80]}")
        if key not in _KEYS and scope not in _SCOPES:
            _refuse_near_miss(f"the extra spec {key[:80]!r}", key, _KEYS)
        if scope == "aggregate_instance_extra_specs":
            _refuse_without_filter(
                f"the extra spec {key[:80]!r}", "AggregateInstanceExtraSpecsFilter", settings
            )
    for name in _SWITCHES:
        if not all(is_valid_boolstr(each) for each in Features(spec).both(f"hw:{name}") if each):
            raise invalid(f"hw:{name} and hw_{name} must be true or false")
    for key in list(spec.image.properties)[:_MOST_SPELLING_CHECKS]:
        if key.lower().startswith(("trait:", "traits:")):  # well-formed ones have become traits_required
            raise invalid(f"the image's {key[:80]!r}: expected trait:NAME = required")
        if key not in _PROPERTIES:
            _refuse_near_miss(f"the image's {key[:80]!r}", key, _PROPERTIES)


def check_hints_and_group(spec: RequestSpec, settings: Settings) -> None:
    """Raise InvalidRequest for a hint or a group's rule that would be ignored."""
    hints, group = spec.scheduler_hints, spec.instance_group
    for hint in list(hints)[:_MOST_SPELLING_CHECKS]:
        if hint in _FILTERS_BY_HINT:
            _refuse_without_filter(f"the hint {hint}", _FILTERS_BY_HINT[hint], settings)
        elif hint not in INSTANCE_HINTS and _has_default_filters(settings):  # a plugin may read any hint
            _refuse_near_miss(f"the hint {hint[:80]!r}", hint, INSTANCE_HINTS)
    for hint in INSTANCE_HINTS:
        if not all(len(uuid) == 36 and is_uuid_like(uuid) for uuid in hints.get(hint, ()) if uuid):
            raise invalid(f"the hint {hint} takes a list of instance UUIDs")
    if "group" in hints and not group and _has_default_filters(settings):
        raise invalid("the hint group says nothing of the group's policy; give the group itself")
    if group and group.rules.max_server_per_host and group.policy != "anti-affinity":
        raise invalid("the group's max_server_per_host needs the policy anti-affinity")


def _has_default_filters(settings: Settings) -> bool:
    return tuple(settings.filter_scheduler.enabled_filters) == STANDALONE_FILTERS


def _refuse_without_filter(what: str, name: str, settings: Settings) -> None:
    """An operator who lists the filters has chosen what is ignored, as in Nova."""
    if _has_default_filters(settings):
        line = ",".join((*STANDALONE_FILTERS, name))
        raise invalid(f"{what} needs {name}; set [filter_scheduler] enabled_filters = {line}")


def _refuse_near_miss(what: str, word: str, known: tuple[str, ...], rest: str = "") -> None:
    if near := difflib.get_close_matches(word[:80].lower(), known, n=1, cutoff=0.9):
        raise invalid(f"{what} would be ignored; did you mean {near[0] + rest!r}?")
