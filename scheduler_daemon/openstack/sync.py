"""The sync mirrors a Nova cloud into the store."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.openstack.api_tables import ApiTables, Catalog
from scheduler_daemon.openstack.cell_sync import CellInputs, CellSync
from scheduler_daemon.openstack.cell_tables import CellTables
from scheduler_daemon.openstack.databases import Databases
from scheduler_daemon.openstack.node_reader import NodeReader
from scheduler_daemon.openstack.pacer import POLLING_SHARE
from scheduler_daemon.openstack.poller import TICK_SECONDS, FailureLog
from scheduler_daemon.openstack.provider_source import ProviderSource
from scheduler_daemon.openstack.providers import Listing
from scheduler_daemon.openstack.request_reader import RequestReader
from scheduler_daemon.openstack.rivals import Rivals
from scheduler_daemon.openstack.watches import Watch
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.sync import Lease, NotLeading, stored_nodes

LOG = logging.getLogger(__name__)

_CATALOG_SECONDS = 5.0
_PASS_TICK_SECONDS = 0.02  # while a worker waits
_SMALL_CLOUD = 32  # providers


class Sync:
    """A shadow's sync leads only while there is no other, since its config is on trial."""

    def __init__(self, config: Config, *, is_shadows: bool = False) -> None:
        self._is_shadows = is_shadows
        self._store, self._databases = Store(config.settings), Databases(config)
        self._api, self._providers = ApiTables(self._databases.api()), ProviderSource(config, self._databases)
        self._term: _Term | None = None
        self._stopped = self._is_standing_by = False

    def stop(self) -> None:
        """Stop the sync. This is safe in a signal handler."""
        self._stopped = True

    def run(self, ping: Callable[[], None]) -> None:
        failures, lease = FailureLog("the store"), Lease(self._store)
        rivals = Rivals(self._store, self._databases, self._providers, self._is_shadows)
        try:
            while not self._stopped:
                ping()
                try:
                    self._store.follow_primary()
                    if rivals.outrank_this_copy(is_leading=bool(self._term)):
                        self._give_way(lease)
                    self._lead(lease)
                    failures.clear()
                except NotLeading:
                    self._stand_by()
                    lease = Lease(self._store)
                except SchedulerUnavailable as error:
                    failures.note(error)
                time.sleep(_PASS_TICK_SECONDS if self._term and self._term.is_awaited else TICK_SECONDS)
        finally:
            if self._term:
                self._term.end()
            self._providers.close()
            with suppress(SchedulerUnavailable):
                rivals.leave()
                lease.resign()

    def _give_way(self, lease: Lease) -> None:
        if self._term:
            LOG.warning("Giving up the lease: another sync is better placed to lead")
            self._term.end()
            self._term = None
            lease.resign()
        raise NotLeading

    def _lead(self, lease: Lease) -> None:
        if not self._term:
            lease.acquire()
            self._term = _Term(lease, self._databases, self._api, self._providers)
            self._is_standing_by = False
            LOG.info("Leading: reading the whole cloud")
        self._term.tick()

    def _stand_by(self) -> None:
        if self._term:
            LOG.warning("The lease has ended, or Redis has lost data")
            self._term.end()
            self._term = None
        elif not self._is_standing_by:
            LOG.info("Standing by: another sync has the lease")
            self._is_standing_by = True


