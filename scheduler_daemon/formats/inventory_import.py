"""Turn CSV exports of hosts and instances into the data of a fleet file."""

import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from scheduler_daemon.formats.csv_table import column_name
from scheduler_daemon.formats.inventory_sheet import Row, Sheet
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.fields import MAX_INSTANCES, MAX_NAME, derived_uuid
from scheduler_daemon.model.text import first_few

HOST_COLUMNS = ("host", "zone", "rack")
INSTANCE_COLUMNS = ("host", "uuid", "name")
_SIZE_COLUMNS = ("vcpus", "memory_mb", "disk_gb")
_LIKELY_HOST_MB, _LIKELY_INSTANCE_MB = 4096, 512  # if no row has as much, the numbers are probably gigabytes
_RATIO_FLAGS = {"VCPU": "--cpu-ratio", "MEMORY_MB": "--ram-ratio", "DISK_GB": "--disk-ratio"}

Warn = Callable[[str], object]


def imported_fleet(
    hosts_path: str,
    instances_path: str | None,
    columns: Sequence[tuple[str, str]],
    ratios: Mapping[str, float],
    warn: Warn,
) -> dict[str, Any]:
    """`columns` pairs our names with the files'. Ours may start with `hosts.` or `instances.`."""
    sheets = {"hosts": Sheet(hosts_path, HOST_COLUMNS, _renamed(columns, "hosts"), math.floor, warn)}
    if instances_path:
        sheets["instances"] = Sheet(
            instances_path, INSTANCE_COLUMNS, _renamed(columns, "instances"), math.ceil, warn
        )
    for ours, theirs in columns:
        searched = (sheet for kind, sheet in sheets.items() if _renamed([(ours, theirs)], kind))
        if not any(column_name(theirs) in each.headings for each in searched):
            raise InvalidInput(f"--column {ours}={theirs}: no file that has our column has {theirs!r}")
    rows = sheets["hosts"].rows()
    hosts = _hosts(hosts_path, rows, ratios, warn)
    if instances_path:
        _add_instances(instances_path, sheets["instances"].rows(), hosts, warn)
        _warn_of_full_hosts(hosts, rows, ratios, warn)
    aggregates = _aggregates(hosts_path, rows, warn)
    return {**({"aggregates": aggregates} if aggregates else {}), "hosts": [*hosts.values()]}


def _renamed(columns: Sequence[tuple[str, str]], kind: str) -> list[tuple[str, str]]:
    found, own = [], HOST_COLUMNS if kind == "hosts" else INSTANCE_COLUMNS
    known = {*HOST_COLUMNS, *INSTANCE_COLUMNS, *_SIZE_COLUMNS}
    for ours, theirs in columns:
        file, _, name = ours.rpartition(".")
        name = column_name(name)
        if file not in ("", "hosts", "instances") or not (name in known or name.isupper()):
            raise InvalidInput(
                f"--column: in OURS=THEIRS, OURS is one of {', '.join(sorted(known))}; got {ours!r}"
            )
        if file in ("", kind) and (name in own or name in _SIZE_COLUMNS or name.isupper()):
            found.append((name, theirs))
    return found


def _hosts(path: str, rows: list[Row], ratios: Mapping[str, float], warn: Warn) -> dict[str, dict[str, Any]]:
    hosts, lines = {}, dict[str, int]()
    for row in rows:
        name = row.texts["host"]
        if lines.setdefault(name.lower(), row.line) != row.line:
            raise InvalidInput(
                f"{path}, line {row.line}: the host {name!r} is also on line {lines[name.lower()]}"
            )
        inventory = {
            each: {"total": total, "allocation_ratio": ratios[each]} if ratios.get(each, 1) != 1 else total
            for each, total in row.amounts.items()
        }
        hosts[name] = {"host": name, "inventory": inventory}
    _warn_of_little_memory(path, rows, _LIKELY_HOST_MB, warn)
    return hosts


