import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from oslo_utils.strutils import bool_from_string

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.features import Features
from scheduler_daemon.fit.guest_cells import invalid
from scheduler_daemon.formats import typed
from scheduler_daemon.model.errors import InvalidInput, UnsupportedRequest
from scheduler_daemon.model.fields import MAX_AMOUNT, Amount, Label
from scheduler_daemon.model.request import RequestSpec

NumaPolicy = Literal["required", "legacy", "preferred", "socket"]
DeviceKind = tuple[tuple[str, str | None], ...]  # what a pool must have; None asks that it lack the tag

_ALIAS_KEY = "pci_passthrough:alias"
_MAX_REQUESTS, _MAX_KINDS, _MAX_TAGS = 128, 64, 32
_PLACEMENT_TAGS = ("resource_class", "traits")
_Id = Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{4}\Z", description="four hexadecimal digits")]
_Tags = Annotated[
    dict[Label, Label | None], Meta(max_length=_MAX_TAGS, description=f"up to {_MAX_TAGS} tags, as text")
]


class DeviceRequest(Struct, frozen=True, kw_only=True, cache_hash=True):
    count: int
    kinds: tuple[DeviceKind, ...]  # any of them will do
    numa_policy: str = "legacy"
    alias: str = ""


class _WireRequest(Struct, frozen=True):
    count: Amount
    spec: Annotated[
        list[_Tags], Meta(min_length=1, max_length=_MAX_KINDS, description=f"1 to {_MAX_KINDS} mappings")
    ]
    alias_name: Annotated[str, Meta(max_length=256)] | None = None
    numa_policy: NumaPolicy | None = None


class _Alias(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1, max_length=256)]
    vendor_id: _Id | None = None
    product_id: _Id | None = None
    device_type: Literal["type-PCI", "type-PF", "type-VF"] | None = None
    capability_type: Literal["pci"] | None = None
    numa_policy: NumaPolicy = "legacy"
    live_migratable: str | None = None
    resource_class: str | None = None
    traits: str | None = None


def parse_aliases(settings: Settings) -> Mapping[str, DeviceRequest]:
    """Return the request for one device that each alias stands for, or raise InvalidInput."""
    return _aliases(tuple(settings.pci.alias))


def device_requests(spec: RequestSpec, settings: Settings) -> tuple[DeviceRequest, ...]:
    if spec.pci_requests:
        requests = _from_wire(spec)
    elif _ALIAS_KEY in spec.flavor.extra_specs:
        requests = _from_flavor(spec, parse_aliases(settings))
    else:
        return ()
    in_placement = settings.filter_scheduler.pci_in_placement
    return tuple(_without_placement_tags(request, in_placement) for request in requests)


def _from_wire(spec: RequestSpec) -> list[DeviceRequest]:
    if len(spec.pci_requests) > _MAX_REQUESTS:
        raise invalid(f"pci_requests: expected at most {_MAX_REQUESTS}")
    return [
        DeviceRequest(
            count=request.count,
            kinds=tuple(map(_kind, request.spec)),
            numa_policy=request.numa_policy or "legacy",
            alias=request.alias_name or "",
        )
        for request in typed.parse(spec.pci_requests, list[_WireRequest], ("pci_requests",))
    ]


def _from_flavor(spec: RequestSpec, aliases: Mapping[str, DeviceRequest]) -> list[DeviceRequest]:
    policy = Features(spec).choice("hw:pci_numa_affinity_policy", get_args(NumaPolicy))
    items = spec.flavor.extra_specs[_ALIAS_KEY].split(",", _MAX_REQUESTS)
    if len(items) > _MAX_REQUESTS:
        raise invalid(f"{_ALIAS_KEY}: expected at most {_MAX_REQUESTS} items")
    requests = []
    for item in items:
        name, _, count = map(str.strip, item.partition(":"))
        if not re.fullmatch(r"[0-9]{1,10}", count) or int(count) > MAX_AMOUNT:
            raise invalid(f'{_ALIAS_KEY}: expected NAME:COUNT items, as in "gpu:2,nic:1"; got {item[:40]!r}')
        if not (alias := aliases.get(name)):
            raise invalid(f"{_ALIAS_KEY}: [pci] alias does not define {name[:40]!r}")
        requests.append(replace(alias, count=int(count), numa_policy=policy or alias.numa_policy))
    return requests


def _kind(tags: Mapping[str, str | None]) -> DeviceKind:
    # rp_uuids records where an earlier scheduling put the devices.
    return tuple(sorted(tag for tag in tags.items() if tag[0] != "rp_uuids"))


def _without_placement_tags(request: DeviceRequest, in_placement: bool) -> DeviceRequest:
    """Placement's tags mean nothing outside it, so they are dropped only where the IDs say what is wanted."""
    for tags in map(dict, request.kinds):
        for key in _PLACEMENT_TAGS:
            if tags.get(key) and (in_placement or not (tags.get("vendor_id") and tags.get("product_id"))):
                raise UnsupportedRequest(
                    f"Unsupported request: it needs PCI devices chosen by {key} (the alias "
                    f"{request.alias!r}), which this scheduler cannot check"
                )
    kinds = (tuple(tag for tag in kind if tag[0] not in _PLACEMENT_TAGS) for kind in request.kinds)
    return replace(request, kinds=tuple(kinds))


@lru_cache(maxsize=8)
def _aliases(lines: tuple[str, ...]) -> dict[str, DeviceRequest]:
    aliases: dict[str, DeviceRequest] = {}
    for number, line in enumerate(lines, 1):
        try:
            request = _alias(line)
            if earlier := aliases.get(request.alias):
                request = _joined(earlier, request)
        except (ValueError, msgspec.DecodeError) as error:
            raise InvalidInput(f"[pci] alias number {number}: {error}") from None
        aliases[request.alias] = request
    return aliases


def _alias(line: str) -> DeviceRequest:
    alias = msgspec.json.decode(line, type=_Alias)
    if not (alias.vendor_id and alias.product_id) and not alias.resource_class:
        raise ValueError("it needs vendor_id and product_id")
    tags = {
        "dev_type" if key == "device_type" else key: value
        for key, value in msgspec.to_builtins(alias).items()
        if key not in ("name", "numa_policy")
    }
    if alias.live_migratable is not None:
        try:
            tags["live_migratable"] = str(bool_from_string(alias.live_migratable, strict=True)).lower()
        except ValueError:
            raise ValueError('live_migratable must be "yes" or "no"') from None
    return DeviceRequest(
        count=1, kinds=(_kind(tags),), numa_policy=alias.numa_policy, alias=alias.name.strip()
    )


def _joined(earlier: DeviceRequest, later: DeviceRequest) -> DeviceRequest:
    kinds = earlier.kinds + later.kinds
    if earlier.numa_policy != later.numa_policy or len({dict(kind).get("dev_type") for kind in kinds}) > 1:
        raise ValueError(f"every line for {later.alias!r} must have the same numa_policy and device_type")
    return replace(earlier, kinds=kinds)
