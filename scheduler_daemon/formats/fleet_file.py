"""Fleet files, to and from a snapshot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import os_resource_classes
import os_traits
from msgspec import Meta, Struct

from scheduler_daemon.formats.documents import read_document
from scheduler_daemon.formats.typed import FieldError, Place, suggestion
from scheduler_daemon.model.fields import MAX_INSTANCES, Label
from scheduler_daemon.model.layout import Layout, has_place
from scheduler_daemon.model.node import Aggregate, Instance, Node
from scheduler_daemon.model.request import HardPolicy
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry
from scheduler_daemon.model.topology import Provider

FORMAT = 1
MAX_NODES = 1_000_000
_MOST_WARNINGS = 10

_Count = Annotated[int, Meta(ge=1, le=MAX_NODES, description=f"a whole number from 1 to {MAX_NODES}")]
_Time = Annotated[int, Meta(ge=0, le=2**40, description="whole seconds since 1970")]
_Format = Annotated[int, Meta(ge=1, le=FORMAT, description=f"{FORMAT}, the newest that this release reads")]


class _ListedInstance(Instance, frozen=True, gc=False):
    pending: bool = False

    def plain(self) -> Instance:
        return Instance(*msgspec.structs.astuple(self)[:-1])


class _Host(Node, frozen=True, kw_only=True):
    instances: Annotated[list[_ListedInstance], Meta(max_length=MAX_INSTANCES)] = []  # type: ignore[assignment]  # noqa: RUF012
    count: _Count | None = None
    disabled: bool = False
    disabled_reason: Label = ""
    forced_down: bool = False
    last_failed_build: _Time = 0
    agent: bool = False
    down: bool = False

    def __post_init__(self) -> None:
        """Names may still hold {n} here, so nothing is derived from them yet."""


class _FleetFile(Struct):
    format: _Format = FORMAT
    aggregates: list[Aggregate] = []
    groups: list[HardPolicy] = []
    hosts: list[_Host] = []


def read_fleet_file(path: str | Path) -> FleetSnapshot:
    """Read and check a whole fleet file, JSON or YAML."""
    document = read_document(path)
    file = document.parse(_FleetFile)
    with document.naming_the_place():
        if sum(host.count or 1 for host in file.hosts) > MAX_NODES:
            raise FieldError(("hosts",), f"more than {MAX_NODES} nodes")
        seen: dict[tuple[str, str], Place] = {}
        for index, aggregate in enumerate(file.aggregates):
            _note(seen, ("aggregates", index), "aggregate", aggregate.name)
            _note(seen, ("aggregates", index), "aggregate uuid", aggregate.uuid)
        for index, group in enumerate(file.groups):
            _note(seen, ("groups", index), "group", group.uuid)
        shared: dict[str, Provider] = {}
        for index, aggregate in enumerate(file.aggregates):
            for provider in aggregate.providers:
                if provider.parent or shared.setdefault(provider.name, provider) != provider:
                    problem = f"{provider.name!r} must have no parent, and be the same wherever it is listed"
                    raise FieldError(("aggregates", index, "providers"), problem)
        nodes = []
        for index, host in enumerate(file.hosts):
            for entry in _expand(host, ("hosts", index)):
                _note(seen, ("hosts", index), "node", entry.report.node)
                _note(seen, ("hosts", index), "node uuid", entry.report.uuid)
                for instance in entry.pending:
                    _note(seen, ("hosts", index), "pending instance", instance.uuid)
                nodes.append(entry)
    return FleetSnapshot(nodes, file.aggregates, file.groups)


def _note(seen: dict[tuple[str, str], Place], place: Place, what: str, value: str) -> None:
    if earlier := seen.get((what, value)):
        raise FieldError(place, f"{what} {value!r} is already used by {earlier[0]}[{earlier[1]}]")
    seen[what, value] = place


def _expand(host: _Host, place: Place) -> Iterator[NodeEntry]:
    values = {name: getattr(host, name) for name in Node.__struct_fields__}
    values["instances"] = [instance.plain() for instance in host.instances if not instance.pending]
    pending = [instance.plain() for instance in host.instances if instance.pending]
    if host.count and host.count > 1:
        if "{n}" not in (host.node or host.host):
            raise FieldError((*place, "count"), f"needs {{n}} in {'node' if host.node else 'host'}")
        if host.uuid or host.instances or any(each.uuid for each in host.providers):
            raise FieldError(
                (*place, "count"), "nodes cannot share a uuid or instances; list them one by one"
            )
    for number in range(1, (host.count or 1) + 1):
        if host.count:
            values["host"] = host.host.replace("{n}", str(number))
            values["node"] = host.node.replace("{n}", str(number))
        try:
            node = Node(**values)
            for instance in filter(has_place, (*node.instances, *pending)):
                Layout.of(node).parts_of(instance)
        except ValueError as error:
            raise FieldError(
                (*place, "instances") if "instance" in str(error) else place, str(error)
            ) from None
        yield NodeEntry(
            node,
            pending,
            host.disabled,
            host.forced_down,
            host.agent,
            host.down,
            host.disabled_reason,
            host.last_failed_build,
        )


def odd_names(snapshot: FleetSnapshot) -> Iterator[str]:
    """Warnings, not errors, since a name may be standard in a newer OpenStack."""
    nodes = [entry.report for entry in snapshot.nodes]
    held = {name for node in nodes for instance in node.instances for name in instance.resources}
    for kind, names, standard in (
        ("resource class", held.union(*(node.inventory for node in nodes)), os_resource_classes.STANDARDS),
        ("trait", {trait for node in nodes for trait in node.traits}, os_traits.get_traits()),
    ):
        odd = sorted(name for name in names - {*standard} if not name.startswith("CUSTOM_"))
        for name in odd[:_MOST_WARNINGS]:
            yield f"The {kind} {name} is neither standard nor CUSTOM_{suggestion(name, standard)}"
    shared = {provider.name for aggregate in snapshot.aggregates for provider in aggregate.providers}
    for node in nodes:
        known = shared.union(provider.name for provider in node.providers) if node.providers else shared
        for name in sorted({name for each in node.instances for name in each.allocations or ()} - known):
            yield f"{node.node} has allocations on {name!r}, which this file lacks{suggestion(name, known)}"


def fleet_file_data(snapshot: FleetSnapshot) -> dict[str, Any]:
    """A snapshot as the plain data of a fleet file."""
    return {
        "format": FORMAT,
        "aggregates": list(map(aggregate_data, snapshot.aggregates)),
        **({"groups": msgspec.to_builtins(snapshot.groups)} if snapshot.groups else {}),
        "hosts": [host_data(entry) for entry in snapshot.nodes],
    }


def aggregate_data(aggregate: Aggregate) -> dict[str, Any]:
    data = {
        "name": aggregate.name,
        "uuid": aggregate.uuid,
        "metadata": aggregate.metadata,
        "hosts": [*aggregate.hosts],
    }
    return data | ({"providers": msgspec.to_builtins(aggregate.providers)} if aggregate.providers else {})


def host_data(entry: NodeEntry) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(entry.report, str_keys=True)
    pending = [{**msgspec.to_builtins(instance), "pending": True} for instance in entry.pending]
    instances = [*data.pop("instances", []), *pending]
    marks = {
        name: value
        for name in ("disabled_reason", "last_failed_build", "agent", "down")
        if (value := getattr(entry, name))
    }
    flags = {"disabled": entry.disabled, "forced_down": entry.forced_down, **marks}
    return {**data, "cell": entry.report.cell, **flags, "instances": instances}
