"""Providers are read from Placement's database where that can be trusted, and otherwise from its API."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.text import printable
from scheduler_daemon.openstack.databases import Databases
from scheduler_daemon.openstack.pacer import Pacer
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.openstack.placement_tables import PlacementTables
from scheduler_daemon.openstack.providers import Allocations, Listed, Listing, Providers, Trees

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 10.0  # until a database that was set aside is tried again
_BURST_SECONDS = 2.0


class ProviderSource:
    def __init__(self, config: Config, databases: Databases) -> None:
        options = config.settings.nova_sync
        self.placement = PlacementClient(config)
        self.pacer = Pacer(
            options.placement_share, burst=_BURST_SECONDS
        )  # for reads of the API, in all cells
        self._api = Providers(self.placement, options.placement_threads)
        self._tables = PlacementTables(database) if (database := databases.placement()) else None
        self.is_bulk, self._next_check, self._complaint = False, 0.0, ""

    def close(self) -> None:
        self._api.close()
        if self._tables:
            self._tables.database.close()

    def listing(self, before: Listing | None = None) -> Listing:
        if self._tables and not self.is_bulk and time.monotonic() >= self._next_check:
            self._try_database(self._tables)
        return self._read(lambda tables: tables.listing(before), lambda: self._api.listing(before))

    def trees(self, wanted: Mapping[str, dict[str, Listed]], before: Trees) -> Trees:
        """Read these trees, by root. `before` spares the API the reading of what has not changed."""
        return self._read(lambda tables: tables.trees(wanted), lambda: self._api.trees(wanted, before))

    def allocations(self, provider: str, consumers: Collection[str]) -> Allocations:
        """Return at least what these consumers hold of a provider."""
        return self._read(
            lambda tables: tables.allocations(provider, consumers), lambda: self._api.allocations(provider)
        )

    def _read(self, in_bulk: Callable[[PlacementTables], T], from_api: Callable[[], T]) -> T:
        if not (self._tables and self.is_bulk):
            return from_api()
        try:
            return in_bulk(self._tables)
        except SchedulerUnavailable as error:
            self._set_aside(error)
            raise  # the caller has asked for more than the API should be asked at once

    def _try_database(self, tables: PlacementTables) -> None:
        """An old nova.conf may name the database that Placement had before it moved, so ask the API too."""
        try:
            before = tables.busiest_provider()
            if not before:
                raise InvalidInput("Placement's database lists no provider")
            generation = self._api.generation(before[0])
            after = tables.busiest_provider() or before
            if generation is None or not before[1] <= generation <= after[1]:
                raise InvalidInput(
                    "[placement_database] connection is not the database that Placement uses now"
                )
        except (InvalidInput, SchedulerUnavailable) as error:
            self._set_aside(error)
        else:
            self.is_bulk, self._complaint = True, ""
            LOG.info("Reading providers in bulk, from Placement's database")

    def _set_aside(self, error: Exception) -> None:
        self.is_bulk, self._next_check = False, time.monotonic() + _RETRY_SECONDS
        if str(error) != self._complaint:
            self._complaint = str(error)
            LOG.warning("Reading providers from Placement's API, which is slower: %s", printable(str(error)))
