import numpy as np

from scheduler_daemon.filters.shortages import free_on_children
from scheduler_daemon.fleet.column_cache import Column, Rows
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.usage import UsageReader
from scheduler_daemon.rules.request import Request


class FreeRoom:
    """This records what is free of the classes that a request asks for, and of vCPUs and memory."""

    def __init__(self, fleet: Fleet, request: Request) -> None:
        table = table_of(fleet)
        self._on_nodes: dict[str, Column] = {}
        for name in dict.fromkeys(("VCPU", "MEMORY_MB", *request.demand.total)):
            on_children = free_on_children(fleet, request, name) if name in table.provided_classes else 0
            self._on_nodes[name] = np.maximum(fleet.pool(name).free, 0) + on_children
        self._shared, self._memberships = UsageReader(fleet).shared, table.memberships

    def on(self, rows: Rows) -> dict[str, int]:
        """Return what these nodes have free, with each provider that they share counted once."""
        free = {name: int(column[rows].sum()) for name, column in self._on_nodes.items()}
        codes = np.unique(self._memberships.codes[rows]).tolist() if self._shared else ()
        for provider in {name for code in codes for name in self._memberships.values[code].providers}:
            for name in free.keys() & self._shared[provider].keys():
                usage = self._shared[provider][name]
                free[name] += max(usage.capacity - usage.used, 0)
        return free
