from collections.abc import Collection, Iterable

import msgspec

from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.mirror import decode_aggregate, decode_state

_PAGE = 1000


class AggregateWrite(msgspec.Struct, omit_defaults=True):
    uuid: str
    name: str
    packed: str = ""
    delete: bool = False


def read_aggregates(store: Store) -> dict[str, Aggregate]:
    """Return the stored aggregates, keyed and sorted by name."""
    aggregates = map(decode_aggregate, store.scan("aggregates").values())
    return {each.name: each for each in sorted(aggregates, key=lambda each: each.name)}


def hosts_of_zoned_nodes(store: Store, aggregates: Iterable[Aggregate]) -> dict[str, str]:
    """Return the host of each stored node that one of these aggregates puts in a zone."""
    members = {member for each in aggregates if each.availability_zone for member in each.hosts}
    return {node: decode_state(packed).host for node, packed in store.get_many("states", [*members]).items()}


def stored_hosts(store: Store) -> set[str]:
    return {decode_state(packed).host for packed in store.scan("states").values()}


def put_novas_aggregates(store: Store, aggregates: Collection[Aggregate], once: str | None = None) -> bool:
    """Apply a cast, or return False if one with this `once` has been. Shared providers stay."""
    found = store.get_many("aggregates", [each.uuid for each in aggregates])
    providers = {uuid: decode_aggregate(packed).providers for uuid, packed in found.items()}
    kept = (msgspec.structs.replace(each, providers=providers.get(each.uuid, [])) for each in aggregates)
    return _write(store, list(map(to_write, kept)), once=once)


def delete_novas_aggregates(store: Store, aggregates: Collection[Aggregate], once: str | None = None) -> bool:
    return _write(store, list(map(to_delete, aggregates)), once=once)


def replace_aggregates(store: Store, aggregates: Collection[Aggregate], leader: str) -> bool:
    """Leave these and no others. It stops and returns False unless `leader` has the sync's lease."""
    stored = store.scan("aggregates")
    writes = [
        each for each in map(to_write, aggregates) if stored.pop(each.uuid, b"").decode() != each.packed
    ]
    writes += (to_delete(decode_aggregate(packed)) for packed in stored.values())
    return all(
        _write(store, writes[at : at + _PAGE], leader=leader) for at in range(0, len(writes) or 1, _PAGE)
    )


def to_write(aggregate: Aggregate) -> AggregateWrite:
    return AggregateWrite(
        aggregate.uuid, aggregate.name, msgspec.json.encode(aggregate, order="deterministic").decode()
    )


def to_delete(aggregate: Aggregate) -> AggregateWrite:
    return AggregateWrite(aggregate.uuid, aggregate.name, delete=True)


def _write(
    store: Store, writes: list[AggregateWrite], once: str | None = None, leader: str | None = None
) -> bool:
    return store.run("aggregates", bool, aggregates=writes, once=once, leader=leader)
