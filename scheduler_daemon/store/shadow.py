"""The comparisons are all that a shadow adds to the store."""

from collections.abc import Sequence
from typing import Any

import msgspec

from scheduler_daemon.model.shadow import Comparison
from scheduler_daemon.store.client import Store

KEPT = 10_000


def add_comparisons(store: Store, comparisons: Sequence[Comparison]) -> None:
    with store.translating_errors(), store.redis.pipeline(transaction=False) as pipeline:
        pipeline.rpush(store.key("shadow"), *map(msgspec.json.encode, comparisons))
        pipeline.ltrim(store.key("shadow"), -KEPT, -1)
        pipeline.execute()


def read_comparisons(store: Store) -> list[Comparison]:
    """Return the comparisons, oldest first. Those that several shadows made with one policy count once."""
    with store.translating_errors():
        packed: Any = store.redis.lrange(store.key("shadow"), 0, -1)
    found = sorted(map(msgspec.json.Decoder(Comparison).decode, packed), key=lambda each: each.time)
    return list({(each.policy, each.request_id, each.instance): each for each in found}.values())
