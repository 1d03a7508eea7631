"""Reading and writing aggregates."""

from collections.abc import Callable, Collection, Iterable

import msgspec

from scheduler_daemon.model.errors import SchedulerBusy
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.mirror import decode_aggregate

_MOST_TRIES = 100


def read_aggregates(store: Store) -> dict[str, Aggregate]:
    """By name, in order."""
    aggregates = map(decode_aggregate, store.scan("aggregates").values())
    return {each.name: each for each in sorted(aggregates, key=lambda each: each.name)}


def put_aggregates(store: Store, aggregates: Iterable[Aggregate], once: str | None = None) -> None:
    """Each replaces any with its UUID or its name. Of the calls with one `once`, only the first counts."""
    store.run("aggregates", aggregates=list(map(_packed, aggregates)), once=once)


def put_novas_aggregates(store: Store, aggregates: Iterable[Aggregate], once: str | None = None) -> None:
    """Nova's casts know nothing of shared providers, so those stay."""
    stored = {each.uuid: each.providers for each in read_aggregates(store).values()}
    kept = (msgspec.structs.replace(each, providers=stored.get(each.uuid, [])) for each in aggregates)
    put_aggregates(store, kept, once)


def delete_aggregates(store: Store, aggregates: Iterable[Aggregate], once: str | None = None) -> None:
    store.run(
        "aggregates", aggregates=[{"uuid": each.uuid, "name": each.name} for each in aggregates], once=once
    )


def replace_aggregates(store: Store, aggregates: Collection[Aggregate], leader: str) -> bool:
    """Leave these and no others. Returns false, and changes nothing, unless `leader` has the sync's lease."""
    kept = {each.uuid for each in aggregates}
    stored = store.scan("aggregate_names")
    gone = [{"uuid": uuid, "name": name.decode()} for uuid, name in stored.items() if uuid not in kept]
    return bool(store.run("aggregates", aggregates=[*gone, *map(_packed, aggregates)], leader=leader))


def edit_aggregates(store: Store, edit: Callable[[dict[str, Aggregate]], list[Aggregate]]) -> list[Aggregate]:
    """Write what `edit` makes of the present aggregates, without undoing a change that came meanwhile."""
    for _ in range(_MOST_TRIES):
        with store.reaching():
            version = bytes(store.redis.hget(store.key("versions"), "aggregates") or b"").decode()  # type: ignore[arg-type]
        edited = edit(read_aggregates(store))
        if not edited or store.run("aggregates", aggregates=list(map(_packed, edited)), version=version):
            return edited
    raise SchedulerBusy("The aggregates keep changing; try again")


def _packed(aggregate: Aggregate) -> dict[str, str]:
    packed = msgspec.json.encode(aggregate, order="deterministic").decode()
    return {"uuid": aggregate.uuid, "name": aggregate.name, "packed": packed}
