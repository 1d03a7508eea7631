import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import os_resource_classes
import os_traits
from msgspec import Meta, Struct

from scheduler_daemon.formats.boot_requests import RequestParser, request_data
from scheduler_daemon.formats.documents import Document, read_document, yaml_text
from scheduler_daemon.formats.request_spec import parse_spec
from scheduler_daemon.formats.times import TIME_FORMAT, parse_time, time_text
from scheduler_daemon.formats.typed import FieldError, Place, suggestion, untyped
from scheduler_daemon.model import sharing
from scheduler_daemon.model.boot_record import BootRecord, Placed
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.fields import MAX_INSTANCES, MAX_NAME, InstanceCount, Label, Uuid, canonical_json
from scheduler_daemon.model.layout import Layout, has_place
from scheduler_daemon.model.node import Aggregate, Instance, Node
from scheduler_daemon.model.request import HardPolicy
from scheduler_daemon.model.sharing import Limits, PlainName, Reservation
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry, RetiredNode
from scheduler_daemon.model.text import MAX_FILE_BYTES
from scheduler_daemon.model.topology import Provider

FORMAT = 1
MAX_NODES = 1_000_000
_MOST_WARNINGS = 10
_FLAGS = ("disabled", "forced_down")

_Count = Annotated[int, Meta(ge=1, le=MAX_NODES, description=f"a whole number from 1 to {MAX_NODES}")]
_Time = Annotated[int, Meta(ge=0, le=2**40, description="whole seconds since 1970")]
_Format = Annotated[int, Meta(ge=1, le=FORMAT, description=f"{FORMAT}, the newest that this release reads")]


class FileInstance(Instance, frozen=True, gc=False):
    pending: bool = False
    adds: bool = False
    leaving: bool = False
    evict: list[Uuid] = []  # noqa: RUF012
    request: object = None
    placed: Placed | None = None

    def plain(self) -> Instance:
        return Instance(*msgspec.structs.astuple(self)[: len(Instance.__struct_fields__)])


class FileHost(Node, frozen=True, kw_only=True):
    instances: list[FileInstance] = []  # type: ignore[assignment]  # noqa: RUF012
    count: _Count | None = None
    disabled: bool | None = None
    disabled_reason: Label = ""
    forced_down: bool | None = None
    last_failed_build: _Time = 0
    agent: bool = False
    down: bool = False

    def __post_init__(self) -> None:
        """Names may still hold {n} here, so nothing is derived from them yet."""


class FileReservation(Struct):
    name: PlainName
    project_id: PlainName
    request: object
    count: InstanceCount = 1
    until: Annotated[str, Meta(description=TIME_FORMAT)] | None = None
    places: list[sharing.Place] = []


class FleetFile(Struct):
    dump: bool = False  # a dump starts with this key and ends with the last, which shows that it is whole
    format: _Format = FORMAT
    ledger_position: int | None = None
    aggregates: list[Aggregate] = []
    groups: list[HardPolicy] = []
    hosts: list[FileHost] = []
    retired: list[RetiredNode] = []
    quotas: dict[PlainName, Limits] = {}
    reservations: list[FileReservation] = []
    end_of_dump: bool = False


def read_fleet_file(path: str | Path) -> FleetSnapshot:
    """Read and check a whole fleet file, JSON or YAML."""
    return _fleet_in(read_document(path))


def checked_fleet(snapshot: FleetSnapshot) -> FleetSnapshot:
    """Check a fleet that a program has built, as its file would be checked."""
    try:
        data = msgspec.json.decode(msgspec.json.encode(fleet_file_data(snapshot)))
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"The fleet cannot be stored: {error}") from None
    if not snapshot.is_dump:
        del data["dump"], data["format"]
    return _fleet_in(Document(data, "json", "The fleet", ""))


