import ipaddress
import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scheduler_daemon.fleet.categorical import Categorical
from scheduler_daemon.fleet.column_cache import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import COLUMNS, Fleet, table_of

_TEXTS = {"host": "host", "nodename": "node", "hypervisor_hostname": "node", "uuid": "uuid"}
_CAPABILITIES = ("hypervisor_type", "hypervisor_version", "cpu_info", "supported_instances")
# Nova's hosts have none of these columns, so there such a name means a key of `stats`.
_NUMBERS = [name for name in COLUMNS if name not in ("up", "disabled", "free_pci_devices", *_CAPABILITIES)]
_SERVICE = {"binary": "nova-compute", "topic": "compute"}

ATTRIBUTES = frozenset(
    [*_NUMBERS, *_TEXTS, *_CAPABILITIES, "cell_uuid", "host_ip", "stats", "metrics", "service"]
)


@dataclass(frozen=True)
class Repeated:
    """This attribute is part of a repeating value. None means that the host has no such thing."""

    column: Categorical[Any]
    read: Callable[[Any], Any]

    def listed(self) -> tuple[Rows, Sequence[Any]]:
        return self.column.codes, [self.read(value) for value in self.column.values]


def attribute(fleet: Fleet, path: Sequence[str]) -> Column | Repeated:
    """Return the attribute `path[0]`, or the part that the rest of `path` names. NaN stands for None."""
    table, (name, *keys) = table_of(fleet), path
    if name in _NUMBERS and not keys:
        return getattr(fleet, name)  # type: ignore[no-any-return]
    if name == "metrics" and keys:
        return fleet.metric(".".join(keys))
    if name == "service" and keys in (["disabled"], ["forced_down"]):
        return fleet.disabled if keys == ["disabled"] else table.column("forced_down")
    if name == "service" and keys == ["host"]:
        name, keys = "host", []
    if name == "service" and keys in ([], ["binary"], ["topic"]):
        return Repeated(table.cells, lambda _: descend(_SERVICE, keys))
    if name == "cpu_info" and not keys:
        return Repeated(table.capabilities, lambda each: json.dumps(each.cpu_info))  # text, in Nova
    if name == "host_ip" and not keys:
        return Repeated(table.addresses, _address)
    if name in _CAPABILITIES:
        return Repeated(table.capabilities, lambda each: descend(getattr(each, name), keys))
    if name in _TEXTS:
        return Repeated(table.texts(_TEXTS[name]), lambda text: descend(text, keys))
    columns: dict[str, Categorical[Any]] = {"cell_uuid": table.cells, "stats": table.stats}
    if name in columns:
        return Repeated(columns[name], lambda value: descend(value, keys))
    return Repeated(table.cells, lambda _: None)


def _address(text: str | None) -> object:
    """As in Nova, an extra spec sees its text, but it equals no text in a tenant's query."""
    try:
        return ipaddress.ip_address(text or "")
    except ValueError:
        return None


def descend(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        if isinstance(value, str):
            value = _from_json(value)
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _from_json(text: str) -> Any:
    try:
        return json.loads(text) if "{" in text else None  # only a mapping has parts
    except (ValueError, RecursionError):
        return None


def where(values: Column | Repeated, key: Hashable, test: Callable[[Any], bool]) -> Mask:
    """Return `test` of each host's value, run once for each distinct one."""
    if isinstance(values, Repeated):
        return values.column.map(key, lambda each: test(values.read(each)))
    codes, distinct = listed(values)
    return np.fromiter(map(test, distinct), bool, len(distinct))[codes]


def listed(values: Column | Repeated) -> tuple[Rows, Sequence[Any]]:
    if isinstance(values, Repeated):
        return values.listed()
    if values.dtype == bool:
        return values.astype(np.intp), [False, True]
    numbers, codes = np.unique(values, return_inverse=True)
    return codes, [None if number != number else number for number in numbers.tolist()]


def value_at(values: Column | Repeated, row: int) -> Any:
    if isinstance(values, Repeated):
        return values.read(values.column[row])
    return None if np.isnan(values[row]) else values.item(row)
