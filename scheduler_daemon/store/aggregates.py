"""Writing aggregates."""

from collections.abc import Iterable

import msgspec

from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.store.connection import Store


def put_aggregates(store: Store, aggregates: Iterable[Aggregate], once: str | None = None) -> None:
    """Each replaces any with its UUID or its name. Of the calls with one `once`, only the first counts."""
    items = [
        {
            "uuid": each.uuid,
            "name": each.name,
            "packed": msgspec.json.encode(each, order="deterministic").decode(),
        }
        for each in aggregates
    ]
    store.run("aggregates", aggregates=items, once=once)


def delete_aggregates(store: Store, aggregates: Iterable[Aggregate], once: str | None = None) -> None:
    store.run(
        "aggregates", aggregates=[{"uuid": each.uuid, "name": each.name} for each in aggregates], once=once
    )