def _warn_of_little_memory(path: str, rows: list[Row], likely: int, warn: Warn) -> None:
    if max(row.amounts["MEMORY_MB"] for row in rows) < likely:
        warn(f"{path}: no row has {likely} MB. If the numbers are gigabytes, end their heading with (GB)")


def _aggregates(path: str, rows: list[Row], warn: Warn) -> list[dict[str, Any]]:
    aggregates = []
    for column, key in (("zone", "availability_zone"), ("rack", "rack")):
        members, spellings = defaultdict[str, list[str]](list), dict[str, str]()
        for row in rows:
            if not (value := row.texts.get(column)):
                continue
            if (first := spellings.setdefault(value.lower(), value)) != value:
                raise InvalidInput(
                    f"{path}, line {row.line}: the {column} {value!r} is spelt {first!r} above"
                )
            if "," in value or (column == "zone" and ":" in value):
                raise InvalidInput(f"{path}, line {row.line}: the {column} {value!r} has a comma or a colon")
            members[value].append(row.texts["host"])
        if members and (others := [row.texts["host"] for row in rows if column not in row.texts]):
            warn(f"{path}: there is no {column} for {first_few(others)}")
        aggregates += [
            {"name": f"{column}-{value}"[:MAX_NAME], "metadata": {key: value}, "hosts": hosts}
            for value, hosts in members.items()
        ]
    return aggregates


def _add_instances(path: str, rows: list[Row], hosts: dict[str, dict[str, Any]], warn: Warn) -> None:
    if unknown := [row for row in rows if row.texts["host"] not in hosts]:
        first, others = (
            unknown[0],
            sorted({row.texts["host"] for row in unknown} - {unknown[0].texts["host"]}),
        )
        more = f". Nor has it {first_few(others)}" if others else ""
        hint = suggestion(first.texts["host"], hosts)
        raise InvalidInput(
            f"{path}, line {first.line}: the file of hosts has no {first.texts['host']!r}{hint}{more}"
        )
    _warn_of_little_memory(path, rows, _LIKELY_INSTANCE_MB, warn)
    lines, alike, untracked = dict[str, int](), Counter[str](), defaultdict[str, set[str]](set)
    for row in rows:
        host, name = hosts[row.texts["host"]], row.texts.get("name", "")
        alike[key := f"{name} on {host['host']}"] += 1
        try:
            given = row.texts.get("uuid")
            identifier = str(uuid.UUID(given)) if given else derived_uuid("instance", f"{alike[key]} {key}")
        except ValueError:
            raise InvalidInput(f"{path}, line {row.line}: uuid: expected a UUID, got {given!r}") from None
        if lines.setdefault(identifier, row.line) != row.line:
            raise InvalidInput(
                f"{path}, line {row.line}: the uuid {identifier} is also on line {lines[identifier]}"
            )
        for each in row.amounts.keys() - host["inventory"].keys():
            untracked[each].add(host["host"])
        resources = {each: amount for each, amount in row.amounts.items() if each in host["inventory"]}
        host.setdefault("instances", []).append(
            {"uuid": identifier, **({"name": name} if name else {}), "resources": resources}
        )
        if len(host["instances"]) > MAX_INSTANCES:
            raise InvalidInput(
                f"{path}, line {row.line}: {host['host']!r} has over {MAX_INSTANCES} instances"
            )
    for each, names in sorted(untracked.items()):
        warn(f"{path}: leaving out the instances' {each} on hosts that have none: {first_few(sorted(names))}")


def _warn_of_full_hosts(
    hosts: dict[str, dict[str, Any]], rows: list[Row], ratios: Mapping[str, float], warn: Warn
) -> None:
    for name, flag in _RATIO_FLAGS.items():
        loads = {
            row.texts["host"]: sum(
                each["resources"].get(name, 0) for each in hosts[row.texts["host"]].get("instances", ())
            )
            / row.amounts[name]
            for row in rows
            if name in row.amounts
        }
        if full := [host for host, load in loads.items() if load > ratios.get(name, 1)]:
            warn(
                f"Instances hold up to {max(loads.values()):.2f} times the {name} of {first_few(full)}."
                f" If you overcommit, give {flag}"
            )
