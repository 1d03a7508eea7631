import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType

import msgspec
import os_resource_classes
from cachetools import LRUCache
from oslo_utils.strutils import bool_from_string

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.features import Features
from scheduler_daemon.fit.guest import Guest, guest_of
from scheduler_daemon.fit.guest_cells import THREADS_TRAIT
from scheduler_daemon.fit.request_checks import check_flavor_and_image, check_hints_and_group
from scheduler_daemon.fit.request_groups import NumberedGroups, numbered_groups_of
from scheduler_daemon.fit.tracked_devices import with_device_groups
from scheduler_daemon.model.errors import InvalidRequest, UnsupportedRequest
from scheduler_daemon.model.request import RequestSpec

LOG = logging.getLogger(__name__)

_PLACEMENT_KEY = re.compile(r"(resources|trait):(.*)", re.ASCII | re.DOTALL)
_NUMBERED_CLASS = re.compile(r"resources[\w-]{1,64}:(\w+)", re.ASCII)
_TRAIT = re.compile(r"[A-Z0-9_]+")
_EXPECTED = {
    "trait": "a name in capitals, with the value required or forbidden",
    "resources": "a standard or CUSTOM_ resource class, with a whole number as its value",
}
_STANDARD_CLASSES = frozenset(os_resource_classes.STANDARDS)
_BEYOND_ANY_HOST = 2**60  # still fits the columns' integers
_REMEMBERED, _LONGEST_REMEMBERED = 512, 16_384


@dataclass(frozen=True)
class Demand:
    """`resources` and the traits are those outside numbered groups."""

    resources: Mapping[str, int]
    required_traits: frozenset[str] = frozenset()
    forbidden_traits: frozenset[str] = frozenset()
    own_traits: frozenset[str] = frozenset()  # the required ones that flavor and image ask for themselves
    obstacle: str | None = None  # why no host can serve it, where Nova answers NoValidHost and not an error
    root_required: frozenset[str] = frozenset()  # of the node itself, whichever providers serve it
    root_forbidden: frozenset[str] = frozenset()
    own_forbidden: frozenset[str] = frozenset()
    guest: Guest | None = None
    numbered: NumberedGroups | None = None
    without_pcpu: Mapping[str, int] | None = None  # in place of `resources`, on a node that has no PCPU
    forbidden_with_pcpu: frozenset[str] = frozenset()  # traits that only a node with PCPU must lack

    @cached_property
    def total(self) -> Mapping[str, int]:
        return MappingProxyType(with_numbered(self.resources, self.numbered))


def with_numbered(resources: Mapping[str, int], numbered: NumberedGroups | None) -> dict[str, int]:
    total = dict(resources)
    for name, amount in (pair for group in (numbered.groups if numbered else ()) for pair in group.resources):
        total[name] = total.get(name, 0) + amount
    return total


