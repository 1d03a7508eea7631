"""Nothing that a plugin does to its fleet and request reaches anyone else."""

import copy
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Column, Mask, read_only
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import own_membership
from scheduler_daemon.fleet.pool import Pool
from scheduler_daemon.rules.request import Request


def _copied(array: Column) -> Column:
    return read_only(np.array(array))


class _PoolCopy:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._pool, name)
        if callable(value):
            return lambda *arguments, **named: _copied(value(*arguments, **named))
        vars(self)[name] = column = _copied(value)
        return column


class _FleetCopy(Fleet):
    """Each column is copied when read, since a read-only view still leads to the array behind it."""

    _seal = staticmethod(_copied)

    def __init__(self, fleet: Fleet, owner: object) -> None:
        super().__init__(fleet._table, fleet._ratio_keys)
        self._owner, self._is_plain = owner, False
        self._replaced = {name: _copied(column) for name, column in fleet._replaced.items()}
        self._columns = dict(self._replaced)

    def pool(self, resource_class: str) -> Pool:
        if resource_class not in self._pools:
            self._pools[resource_class] = cast(Pool, _PoolCopy(super().pool(resource_class)))
        return self._pools[resource_class]

    def metric(self, name: str) -> Column:
        return _copied(super().metric(name))

    def has_trait(self, trait: str) -> Mask:
        return _copied(super().has_trait(trait))

    def in_cell(self, uuid: str) -> Mask:
        return _copied(super().in_cell(uuid))

    def by_aggregates(
        self, key: Hashable, function: Callable[[Membership], object], dtype: DTypeLike = bool
    ) -> Column:
        # The owner keeps two plugins' results apart. The version is there since a plugin may read `hosts`.
        own_key = (self._owner, key, dtype, self._table.aggregates_revision)
        return _copied(
            super().by_aggregates(own_key, lambda each: function(own_membership(self._table, each)), dtype)
        )


class _RequestCopy(Request):
    """What can be changed is copied when it is first read, and the rest is frozen."""

    def __init__(self, request: Request) -> None:
        vars(self).update(vars(request), _shared=request)
        for name in ("spec", "flavor", "image"):
            del vars(self)[name]

    def __getattr__(self, name: str) -> Any:
        if name not in ("spec", "flavor", "image"):
            raise AttributeError(name)
        return vars(self).setdefault(name, copy.deepcopy(getattr(self._shared, name)))

    def __dir__(self) -> list[str]:
        return dir(self._shared)

    @cached_property
    def members_on(self) -> dict[str, set[str]]:
        return {host: set(members) for host, members in self._shared.members_on.items()}

    def get_scheduler_hint(self, hint_name: str, default: Any = None) -> Any:
        return self._shared.get_scheduler_hint(hint_name, default)


def own_fleet(fleet: Fleet, owner: object) -> Fleet:
    if owner not in fleet._copies:
        fleet._copies[owner] = _FleetCopy(fleet, owner)
    return fleet._copies[owner]


def own_request(request: Request) -> Request:
    return _RequestCopy(request)


def with_columns_of(view: object, fleet: Fleet) -> Fleet:
    """Return `fleet` with the columns that a host manager has replaced in `view`."""
    if not isinstance(view, Fleet) or view._table is not fleet._table:
        raise TypeError("view must return the fleet, or the result of its replace")
    return fleet.replace(**view._replaced)
