"""Placement's own database gives in a few queries what its API gives in three calls for each provider."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import sqlalchemy as sa

from scheduler_daemon.model.topology import Inventory, Provider
from scheduler_daemon.openstack.databases import KEYS, Database, table
from scheduler_daemon.openstack.providers import (
    SHARES,
    Allocations,
    Listed,
    Listing,
    Reading,
    Sharing,
    Trees,
    inventory_of,
    parent_name,
)

_providers = table(
    "resource_providers", "id uuid name generation root_provider_id parent_provider_id updated_at"
)
_inventories = table(
    "inventories",
    "resource_provider_id resource_class_id total reserved allocation_ratio min_unit max_unit step_size",
)
_allocations = table("allocations", "id resource_provider_id resource_class_id consumer_id used")
_classes = table("resource_classes", "id name")
_traits = table("traits", "id name")
_provider_traits = table("resource_provider_traits", "resource_provider_id trait_id")
_memberships = table("resource_provider_aggregates", "resource_provider_id aggregate_id")

_count, _sum = sa.func.count, sa.func.sum
_FINGERPRINTS = (
    sa.select(
        _count(), _sum(_providers.c.id), _sum(_providers.c.generation), sa.func.max(_providers.c.updated_at)
    ),
    # Deleting an allocation moves no generation. Rows are never updated, so their ids show every change.
    sa.select(_count(), _sum(_allocations.c.id)),
    sa.select(_count(), _sum(_memberships.c.resource_provider_id), _sum(_memberships.c.aggregate_id)),
)
_LISTED = sa.select(
    *_providers.c["id", "uuid", "name", "generation", "root_provider_id", "parent_provider_id"]
)
_CHECKSUMS = sa.select(_allocations.c.resource_provider_id, _sum(_allocations.c.id)).group_by(
    _allocations.c.resource_provider_id
)
_BUSIEST = sa.select(*_providers.c["uuid", "generation"]).order_by(_providers.c.generation.desc()).limit(1)
_GENERATIONS = sa.select(*_providers.c["uuid", "id", "generation"]).where(_providers.c.uuid.in_(KEYS))
_INVENTORIES = (
    sa.select(_inventories, _classes.c.name)
    .join_from(_inventories, _classes, _classes.c.id == _inventories.c.resource_class_id)
    .where(_inventories.c.resource_provider_id.in_(KEYS))
)
_WITH_TRAITS = sa.select(_provider_traits.c.resource_provider_id, _traits.c.name).join_from(
    _provider_traits, _traits, _traits.c.id == _provider_traits.c.trait_id
)
_TRAITS = _WITH_TRAITS.where(_provider_traits.c.resource_provider_id.in_(KEYS))
_SHARERS = _WITH_TRAITS.where(_traits.c.name == SHARES)
_HELD = sa.select(
    *_allocations.c["resource_provider_id", "id", "consumer_id", "used"], _classes.c.name
).join_from(_allocations, _classes, _classes.c.id == _allocations.c.resource_class_id)
_ON_PROVIDERS = _HELD.where(_allocations.c.resource_provider_id.in_(KEYS))
_OF_CONSUMERS = _HELD.join(_providers, _providers.c.id == _allocations.c.resource_provider_id).where(
    _allocations.c.consumer_id.in_(KEYS), _providers.c.uuid == sa.bindparam("provider")
)
_peers = _memberships.alias("peers")
_NEIGHBOURS = (
    sa.select(_memberships.c.resource_provider_id, _peers.c.resource_provider_id)
    .join_from(_memberships, _peers, _peers.c.aggregate_id == _memberships.c.aggregate_id)
    .where(_memberships.c.resource_provider_id.in_(KEYS))
)


class PlacementTables:
    def __init__(self, database: Database) -> None:
        self.database = database

    def busiest_provider(self) -> tuple[str, int] | None:
        """Return the UUID and the generation of the provider that has changed most often."""
        return next(((row.uuid, row.generation) for row in self.database.rows(_BUSIEST)), None)

    def listing(self, before: Listing | None = None) -> Listing:
        """List the providers, or return `before` itself if nothing has changed."""
        rows = self.database.rows
        fingerprint = [rows(query) for query in _FINGERPRINTS]
        if before and before.fingerprint == fingerprint:
            return before
        listed = {row[0]: row for row in rows(_LISTED)}
        checksums = {number: int(total) for number, total in rows(_CHECKSUMS)}
        trees, root_of = defaultdict[str, dict[str, Listed]](dict), {}
        for number, uuid, name, generation, root, parent in listed.values():
            root_of[number] = listed[root].uuid if root in listed else uuid
            parent_uuid = listed[parent].uuid if parent in listed else None
            trees[root_of[number]][uuid] = Listed(name, parent_uuid, generation, checksums.get(number, 0))
        served: dict[int, set[str]] = {number: set() for number, _ in rows(_SHARERS) if number in listed}
        for number, neighbour in self.database.rows_for(_NEIGHBOURS, served):
            if root_of.get(neighbour, root_of[number]) != root_of[number]:
                served[number].add(root_of[neighbour])
        inventories, traits = self._inventories(served), self._traits(served)
        sharing = [
            Sharing(
                Provider(
                    name=listed[number].name or listed[number].uuid,
                    uuid=listed[number].uuid,
                    inventory=inventories[number],
                    traits=traits[number],
                ),
                frozenset(roots),
            )
            for number, roots in sorted(served.items())
        ]
        return Listing(dict(trees), sharing, fingerprint)

    def trees(self, wanted: Mapping[str, dict[str, Listed]]) -> Trees:
        """Return those providers of each tree that still exist."""
        # Generations first, so that a change during the other queries shows in the next listing.
        uuids = [uuid for tree in wanted.values() for uuid in tree]
        found = {
            uuid: (number, generation)
            for uuid, number, generation in self.database.rows_for(_GENERATIONS, uuids)
        }
        numbers = [number for number, _ in found.values()]
        inventories, traits = self._inventories(numbers), self._traits(numbers)
        held, checksums = defaultdict[int, Allocations](dict), defaultdict[int, int](int)
        for number, row_id, consumer, used, name in self.database.rows_for(_ON_PROVIDERS, numbers):
            held[number].setdefault(consumer, {})[name] = used
            checksums[number] += row_id

        def reading(uuid: str, tree: dict[str, Listed]) -> Reading:
            number, generation = found[uuid]
            provider = Provider(
                name=tree[uuid].name or uuid,
                uuid=uuid,
                parent=parent_name(uuid, tree),
                inventory=inventories[number],
                traits=traits[number],
            )
            return Reading(provider, generation, held[number], checksums[number])

        return {
            root: {uuid: reading(uuid, tree) for uuid in tree if uuid in found}
            for root, tree in wanted.items()
        }

    def allocations(self, provider: str, consumers: Collection[str]) -> Allocations:
        held: Allocations = {}
        for _, _, consumer, used, name in self.database.rows_for(_OF_CONSUMERS, consumers, provider=provider):
            held.setdefault(consumer, {})[name] = used
        return held

    def _inventories(self, numbers: Collection[int]) -> dict[int, dict[str, Inventory]]:
        found = defaultdict[int, dict[str, Inventory]](dict)
        for row in sorted(self.database.rows_for(_INVENTORIES, numbers), key=lambda each: each.name):
            found[row.resource_provider_id][row.name] = inventory_of(row._asdict())
        return found

    def _traits(self, numbers: Collection[int]) -> dict[int, list[str]]:
        found = defaultdict[int, list[str]](list)
        for number, name in sorted(map(tuple, self.database.rows_for(_TRAITS, numbers))):
            found[number].append(name)
        return found
