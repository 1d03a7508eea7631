"""`schedctl audit` compares the store with Placement, and Placement with Nova."""

import time
from collections.abc import Collection, Iterator
from contextlib import closing

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.node import Node
from scheduler_daemon.openstack.api_tables import ApiTables, Cell
from scheduler_daemon.openstack.cell_tables import CellTables
from scheduler_daemon.openstack.databases import Databases
from scheduler_daemon.openstack.node_reader import Guest, Holdings, NodeReader
from scheduler_daemon.openstack.provider_source import ProviderSource
from scheduler_daemon.openstack.providers import Listing
from scheduler_daemon.store.audit import Finding
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.snapshots import read_snapshot
from scheduler_daemon.store.sync import has_leader

_LOOK_SECONDS = 1.0

_Found = dict[Finding, str]  # with the node that each is about, if any


def compare(config: Config) -> list[Finding]:
    """Compare the ledgers. A difference counts only once it has outlasted the sync's delay."""
    with closing(Store(config.settings)) as store, closing(_Comparison(config, store)) as comparison:
        found, is_followed = comparison.look(None), has_leader(store)
        deadline = time.monotonic() + (config.settings.nova_sync.placement_interval + 1) * is_followed
        while nodes := set(found.values()) - {""}:
            time.sleep(_LOOK_SECONDS)
            again = comparison.look(nodes)
            found = {each: node for each, node in again.items() if each in found or not node}
            if time.monotonic() > deadline or all(each.kind != "out_of_sync" for each in found):
                break
    stopped = Finding("no_sync", "the store", "no scheduler-nova-sync is running")
    return sorted([*found, *([] if is_followed else [stopped])])


class _Comparison:
    def __init__(self, config: Config, store: Store) -> None:
        self._store, self._databases = store, Databases(config)
        self._api, self._providers = ApiTables(self._databases.api()), ProviderSource(config, self._databases)
        self._unreachable: dict[str, Finding] = {}

    def close(self) -> None:
        self._providers.close()
        self._api.database.close()

    def look(self, only: Collection[str] | None) -> _Found:
        catalog, listing = self._api.catalog(), self._providers.listing()
        true: dict[str, tuple[Holdings, Node | Exception]] = {}
        for cell in catalog.cells.values():
            if cell.uuid not in self._unreachable:
                true |= self._read(cell, listing, only)
        stored = {entry.report.node: entry.report for entry in read_snapshot(self._store).nodes}
        found = dict.fromkeys(self._unreachable.values(), "")
        for name in stored.keys() - true.keys():
            if (only is None or name in only) and stored[name].cell not in self._unreachable:
                found[Finding("out_of_sync", name, "is in Redis, but is no mapped node of Nova's")] = name
        unknown = [uuid for held, _ in true.values() for uuid, each in held.guests.items() if not each.server]
        being_scheduled = self._api.being_scheduled(unknown)
        for name, (held, report) in true.items():
            for detail in _differences(stored.get(name), report):
                found[Finding("out_of_sync", name, detail)] = name
            for uuid in held.guests.keys() - being_scheduled:
                guest = held.guests[uuid]
                if guest.server and not (guest.consumers or guest.server.busy):
                    found[Finding("missing_allocation", uuid, f"is on {name}, but holds no room there")] = (
                        name
                    )
                for consumer, why in _orphans(uuid, guest, name):
                    found[Finding("orphaned_allocation", consumer, f"holds room on {name}, but {why}")] = name
        return found

    def _read(
        self, cell: Cell, listing: Listing, only: Collection[str] | None
    ) -> dict[str, tuple[Holdings, Node | Exception]]:
        try:
            database = self._databases.cell(cell.uuid, cell.url)
            tables = CellTables(database, self._store.settings.general.service_down_time)
            members = tables.members(cell.hosts, listing.roots_by_name())
        except (InvalidInput, SchedulerUnavailable) as error:
            self._unreachable[cell.uuid] = Finding("unreachable_cell", cell.uuid, str(error))
            return {}
        with closing(database):
            members = {name: each for name, each in members.items() if only is None or name in only}
            reader = NodeReader(self._api, tables, self._providers)
            reader.read(members, listing, {})
            return {name: (reader.held[name], report) for name, report in reader.reports(members, cell)}


def _differences(stored: Node | None, true: Node | Exception) -> Iterator[str]:
    if not isinstance(true, Node):
        yield f"Nova's record of it cannot be read ({type(true).__name__})"
    elif not stored:
        yield "is a mapped node of Nova's, but is not in Redis"
    else:
        for name in ("uuid", "inventory", "traits", "providers"):
            if getattr(stored, name) != getattr(true, name):
                yield f"Redis and Placement differ on its {name}"
        ours, theirs = _amounts(stored), _amounts(true)
        for uuid in ours.keys() | theirs.keys():
            if (here := ours.get(uuid, "nothing")) != (there := theirs.get(uuid, "nothing")):
                yield f"{uuid} holds {here} in Redis, but {there} in Placement"


def _amounts(node: Node) -> dict[str, str]:
    def words(resources: dict[str, int]) -> str:
        return ", ".join(f"{amount} {name}" for name, amount in sorted(resources.items()))

    return {
        each.uuid: words(each.resources)
        + "".join(f" ({words(part)} from {name})" for name, part in sorted((each.allocations or {}).items()))
        for each in node.instances
    }


def _orphans(uuid: str, guest: Guest, node: str) -> Iterator[tuple[str, str]]:
    server = guest.server
    for consumer in guest.consumers:
        if not server:
            yield consumer, "the node's cell has no such instance"
        elif server.deleted:
            yield consumer, "Nova has deleted the instance"
        elif server.busy:
            continue
        elif consumer != uuid:
            if all(move.uuid != consumer for move in server.moves):
                yield consumer, f"this migration of {uuid} has ended"
        elif server.node != node and all(
            node not in (move.source, move.destination) for move in server.moves
        ):
            yield consumer, f"Nova has the instance on {server.node or 'no node'}"