def _fleet_in(document: Document) -> FleetSnapshot:
    data = document.data
    if isinstance(data, dict) and "dump" in data and untyped(data.get("end_of_dump")) is not True:
        raise InvalidInput(
            f"{document.path}: the dump is cut short; it does not end with `end_of_dump: true`"
        )
    file = document.parse(FleetFile)
    # Release 1's dumps have no mark, but they give the format and every aggregate's UUID.
    is_dump = "format" in data and all(
        "uuid" in each for each in (data["aggregates"] if file.aggregates else ())
    )
    with document.naming_the_place():
        if sum(host.count or 1 for host in file.hosts) > MAX_NODES:
            raise FieldError(("hosts",), f"more than {MAX_NODES} nodes")
        if (
            sum(
                len(canonical_json(msgspec.structs.replace(host, instances=[]))) * host.count
                for host in file.hosts
                if host.count
            )
            > MAX_FILE_BYTES // 2
        ):
            raise FieldError(("hosts",), "`count` expands to more than the limit of 512 MiB")
        seen: dict[tuple[str, str], Place] = {}
        shared: dict[str, Provider] = {}
        for index, aggregate in enumerate(file.aggregates):
            _note(seen, ("aggregates", index), "aggregate", aggregate.name)
            _note(seen, ("aggregates", index), "aggregate uuid", aggregate.uuid)
            for provider in aggregate.providers:
                if provider.parent or (
                    shared.setdefault(provider.name, provider) != provider and not is_dump
                ):
                    problem = f"{provider.name!r} must have no parent, and be the same wherever it is listed"
                    raise FieldError(("aggregates", index, "providers"), problem)
        for index, group in enumerate(file.groups):
            _note(seen, ("groups", index), "group", group.uuid)
        # Release 1 wrote every flag of every node, so there a false one is nobody's wish.
        states_all = (
            is_dump and not file.dump and all(None not in (h.disabled, h.forced_down) for h in file.hosts)
        )
        nodes, records, requests = [], dict[str, BootRecord](), RequestParser(document.syntax)
        for index, host in enumerate(file.hosts):
            records |= _boot_records(host, requests, ("hosts", index))
            for entry in _expand(host, ("hosts", index)):
                _note(seen, ("hosts", index), "node", entry.report.node)
                _note(seen, ("hosts", index), "node uuid", entry.report.uuid)
                for instance in entry.pending:
                    _note(seen, ("hosts", index), "pending instance", instance.uuid)
                nodes.append(
                    msgspec.structs.replace(entry, stated_false=frozenset()) if states_all else entry
                )
        for index, retired in enumerate(file.retired):
            _note(seen, ("retired", index), "node", retired.node)
        reservations = []
        for index, each in enumerate(file.reservations):
            _note(seen, ("reservations", index), "reservation", each.name)
            reservations.append(_reservation(each, document.syntax, ("reservations", index)))
    return FleetSnapshot(
        nodes,
        file.aggregates,
        file.groups,
        file.retired,
        is_dump,
        records,
        file.quotas,
        reservations,
        file.ledger_position,
    )


def _reservation(given: FileReservation, syntax: str, place: Place) -> Reservation:
    spec = parse_spec(given.request, (*place, "request"), syntax)
    try:
        until = None if given.until is None else parse_time(given.until)
        return Reservation.of(given.name, given.project_id, spec, given.count, until, given.places)
    except ValueError as error:
        raise FieldError(place, str(error)) from None


def reservation_data(reservation: Reservation) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(reservation) | {"request": request_data(reservation.request)}
    return data if reservation.until is None else data | {"until": time_text(reservation.until)}


def _boot_records(host: FileHost, requests: RequestParser, place: Place) -> dict[str, BootRecord]:
    """Return the records of a host's instances, and give each the group and owner that its request names."""
    records = {}
    for number, each in enumerate(host.instances):
        if each.request is not None:
            request_place = (*place, "instances", number, "request")
            request, group = requests.parse(each.request, each, request_place)
            if group and each.group not in (None, group):
                raise FieldError((*request_place, "group"), f"is not the instance's group, {each.group}")
            host.instances[number] = msgspec.structs.replace(
                each,
                group=each.group or group,
                project_id=each.project_id or request.project_id or "",
                preemptible=(request.preemptible or None) if each.preemptible is None else each.preemptible,
            )
            records[each.uuid] = BootRecord(request, each.placed)
        elif each.placed:
            records[each.uuid] = BootRecord(None, each.placed)
    return records


