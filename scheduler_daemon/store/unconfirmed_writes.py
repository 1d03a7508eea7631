from collections.abc import Mapping

import msgspec

from scheduler_daemon.store.client import Store

# With no worker watching, another scheduler may have made a like allocation, which would pass for ours.
_UNWATCHED_SECONDS = 60

Amounts = dict[str, dict[str, int]]  # by provider UUID


class UnconfirmedWrite(msgspec.Struct, frozen=True):
    """Placement did not answer, so it may have taken this, or may yet."""

    node: str
    added: Amounts


def put_writes(store: Store, by_instance: Mapping[str, list[UnconfirmedWrite]]) -> None:
    if packed := {uuid: msgspec.json.encode(writes) for uuid, writes in by_instance.items() if writes}:
        with store.translating_errors():
            pipeline = store.redis.pipeline()
            pipeline.hset(store.key("doubts"), mapping=packed)  # type: ignore[arg-type]
            pipeline.expire(store.key("doubts"), _UNWATCHED_SECONDS)
            pipeline.execute()


def take_writes(store: Store, uuids: list[str]) -> dict[str, list[UnconfirmedWrite]]:
    with store.translating_errors():
        pipeline = store.redis.pipeline()
        pipeline.hmget(store.key("doubts"), uuids)
        pipeline.hdel(store.key("doubts"), *uuids)
        found, _ = pipeline.execute()
    return {uuid: _decode(packed) for uuid, packed in zip(uuids, found, strict=True) if packed}


def writes_of(store: Store, uuid: str) -> list[UnconfirmedWrite]:
    return _decode(store.get("doubts", uuid) or "[]")


def watch_writes(store: Store) -> dict[str, list[UnconfirmedWrite]]:
    """Return the unconfirmed writes, which last only while some worker keeps calling this."""
    with store.translating_errors():
        store.redis.expire(store.key("doubts"), _UNWATCHED_SECONDS)
    return {uuid: _decode(packed) for uuid, packed in store.scan("doubts").items()}


_decode = msgspec.json.Decoder(list[UnconfirmedWrite]).decode
