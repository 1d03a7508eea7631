"""What a worker tells the sync of a Nova cloud, and the writes to Placement whose outcome is unknown."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.store.connection import Store

_POLL_SECONDS = 0.02
# With no worker watching, another scheduler may have made a like allocation, which would pass for ours.
_UNWATCHED_SECONDS = 60

Amounts = dict[str, dict[str, int]]  # by provider UUID


class DoubtfulWrite(msgspec.Struct, frozen=True):
    """Placement did not answer, so it may have taken this, or may yet."""

    node: str
    added: Amounts


def prompt(store: Store, subjects: Iterable[str], written: Mapping[str, str] | None = None) -> None:
    """`written` gives the node of each instance whose claim Placement now has."""
    claims = [{"uuid": uuid, "node": node} for uuid, node in (written or {}).items()]
    store.run("prompt", subjects=list(subjects), written=claims)


def await_refresh(store: Store, deadline: float) -> None:
    """Wait until the sync, or one that takes its place, has finished a pass that began after this call."""
    asked_at, is_alive, done = store.run("prompt", refresh=True)
    while done < asked_at:
        if time.monotonic() > deadline:
            problem = "did not finish a pass in time" if is_alive else "is not running"
            raise SchedulerUnavailable(f"scheduler-nova-sync {problem}, so the fleet may be out of date")
        time.sleep(_POLL_SECONDS)
        _, is_alive, done = store.run("prompt")


def put_doubts(store: Store, doubts: Mapping[str, list[DoubtfulWrite]]) -> None:
    if packed := {uuid: msgspec.json.encode(writes) for uuid, writes in doubts.items() if writes}:
        with store.reaching():
            pipeline = store.redis.pipeline()
            pipeline.hset(store.key("doubts"), mapping=packed)  # type: ignore[arg-type]
            pipeline.expire(store.key("doubts"), _UNWATCHED_SECONDS)
            pipeline.execute()


def take_doubts(store: Store, uuids: list[str]) -> dict[str, list[DoubtfulWrite]]:
    with store.reaching():
        pipeline = store.redis.pipeline()
        pipeline.hmget(store.key("doubts"), uuids)
        pipeline.hdel(store.key("doubts"), *uuids)
        found, _ = pipeline.execute()
    return {uuid: _decode(packed) for uuid, packed in zip(uuids, found, strict=True) if packed}


def doubts_of(store: Store, uuid: str) -> list[DoubtfulWrite]:
    with store.reaching():
        packed: Any = store.redis.hget(store.key("doubts"), uuid)
    return _decode(packed or b"[]")


def watch_doubts(store: Store) -> dict[str, list[DoubtfulWrite]]:
    """They last only while some worker keeps calling this."""
    with store.reaching():
        store.redis.expire(store.key("doubts"), _UNWATCHED_SECONDS)
    return {uuid: _decode(packed) for uuid, packed in store.scan("doubts").items()}


_decode = msgspec.json.Decoder(list[DoubtfulWrite]).decode