def _note(seen: dict[tuple[str, str], Place], place: Place, what: str, value: str) -> None:
    if earlier := seen.get((what, value)):
        raise FieldError(place, f"{what} {value!r} is already used by {earlier[0]}[{earlier[1]}]")
    seen[what, value] = place


def _expand(host: FileHost, place: Place) -> Iterator[NodeEntry]:
    values = {name: getattr(host, name) for name in Node.__struct_fields__}
    values["instances"] = [instance.plain() for instance in host.instances if not instance.pending]
    pending = [instance.plain() for instance in host.instances if instance.pending]
    if len(values["instances"]) > MAX_INSTANCES:
        raise FieldError(
            (*place, "instances"), f"has {len(values['instances'])} items; the limit is {MAX_INSTANCES}"
        )
    for key in ("host", "node") if host.count else ():
        if len(values[key].replace("{n}", str(host.count))) > MAX_NAME:
            raise FieldError((*place, key), f"with {{n}} filled in, it has more than {MAX_NAME} characters")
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
            bool(host.disabled),
            bool(host.forced_down),
            host.agent,
            host.down,
            host.disabled_reason,
            host.last_failed_build,
            frozenset(flag for flag in _FLAGS if getattr(host, flag) is False),
            frozenset(each.uuid for each in host.instances if each.pending and each.adds),
            frozenset(each.uuid for each in host.instances if each.leaving and not each.pending),
            {each.uuid: each.evict for each in host.instances if each.pending and each.evict},
        )


def odd_names(snapshot: FleetSnapshot) -> Iterator[str]:
    """Yield warnings, and not errors, since a name may be standard in a newer OpenStack."""
    nodes = [entry.report for entry in snapshot.nodes]
    held = {name for node in nodes for instance in node.instances for name in instance.resources}
    held.update(name for limits in snapshot.quotas.values() for name in limits if not name.startswith("PCI:"))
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


def dump_text(snapshot: FleetSnapshot, *, as_json: bool) -> str:
    data = fleet_file_data(snapshot)
    return json.dumps(data) + "\n" if as_json else yaml_text(data)


def fleet_file_data(snapshot: FleetSnapshot) -> dict[str, Any]:
    """Return a snapshot as the plain data of a dump."""
    return {
        "dump": True,
        "format": FORMAT,
        **({"ledger_position": snapshot.ledger_position} if snapshot.ledger_position else {}),
        "aggregates": list(map(aggregate_data, snapshot.aggregates)),
        **({"groups": msgspec.to_builtins(snapshot.groups)} if snapshot.groups else {}),
        "hosts": [_with_records(host_data(entry), snapshot.boot_records) for entry in snapshot.nodes],
        **({"retired": msgspec.to_builtins(snapshot.retired)} if snapshot.retired else {}),
        **({"quotas": snapshot.quotas} if snapshot.quotas else {}),
        **(
            {"reservations": list(map(reservation_data, snapshot.reservations))}
            if snapshot.reservations
            else {}
        ),
        "end_of_dump": True,
    }


def _with_records(host: dict[str, Any], records: Mapping[str, BootRecord]) -> dict[str, Any]:
    for instance in host["instances"]:
        if record := records.get(instance["uuid"]):
            instance |= {"request": request_data(record.request)} if record.request else {}
            instance |= {"placed": msgspec.to_builtins(record.placed)} if record.placed else {}
    return host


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
    reported = data.pop("instances", [])
    for mark, listed, marked in (("adds", pending, entry.adding), ("leaving", reported, entry.leaving)):
        for instance in listed if marked else ():
            if instance["uuid"] in marked:
                instance[mark] = True
    for instance in pending:
        if victims := entry.evicting.get(instance["uuid"]):
            instance["evict"] = victims
    instances = [*reported, *pending]
    marks = {
        name: value
        for name in ("disabled_reason", "last_failed_build", "agent", "down")
        if (value := getattr(entry, name))
    }
    # A flag that is off is left out, so that an old dump cannot enable a host that is being repaired.
    flags = {
        flag: getattr(entry, flag) for flag in _FLAGS if getattr(entry, flag) or flag in entry.stated_false
    }
    return {**data, "cell": entry.report.cell, **flags, **marks, "instances": instances}
