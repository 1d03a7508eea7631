"""What one instance of a request needs from its node."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import msgspec
import os_resource_classes

from scheduler_daemon.conf.settings import Scheduler
from scheduler_daemon.fit.features import Features
from scheduler_daemon.model.errors import InvalidRequest, UnsupportedRequest
from scheduler_daemon.model.request import RequestSpec

LOG = logging.getLogger(__name__)

_PLACEMENT_KEY = re.compile(r"(resources|trait)([\w-]{1,64})?:(.*)", re.ASCII | re.DOTALL)
_STANDARD_CLASSES = frozenset(os_resource_classes.STANDARDS)
_BEYOND_ANY_HOST = 2**60  # still fits the columns' integers
_REMEMBERED, _LONGEST_REMEMBERED = 512, 16_384
_TOPOLOGY_KEYS = ("hw:numa_nodes", "hw:mem_page_size", "pci_passthrough:alias")


@dataclass(frozen=True)
class Demand:
    resources: Mapping[str, int]
    required_traits: frozenset[str] = frozenset()
    forbidden_traits: frozenset[str] = frozenset()
    own_traits: frozenset[str] = frozenset()  # the required ones that flavor and image ask for themselves
    obstacle: str | None = None  # why no host can serve it, where Nova answers NoValidHost and not an error


class Demands:
    """Works out each demand once: a cloud's requests use few flavors and images."""

    def __init__(self, options: Scheduler) -> None:
        self._options = options
        self._known: dict[bytes, Demand] = {}

    def of(self, spec: RequestSpec) -> Demand:
        if spec.is_rebuild:
            return Demand(MappingProxyType({}))
        image = spec.image
        needs = (spec.numa_topology, spec.pci_requests, spec.requested_resources, spec.request_level_params)
        key = msgspec.json.encode((spec.flavor, image.disk_format, image.properties, spec.is_bfv, *needs))
        if (demand := self._known.get(key)) is None:
            demand = demand_of(spec, self._options)
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            if len(key) <= _LONGEST_REMEMBERED:
                self._known[key] = demand
        return demand


def demand_of(spec: RequestSpec, options: Scheduler) -> Demand:
    features = Features(spec)
    _refuse_unsupported(spec, features)
    overrides: dict[str, int] = {}
    traits: dict[str, set[str]] = {"required": set(), "forbidden": set()}
    for key, value in spec.flavor.extra_specs.items():
        if not (match := _PLACEMENT_KEY.fullmatch(key)):
            continue
        kind, group, name = match.groups()
        if kind == "trait" and value in traits:
            traits[value].add(name)
        elif kind == "resources" and (amount := _amount(name, value)) is not None:
            overrides[name] = amount
        else:
            LOG.warning("Ignoring the extra spec %r = %r, as Nova does", key[:255], value[:255])
            continue
        if group:
            raise _unsupported(f"numbered request groups ({key!r})")
    if thread_trait := {"require": "required", "isolate": "forbidden"}.get(features.thread_policy()):
        traits[thread_trait].add("HW_CPU_HYPERTHREADING")
    own = {*traits["required"], *_image_traits(spec), *features.provider_traits()}
    required = {*own, *spec.request_level_params.root_required, *features.host_traits(options)}
    forbidden = {*traits["forbidden"], *spec.request_level_params.root_forbidden}
    resources = _resources(spec, overrides) | features.resources()
    if not resources and not overrides:
        raise InvalidRequest("Invalid request: the flavor asks for no resources; see its vcpus and memory_mb")
    obstacle = features.obstacle() if resources else "the flavor's extra specs set every resource to 0"
    return Demand(
        MappingProxyType(resources), frozenset(required), frozenset(forbidden), frozenset(own), obstacle
    )


def _amount(resource_class: str, text: str) -> int | None:
    if resource_class not in _STANDARD_CLASSES and not resource_class.startswith("CUSTOM_"):
        return None
    try:
        return min(int(text), _BEYOND_ANY_HOST) if int(text) >= 0 else None
    except ValueError:
        return None


def _resources(spec: RequestSpec, overrides: dict[str, int]) -> dict[str, int]:
    flavor = spec.flavor
    swap_gb = -(-flavor.swap // 1024)
    amounts = {
        "VCPU": 0 if "PCPU" in overrides else flavor.vcpus,
        "MEMORY_MB": flavor.memory_mb,
        "DISK_GB": (0 if spec.is_bfv else flavor.root_gb) + flavor.ephemeral_gb + swap_gb,
        **overrides,
    }
    return {name: amount for name, amount in amounts.items() if amount}


def _image_traits(spec: RequestSpec) -> list[str]:
    traits = spec.image.properties.get("traits_required") or []
    if not isinstance(traits, list) or not all(isinstance(trait, str) for trait in traits):
        raise InvalidRequest("Invalid request: image.properties.traits_required: expected a list of traits")
    return traits


def _refuse_unsupported(spec: RequestSpec, features: Features) -> None:
    if spec.numa_topology:
        raise _unsupported("NUMA placement (numa_topology)")
    if spec.pci_requests:
        raise _unsupported("PCI devices (pci_requests)")
    if spec.requested_resources:
        raise _unsupported("request groups (requested_resources)")
    if {"dedicated", "mixed"} & {*features.both("hw:cpu_policy")}:
        raise _unsupported("pinned CPUs (hw:cpu_policy)")
    features.choice("hw:cpu_policy", ("shared", "dedicated", "mixed"))
    for key in _TOPOLOGY_KEYS:
        if any(features.both(key)):
            raise _unsupported(f"NUMA or PCI placement ({key})")


def _unsupported(need: str) -> UnsupportedRequest:
    return UnsupportedRequest(f"Unsupported request: it needs {need}, which this scheduler cannot check")
