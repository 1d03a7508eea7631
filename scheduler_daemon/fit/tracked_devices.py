"""With `pci_in_placement`, each PCI device is also a request group, and its pool is also a provider."""

from collections.abc import Iterator
from typing import Any

import os_resource_classes
import os_traits
from msgspec.structs import replace

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.device_requests import PLACEMENT_TAGS, DeviceRequest, requests_as_given
from scheduler_daemon.fit.guest_cells import invalid
from scheduler_daemon.fit.request_groups import check_count
from scheduler_daemon.model.request import RequestSpec


def with_device_groups(spec: RequestSpec, settings: Settings) -> RequestSpec:
    """Return the spec with a request group for each device, where Nova's API has not already added them."""
    in_nova_cloud = settings.mode.api_prepares_requests
    if not settings.filter_scheduler.pci_in_placement or (spec.pci_requests and in_nova_cloud):
        return spec
    requests, groups = list[dict[str, Any]](), list[dict[str, Any]]()
    for number, request in enumerate(requests_as_given(spec, settings)):
        request_id = spec.pci_requests[number].get("request_id") if spec.pci_requests else None
        # Without Nova, a fleet need not list its devices as providers unless a request chooses them so.
        needs_providers = any(
            key in PLACEMENT_TAGS and value for kind in request.kinds for key, value in kind
        )
        if not request.groups and (in_nova_cloud or needs_providers):
            check_count(len(groups) + request.count, "request groups")
            groups += _groups_of(request, request_id := f"pci{number}")
        requests.append(
            {
                "request_id": request_id,
                "count": request.count,
                "spec": list(map(dict, request.kinds)),
                "alias_name": request.alias,
                "numa_policy": request.numa_policy,
            }
        )
    if not groups:
        return spec
    return replace(spec, pci_requests=requests, requested_resources=[*spec.requested_resources, *groups])


def _groups_of(request: DeviceRequest, request_id: str) -> Iterator[dict[str, Any]]:
    if len(request.kinds) > 1:
        raise invalid(f"with pci_in_placement, the alias {request.alias!r} may have only one line")
    tags = dict(request.kinds[0])
    named = tags.get("resource_class") or f"CUSTOM_PCI_{tags.get('vendor_id')}_{tags.get('product_id')}"
    traits = [_trait(each) for each in (tags.get("traits") or "").split(",") if each]
    for number in range(request.count):
        yield {
            "requester_id": f"{request_id}-{number}",
            "resources": {_resource_class(named): 1},
            "required_traits": traits,
        }


def _resource_class(name: str) -> str:
    if name.upper() in os_resource_classes.STANDARDS or os_resource_classes.is_custom(name.upper()):
        return name.upper()
    return str(os_resource_classes.normalize_name(name))


def _trait(name: str) -> str:
    if name in os_traits.get_traits() or os_traits.is_custom(name.upper()):
        return name.upper()
    return str(os_traits.normalize_name(name))