class _Term:
    def __init__(self, lease: Lease, databases: Databases, api: ApiTables, providers: ProviderSource) -> None:
        self._lease, self._databases, self._api, self._providers = lease, databases, api, providers
        self._settings = lease.store.settings
        self._stored = stored_nodes(lease.store)
        self._host_of = {each.uuid: each.host for each in self._stored.values()}
        options = self._settings.nova_sync
        self._catalog = Watch[Catalog](
            "Nova", lambda _: api.catalog(), _CATALOG_SECONDS, POLLING_SHARE / 2, api.fingerprint
        )
        self._listing = Watch[Listing](
            "Placement", providers.listing, options.placement_interval, options.placement_share
        )
        self._cells: dict[str, CellSync] = {}
        self._unusable: dict[str, str] = {}  # by cell, a URL that could not be opened
        self._written: object = None
        self._known_cells: set[str] | None = None
        self._version = ""
        self._begun = self._handed = self._done = 0  # passes: the latest, the one that cells have, the last
        self._requests = RequestReader(lease, api)
        self._catalog.start()
        self._listing.start()

    @property
    def is_awaited(self) -> bool:
        return 0 < self._done < self._begun

    def end(self) -> None:
        self._catalog.stop()
        self._listing.stop()
        self._requests.stop()
        for cell in self._cells.values():
            cell.stop()

    def tick(self) -> None:
        status = self._lease.renew()
        if status.requests:
            for cell in self._cells.values():
                cell.request_refresh(status.requests)
        if self._begun == self._done and (not self._done or status.wanted > self._done):
            self._begun = max(status.now, status.wanted)
            self._listing.ask(self._begun)
            self._catalog.ask(self._begun)
        elif "aggregates" in status.requests or status.aggregates_version != self._version:
            self._catalog.ask(max(status.now, self._begun))
        self._version = status.aggregates_version
        (catalog, catalog_time), (listing, listing_time) = self._catalog.latest, self._listing.latest
        if catalog is None or listing is None:
            return
        is_finished = self._is_finished()  # asked first, so that the aggregates cover the nodes that it found
        self._write_aggregates(catalog, catalog_time, listing)
        if is_finished:
            self._finish_pass()
        if min(catalog_time, listing_time) >= self._begun:
            self._handed = self._begun
        self._hand_out(catalog, listing)

    def _write_aggregates(self, catalog: Catalog, catalog_time: int, listing: Listing) -> None:
        members = [cell.members for cell in self._cells.values()] if listing.sharing else []
        if (sources := (catalog, catalog_time, listing.sharing, members)) == self._written:
            return
        self._host_of |= {member.uuid: member.host for each in members for member in each.values()}
        sharing = [
            Aggregate(
                name=f"sharing:{provider.name}",
                hosts=sorted({self._host_of[root] for root in roots & self._host_of.keys()}),
                providers=[provider],
            )
            for provider, roots in listing.sharing
        ]
        self._lease.write_aggregates([*catalog.aggregates, *sharing])
        self._written = sources

    def _hand_out(self, catalog: Catalog, listing: Listing) -> None:
        for uuid, running in list(self._cells.items()):
            if uuid not in catalog.cells or catalog.cells[uuid].url != running.inputs.cell.url:
                self._cells.pop(uuid).stop()
                self._stored = stored_nodes(self._lease.store)
        if self._known_cells != catalog.cells.keys():
            for uuid in {each.cell for each in self._stored.values()} - catalog.cells.keys():
                self._lease.remove_nodes(uuid, self._stored_in(uuid))
            self._known_cells = set(catalog.cells)
        is_small = len(listing.trees) <= _SMALL_CLOUD
        for uuid, cell in catalog.cells.items():
            inputs = CellInputs(cell, listing, self._handed, is_small)
            if uuid not in self._cells:
                self._open(inputs)
            elif inputs != self._cells[uuid].inputs:
                self._cells[uuid].inputs = inputs
                self._cells[uuid].wake()

    def _open(self, inputs: CellInputs) -> None:
        cell = inputs.cell
        if self._unusable.get(cell.uuid) == cell.url:
            return
        try:
            database = self._databases.cell(cell.uuid, cell.url)
        except InvalidInput as error:
            LOG.error("%s", error)
            self._unusable[cell.uuid] = cell.url
            return
        tables = CellTables(database, self._settings.general.service_down_time)
        reader = NodeReader(self._api, tables, self._providers)
        stored = {name: self._stored[name] for name in self._stored_in(cell.uuid)}
        self._cells[cell.uuid] = CellSync(
            self._lease, tables, reader, inputs, stored, self._requests.read_soon
        )
        self._cells[cell.uuid].start()

    def _stored_in(self, cell: str) -> list[str]:
        return [name for name, each in self._stored.items() if each.cell == cell]

    def _is_finished(self) -> bool:
        if not self._done < self._begun == self._handed:
            return False
        behind = [cell for cell in self._cells.values() if cell.done < self._begun]
        # A store into which no cell has reported is not one to resume for.
        has_any = bool(self._done) or len(behind) < len(self._cells) or not (self._cells or self._unusable)
        return has_any and all(cell.is_slow for cell in behind)

    def _finish_pass(self) -> None:
        self._lease.finish_pass(self._begun, resume=not self._done)
        if not self._done:
            self._requests.start()  # only now, so that it does not slow the first pass
            read = [cell for cell in self._cells.values() if cell.done]
            nodes, cells = sum(len(cell.members) for cell in read), len(self._cells | self._unusable)
            LOG.info("Ready: mirroring %d nodes in %d of %d cells", nodes, len(read), cells)
        self._done = self._begun
