"""Reading and writing aggregates."""

from collections.abc import Collection, Iterable

import msgspec

from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.mirror import decode_aggregate, decode_state


def read_aggregates(store: Store) -> dict[str, Aggregate]:
    """By name, in order."""
    aggregates = map(decode_aggregate, store.scan("aggregates").values())
    return {each.name: each for each in sorted(aggregates, key=lambda each: each.name)}


def hosts_of_zoned_nodes(store: Store, aggregates: Iterable[Aggregate]) -> dict[str, str]:
    """Return the host of each stored node that one of these aggregates puts in a zone."""
    members = {member for each in aggregates if each.availability_zone for member in each.hosts}
    return {node: decode_state(packed).host for node, packed in store.get_many("states", [*members]).items()}


def stored_hosts(store: Store) -> set[str]:
    return {decode_state(packed).host for packed in store.scan("states").values()}


def put_novas_aggregates(store: Store, aggregates: Iterable[Aggregate], once: str | None = None) -> None:
    """Apply a cast, unless one with this `once` has been applied. Shared providers, which it lacks, stay."""
    stored = {each.uuid: each.providers for each in read_aggregates(store).values()}
    kept = (msgspec.structs.replace(each, providers=stored.get(each.uuid, [])) for each in aggregates)
    store.run("aggregates", aggregates=list(map(to_write, kept)), once=once)


def delete_novas_aggregates(store: Store, aggregates: Iterable[Aggregate], once: str | None = None) -> None:
    store.run("aggregates", aggregates=list(map(to_delete, aggregates)), once=once)


def replace_aggregates(store: Store, aggregates: Collection[Aggregate], leader: str) -> bool:
    """Leave these and no others. Returns false, and changes nothing, unless `leader` has the sync's lease."""
    kept = {each.uuid for each in aggregates}
    stored = store.scan("aggregate_names")
    gone = [{"uuid": uuid, "name": name.decode()} for uuid, name in stored.items() if uuid not in kept]
    return bool(store.run("aggregates", aggregates=[*gone, *map(to_write, aggregates)], leader=leader))


def to_write(aggregate: Aggregate) -> dict[str, str]:
    return {**to_delete(aggregate), "packed": msgspec.json.encode(aggregate, order="deterministic").decode()}


def to_delete(aggregate: Aggregate) -> dict[str, str]:
    return {"uuid": aggregate.uuid, "name": aggregate.name}