class Demands:
    """Each demand is worked out once, since a cloud's requests use few flavors and images."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._known: LRUCache[bytes, Demand] = LRUCache(_REMEMBERED)

    def of(self, spec: RequestSpec) -> Demand:
        if not self._settings.mode.api_prepares_requests:
            check_hints_and_group(spec, self._settings)
        if spec.is_rebuild:
            if not spec.names_its_host:
                raise InvalidRequest(
                    "Invalid request: a rebuild (the hint _nova_check_type) must name its host"
                )
            return Demand(MappingProxyType({}))
        if spec.requested_networks and self._settings.scheduler.query_placement_for_routed_network_aggregates:
            raise UnsupportedRequest(
                "Unsupported request: only Neutron knows which hosts reach its requested_networks"
            )
        image = spec.image
        needs = (spec.numa_topology, spec.pci_requests, spec.requested_resources, spec.request_level_params)
        key = msgspec.json.encode(
            (spec.flavor, image.disk_format, image.properties, spec.is_bfv, spec.network_metadata, *needs)
        )
        if (demand := self._known.get(key)) is None:
            demand = demand_of(spec, self._settings)
            if len(key) <= _LONGEST_REMEMBERED:
                self._known[key] = demand
        return demand


def demand_of(spec: RequestSpec, settings: Settings) -> Demand:
    features = Features(spec)
    if not settings.mode.api_prepares_requests:
        check_flavor_and_image(spec, settings)
    spec = with_device_groups(spec, settings)
    guest, numbered = guest_of(spec, settings), numbered_groups_of(spec)
    overrides: dict[str, int] = {}
    traits: dict[str, set[str]] = {"required": set(), "forbidden": set()}
    for key, value in spec.flavor.extra_specs.items():
        if not (match := _PLACEMENT_KEY.fullmatch(key)):
            continue
        kind, name = match.groups()
        if (
            kind == "trait"
            and value in traits
            and (settings.mode.api_prepares_requests or _TRAIT.fullmatch(name))
        ):
            traits[value].add(name)
        elif kind == "resources" and (amount := _amount(name, value)) is not None:
            overrides[name] = amount
        elif settings.mode.api_prepares_requests:
            LOG.warning("Ignoring the extra spec %r = %r, as Nova does", key[:255], value[:255])
        else:
            raise InvalidRequest(f"Invalid request: the extra spec {key[:80]!r}: expected {_EXPECTED[kind]}")
    if features.thread_policy() == "require":
        traits["required"].add(THREADS_TRAIT)
    own = {*traits["required"], *_image_traits(spec), *features.provider_traits()}
    root_required = {*spec.request_level_params.root_required, *features.host_traits(settings.scheduler)}
    if _needs_a_remote_managed_port(spec):
        root_required.add("COMPUTE_REMOTE_MANAGED_PORTS")
    root_forbidden = frozenset(spec.request_level_params.root_forbidden)
    in_groups = with_numbered({}, numbered)
    named = {
        match[1] for key in spec.flavor.extra_specs if (match := _NUMBERED_CLASS.fullmatch(key))
    }  # 0 too
    resources = _resources(spec, overrides, {*in_groups, *named}) | features.resources()
    without_pcpu = None
    if guest and guest.cpus and not {"VCPU", "PCPU"} & in_groups.keys():
        others = {name: amount for name, amount in resources.items() if name not in ("VCPU", "PCPU")}
        resources = {
            name: amount for name, amount in zip(("VCPU", "PCPU"), guest.cpus, strict=True) if amount
        } | others
        # As in Nova, this is for hosts that were set up before there was PCPU.
        if (
            "PCPU" in resources
            and "PCPU" not in overrides
            and not settings.workarounds.disable_fallback_pcpu_query
        ):
            without_pcpu = MappingProxyType({"VCPU": sum(guest.cpus), **others})
    # Such a host isolates a CPU by idling its siblings, so it may have threads.
    isolating = frozenset([THREADS_TRAIT] if features.thread_policy() == "isolate" else [])
    traits["forbidden"] |= set() if without_pcpu else isolating
    if not (resources or overrides or in_groups):
        raise InvalidRequest("Invalid request: the flavor asks for no resources; see its vcpus and memory_mb")
    return Demand(
        MappingProxyType(resources),
        required_traits=frozenset(own | root_required),
        forbidden_traits=root_forbidden | traits["forbidden"],
        own_traits=frozenset(own),
        obstacle=features.obstacle()
        if resources or in_groups
        else "the flavor's extra specs set every resource to 0",
        root_required=frozenset(root_required),
        root_forbidden=root_forbidden,
        own_forbidden=frozenset(traits["forbidden"]),
        guest=guest,
        numbered=numbered if numbered.groups else None,
        without_pcpu=without_pcpu,
        forbidden_with_pcpu=isolating if without_pcpu else frozenset(),
    )


def _amount(resource_class: str, text: str) -> int | None:
    if resource_class not in _STANDARD_CLASSES and not resource_class.startswith("CUSTOM_"):
        return None
    try:
        return min(int(text), _BEYOND_ANY_HOST) if int(text) >= 0 else None
    except ValueError:
        return None


def _resources(spec: RequestSpec, overrides: dict[str, int], in_groups: Collection[str]) -> dict[str, int]:
    flavor = spec.flavor
    swap_gb = -(-flavor.swap // 1024)
    amounts = {
        "VCPU": 0 if "PCPU" in overrides else flavor.vcpus,
        "MEMORY_MB": flavor.memory_mb,
        "DISK_GB": (0 if spec.is_bfv else flavor.root_gb) + flavor.ephemeral_gb + swap_gb,
    }
    amounts = {name: amount for name, amount in amounts.items() if name not in in_groups} | overrides
    return {name: amount for name, amount in amounts.items() if amount}


def _needs_a_remote_managed_port(spec: RequestSpec) -> bool:
    """Nova's scheduler asks Neutron, but its API has already put the answer in the port's PCI request."""
    return any(
        bool_from_string(tags.get("remote_managed"))
        for request in spec.pci_requests
        for tags in request["spec"]
    )


def _image_traits(spec: RequestSpec) -> list[str]:
    traits = spec.image.properties.get("traits_required") or []
    if not isinstance(traits, list) or not all(isinstance(trait, str) for trait in traits):
        raise InvalidRequest("Invalid request: image.properties.traits_required: expected a list of traits")
    return traits
