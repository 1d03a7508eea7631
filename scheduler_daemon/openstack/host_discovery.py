"""A new compute host takes no instances until it is mapped to its cell."""

import logging
from contextlib import closing

import sqlalchemy as sa

from scheduler_daemon.model.errors import SchedulerError
from scheduler_daemon.model.text import printable
from scheduler_daemon.openstack.api_tables import ApiTables
from scheduler_daemon.openstack.cell_tables import utc_now
from scheduler_daemon.openstack.databases import Database, Databases, table
from scheduler_daemon.openstack.poller import Poller

LOG = logging.getLogger(__name__)

_cells = table("cell_mappings", "id uuid")
_mappings = table("host_mappings", "cell_id host created_at")
_nodes = table("compute_nodes", "id host mapped deleted")

_UNMAPPED = sa.select(*_nodes.c["id", "host"]).where(
    _nodes.c.deleted == 0, _nodes.c.mapped < 1, _nodes.c.host.is_not(None)
)


class HostDiscovery(Poller):
    """Several copies may run at once, since a host's name is unique among the mappings."""

    def __init__(self, databases: Databases, interval: float) -> None:
        super().__init__("new compute hosts", pause=interval)
        self._databases, self._api = databases, databases.api(writable=True)

    def step(self) -> bool:
        failures = []
        for uuid, url in ApiTables(self._api).cell_urls().items():
            try:
                with closing(self._databases.cell(uuid, url, writable=True)) as cell:
                    self._map_hosts(uuid, cell)
            except SchedulerError as error:
                failures.append(error)  # the other cells need not wait for this one
        if failures:
            raise failures[0]
        return False

    def _map_hosts(self, uuid: str, cell: Database) -> None:
        cell_id = sa.select(_cells.c.id).where(_cells.c.uuid == uuid).scalar_subquery()
        mapped = {host for (host,) in self._api.rows(sa.select(_mappings.c.host))}
        for number, host in cell.rows(_UNMAPPED):
            if host in mapped:
                continue
            if self._api.write(sa.insert(_mappings).values(cell_id=cell_id, host=host, created_at=utc_now())):
                cell.write(sa.update(_nodes).where(_nodes.c.id == number).values(mapped=1))
                LOG.info("Mapped the new host %s to the cell %s", printable(host), uuid)
            mapped.add(host)

    def close(self) -> None:
        self._api.close()
