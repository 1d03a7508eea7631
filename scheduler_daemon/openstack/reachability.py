"""Every copy of the sync tries its sources, so that the copy which reaches the most can lead."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from scheduler_daemon.model.errors import InvalidInput, SchedulerError
from scheduler_daemon.openstack.api_tables import ApiTables
from scheduler_daemon.openstack.databases import Database, Databases
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.openstack.poller import Poller

_ESSENTIAL = 10_000  # more than any number of cells
_LONGEST_PROBE_SECONDS = 10.0


class _Probe(Poller):
    def __init__(
        self, subject: str, ask: Callable[[], object], seconds: float, database: Database | None
    ) -> None:
        super().__init__(subject, pause=seconds)
        self._ask, self._database, self.answered_at = ask, database, -math.inf
        self.start()

    def step(self) -> bool:
        with suppress(SchedulerError):  # the leader's own reading tells of it
            self._ask()
            self.answered_at = time.monotonic()
        return False

    def close(self) -> None:
        if self._database:
            self._database.close()


class Reachability:
    """A source counts as reached for `seconds` after it has last answered."""

    def __init__(self, databases: Databases, placement: PlacementClient, seconds: float) -> None:
        self._databases, self._seconds = databases, seconds
        self._api, self._urls = ApiTables(databases.api()), dict[str, str]()
        self._cells: dict[tuple[str, str], _Probe | None] = {}
        self._essentials = [
            self._probe("Nova", self._list_cells, self._api.database),
            self._probe("Placement", lambda: placement.ping(_LONGEST_PROBE_SECONDS), None),
        ]

    def score(self) -> int:
        """Return a number that is higher for a copy that reaches more."""
        wanted = self._urls.items()
        for cell in self._cells.keys() - wanted:
            if probe := self._cells.pop(cell):
                probe.stop()
        for cell in wanted - self._cells.keys():
            self._cells[cell] = self._cell_probe(*cell)
        cells = list(filter(None, self._cells.values()))
        return _ESSENTIAL * self._count_reached(self._essentials) + self._count_reached(cells)

    def stop(self) -> None:
        for probe in filter(None, (*self._essentials, *self._cells.values())):
            probe.stop()

    def _count_reached(self, probes: list[_Probe]) -> int:
        return sum(time.monotonic() - each.answered_at < self._seconds for each in probes)

    def _list_cells(self) -> None:
        self._urls = self._api.cell_urls()

    def _cell_probe(self, uuid: str, url: str) -> _Probe | None:
        try:
            database = self._databases.cell(uuid, url)
        except InvalidInput:
            return None
        return self._probe(f"the cell {uuid}", lambda: database.rows(sa.select(1)), database)

    def _probe(self, subject: str, ask: Callable[[], object], database: Database | None) -> _Probe:
        return _Probe(subject, ask, self._seconds / 3, database)
