import fnmatch
from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np

from scheduler_daemon.cli.output import progress, warn
from scheduler_daemon.cli.tables import Coloured
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.configured_policy import ratio_keys
from scheduler_daemon.fleet.column_cache import Column
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.usage import UsageReader
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.ledger import INSTANCE_POOL
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import LOST
from scheduler_daemon.store.loss import has_lost_data
from scheduler_daemon.store.queries import read_nodes, read_view
from scheduler_daemon.store.sync import has_leader

STATES = {"up": "green", "down": "red", "disabled": "yellow"}


class LiveFleet:
    def __init__(self, config: Config, names: Collection[str] = ()) -> None:
        self.store = Store(config.settings)
        self._default_zone = config.settings.general.default_availability_zone
        self._is_whole, keys = not names, ratio_keys(config.settings)
        with progress("Reading the fleet"):
            self.table = read_nodes(self.store, names) if names else read_view(self.store).table
        self.fleet = Fleet(self.table, keys)
        if has_lost_data(self.store):
            warn(LOST)

    def rows_named(self, names: Iterable[str]) -> list[int]:
        table, rows = self.table, []
        for name in names:
            if not (found := table.rows_named(name)):
                raise InvalidInput(f"The fleet has no host or node {name!r}{self.suggestion(name)}")
            rows += sorted(found, key=lambda row: table.records[row].node)
        return list(dict.fromkeys(rows))

    def host_named(self, name: str) -> str | None:
        """Return the host that has this name, or whose only node has this name or UUID."""
        table = self.table
        if table.rows_of_host(name):
            return name
        if (row := table.row_of.get(table.node_of_uuid.get(name.lower(), name))) is None:
            return None
        if len(table.rows_of_host(host := table.records[row].host)) > 1:
            raise InvalidInput(f"{name!r} is only one node of {host!r}, and an aggregate holds whole hosts")
        return host

    def suggestion(self, name: str) -> str:
        records = (self.table if self._is_whole else read_view(self.store).table).records
        return suggestion(name, {text for record in records for text in (record.node, record.host)})

    def matches(self, row: int, patterns: list[str]) -> bool:
        names = (self.table.records[row].host, self.table.records[row].node)
        return any(name == each or fnmatch.fnmatchcase(name, each) for each in patterns for name in names)

    def state(self, row: int) -> str:
        return "disabled" if self.fleet.disabled[row] else "up" if self.fleet.up[row] else "down"

    def shown_state(self, row: int) -> Coloured:
        state = self.state(row)
        also = ", down" if state == "disabled" and not self.fleet.up[row] else ""
        return Coloured(state + also, STATES[state])

    def zones(self, row: int) -> list[str]:
        return sorted(self.table.memberships[row].zones(self._default_zone))

    @cached_property
    def instance_counts(self) -> Column:
        """Unlike what rules see, these leave out reserved places and count victims."""
        return np.asarray(self.table.reported(INSTANCE_POOL) + self.table.column("claims"))

    @cached_property
    def usage(self) -> UsageReader:
        return UsageReader(self.fleet)


def refuse_in_nova_cloud(store: Store, command: str) -> None:
    """Raise where the sync would undo the change, or Nova would never learn of it."""
    if store.settings.in_nova_cloud or has_leader(store):
        raise InvalidInput(f"In a Nova cloud this change would not last; make it with `openstack {command}`")
