import json
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import msgspec

from scheduler_daemon.formats.nova_objects import DATA, unwrap, wrap_changed
from scheduler_daemon.model.selection import NumaLimits, Selection

PLACEMENT_VERSION = "1.36"  # at which a conductor replays an allocation_request
LIMIT_NAMES = ("vcpu", "memory_mb", "disk_gb")


class Evictions(TypedDict):
    evict: NotRequired[list[str]]


class ChosenHost(Evictions):
    """A selection has these keys in a notification."""

    service_host: str
    nodename: str
    compute_node_uuid: str
    cell_uuid: str
    availability_zone: str | None


class SelectionData(ChosenHost):
    """These are the fields of Nova's Selection. `allocation_request` is JSON text, as Placement takes it."""

    limits: dict[str, Any]
    allocation_request: str
    allocation_request_version: str | None


class HostData(Evictions):
    """Without `return_objects`, each instance gets one of these."""

    host: str
    nodename: str
    limits: dict[str, Any]


def reply_data(selections: Sequence[Sequence[Selection]], *, as_objects: bool) -> list[Any]:
    if as_objects:
        distinct = {
            id(each): each for choices in selections for each in choices
        }  # a batch shares its alternates
        objects = {key: _selection_object(each) for key, each in distinct.items()}
        return [[objects[id(each)] for each in choices] for choices in selections]
    return [_host_data(choices[0]) for choices in selections]


def _host_data(selection: Selection) -> HostData:
    return {
        "host": selection.host,
        "nodename": selection.node,
        "limits": _older_limits(selection),
        **_evictions(selection),
    }


def _evictions(selection: Selection) -> Evictions:
    """The key is left out where there are none, since Nova's Selection has no such field."""
    return {"evict": selection.evict} if selection.evict else {}


def chosen_host(selection: Selection) -> ChosenHost:
    return {
        "service_host": selection.host,
        "nodename": selection.node,
        "compute_node_uuid": selection.node_uuid,
        "cell_uuid": selection.cell,
        "availability_zone": selection.availability_zone,
        **_evictions(selection),
    }


def _older_limits(selection: Selection) -> dict[str, Any]:
    return (
        {**selection.limits, "numa_topology": _numa_limits(selection)}
        if selection.numa_limits
        else selection.limits
    )


def _numa_limits(selection: Selection) -> dict[str, Any] | None:
    if not (limits := selection.numa_limits):
        return None
    data = {name: value for name, value in msgspec.to_builtins(limits).items() if value is not None}
    if limits.network_metadata:
        data["network_metadata"] = wrap_changed("NetworkMetadata", "1.0", data["network_metadata"])
    return wrap_changed("NUMATopologyLimits", "1.1", data)


def _selection_object(selection: Selection) -> dict[str, Any]:
    allocation = None
    if selection.resources is not None:
        amounts = selection.allocations or {selection.node_uuid: selection.resources}
        allocation = {
            "allocations": {
                uuid: {"resources": dict(sorted(each.items()))} for uuid, each in amounts.items()
            },
            "mappings": selection.mappings or {"": [selection.node_uuid]},
        }
    limits = {
        "numa_topology": _numa_limits(selection),
        **{name: selection.limits.get(name) for name in LIMIT_NAMES},
    }
    data: SelectionData = {
        **chosen_host(selection),
        "limits": wrap_changed("SchedulerLimits", "1.0", limits),
        "allocation_request": json.dumps(allocation),
        "allocation_request_version": PLACEMENT_VERSION if allocation else None,
    }
    return wrap_changed("Selection", "1.1", data)


def parse_reply(reply: Any) -> list[list[Selection]]:
    return [[_selection(each[DATA]) for each in choices] for choices in reply]


def _selection(data: dict[str, Any]) -> Selection:
    allocation = msgspec.json.decode(data.get("allocation_request") or "null")
    limits = (data.get("limits") or {}).get(DATA, {})
    resources: dict[str, int] = {}
    for provider in allocation["allocations"].values() if allocation else ():
        for name, amount in provider["resources"].items():
            resources[name] = resources.get(name, 0) + amount
    is_plain = not allocation or allocation.get("mappings") in (None, {"": [data["compute_node_uuid"]]})
    numa_limits = limits.get("numa_topology")
    return Selection(
        allocations={}
        if is_plain
        else {uuid: each["resources"] for uuid, each in allocation["allocations"].items()},
        mappings={} if is_plain else allocation["mappings"],
        numa_limits=numa_limits and msgspec.convert(unwrap(numa_limits, ("limits",)), NumaLimits),
        host=data["service_host"],
        node=data["nodename"],
        node_uuid=data["compute_node_uuid"],
        cell=data["cell_uuid"],
        availability_zone=data.get("availability_zone"),
        evict=data.get("evict", []),
        resources=resources if allocation else None,
        limits={name: limits[name] for name in LIMIT_NAMES if limits.get(name) is not None},
    )
