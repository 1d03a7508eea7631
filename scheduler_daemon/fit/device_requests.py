import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, get_args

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
PLACEMENT_TAGS = ("resource_class", "traits")
_Id = Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{4}\Z", description="four hexadecimal digits")]
_Tags = Annotated[
    dict[Label, Label | None], Meta(max_length=_MAX_TAGS, description=f"up to {_MAX_TAGS} tags, as text")
]


class DeviceRequest(Struct, frozen=True, kw_only=True, cache_hash=True):
    count: int
    kinds: tuple[DeviceKind, ...]  # any of them will do
    numa_policy: str = "legacy"
    alias: str = ""
    groups: tuple[str, ...] = ()  # with pci_in_placement, the request group of each device


class _WireRequest(Struct, frozen=True):
    count: Amount
    spec: Annotated[
        list[_Tags], Meta(min_length=1, max_length=_MAX_KINDS, description=f"1 to {_MAX_KINDS} mappings")
    ]
    alias_name: Annotated[str, Meta(max_length=256)] | None = None
    numa_policy: NumaPolicy | None = None
    request_id: Label | None = None


class _Aliases(NamedTuple):
    requests: dict[str, DeviceRequest]  # by name, for one device
    faults: list[tuple[str, str]]  # each alias that cannot be used, with the reason


class _Incomplete(ValueError):
    """An alias does not say which devices it means. Nova before 32 starts with such a line."""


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


def check_aliases(settings: Settings) -> list[str]:
    """Return a warning for each alias that cannot be used, or raise InvalidInput for a malformed one."""
    return [f"{fault}; requests that use it will fail" for _, fault in _aliases_of(settings).faults]


def device_requests(spec: RequestSpec, settings: Settings) -> tuple[DeviceRequest, ...]:
    return tuple(map(_without_placement_tags, requests_as_given(spec, settings)))


def requests_as_given(spec: RequestSpec, settings: Settings) -> list[DeviceRequest]:
    if spec.pci_requests:
        return _from_wire(spec)
    return _from_flavor(spec, _aliases_of(settings)) if _ALIAS_KEY in spec.flavor.extra_specs else []


def _from_wire(spec: RequestSpec) -> list[DeviceRequest]:
    if len(spec.pci_requests) > _MAX_REQUESTS:
        raise invalid(f"pci_requests: expected at most {_MAX_REQUESTS}")
    try:
        given = typed.parse(spec.pci_requests, list[_WireRequest], ("pci_requests",))
    except typed.FieldError as error:
        raise invalid(str(error)) from None
    suffixes = [str(group.get("requester_id")) for group in spec.requested_resources]
    requests = []
    for request in given:
        groups = tuple(each for each in suffixes if each.rpartition("-")[0] == request.request_id)
        if groups and len(groups) != request.count:
            raise invalid("pci_requests: a request that has request groups needs one for each device")
        requests.append(
            DeviceRequest(
                count=request.count,
                kinds=tuple(map(_kind, request.spec)),
                numa_policy=request.numa_policy or "legacy",
                alias=request.alias_name or "",
                groups=groups,
            )
        )
    return requests


def _from_flavor(spec: RequestSpec, aliases: _Aliases) -> list[DeviceRequest]:
    policy = Features(spec).choice("hw:pci_numa_affinity_policy", get_args(NumaPolicy))
    items = spec.flavor.extra_specs[_ALIAS_KEY].split(",", _MAX_REQUESTS)
    if len(items) > _MAX_REQUESTS:
        raise invalid(f"{_ALIAS_KEY}: expected at most {_MAX_REQUESTS} items")
    requests = []
    for item in items:
        name, _, count = map(str.strip, item.partition(":"))
        if not re.fullmatch(r"[0-9]{1,10}", count) or int(count) > MAX_AMOUNT:
            raise invalid(f'{_ALIAS_KEY}: expected NAME:COUNT items, as in "gpu:2,nic:1"; got {item[:40]!r}')
        if fault := dict(aliases.faults).get(name):
            raise invalid(f"{_ALIAS_KEY}: {name[:40]!r} cannot be used: {fault}")
        if not (alias := aliases.requests.get(name)):
            raise invalid(f"{_ALIAS_KEY}: [pci] alias does not define {name[:40]!r}")
        requests.append(replace(alias, count=int(count), numa_policy=policy or alias.numa_policy))
    return requests


def _kind(tags: Mapping[str, str | None]) -> DeviceKind:
    # rp_uuids records where an earlier scheduling put the devices.
    return tuple(sorted(tag for tag in tags.items() if tag[0] != "rp_uuids"))


def _without_placement_tags(request: DeviceRequest) -> DeviceRequest:
    """Placement's tags say nothing of a pool, so request groups or the IDs must say what is wanted."""
    for tags in () if request.groups else map(dict, request.kinds):
        for key in PLACEMENT_TAGS:
            if tags.get(key) and not (tags.get("vendor_id") and tags.get("product_id")):
                raise UnsupportedRequest(
                    f"Unsupported request: the alias {request.alias!r} chooses PCI devices by {key},"
                    " which needs [filter_scheduler] pci_in_placement and a request group for each device"
                )
    kinds = (tuple(tag for tag in kind if tag[0] not in PLACEMENT_TAGS) for kind in request.kinds)
    return replace(request, kinds=tuple(kinds))


def _aliases_of(settings: Settings) -> _Aliases:
    # Nova's API resolves aliases before it calls, so a bad line in a nova.conf must not stop the scheduler.
    return _aliases(tuple(settings.pci.alias), is_strict=not settings.mode.api_prepares_requests)


@lru_cache(maxsize=8)
def _aliases(lines: tuple[str, ...], *, is_strict: bool) -> _Aliases:
    aliases = _Aliases({}, [])
    for number, line in enumerate(lines, 1):
        try:
            request = _alias(line)
            earlier = aliases.requests.get(request.alias)
            aliases.requests[request.alias] = _joined(earlier, request) if earlier else request
        except (ValueError, msgspec.DecodeError) as error:
            fault = f"[pci] alias number {number}: {error}"
            if is_strict and not isinstance(error, _Incomplete):
                raise InvalidInput(fault) from None
            aliases.faults.append((_name_in(line), fault))
    return aliases


def _name_in(line: str) -> str:
    with suppress(msgspec.DecodeError):
        return str(msgspec.json.decode(line, type=dict).get("name", "")).strip()
    return ""


def _alias(line: str) -> DeviceRequest:
    alias = msgspec.json.decode(line, type=_Alias)
    if not (alias.vendor_id and alias.product_id) and not alias.resource_class:
        raise _Incomplete("it needs vendor_id and product_id")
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
