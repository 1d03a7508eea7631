"""An operator's change must outlast a power cut or a failover before it is acknowledged."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis

from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.connection import is_in_memory
from scheduler_daemon.store.loss import record_fingerprint

_SAVE_SECONDS = 600
_POLL_SECONDS = 0.01
_BACKGROUND_JOBS = ("rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled")


class NotSaved(SchedulerUnavailable):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Redis has not saved the latest change, so a power cut could undo it: {cause}. If this Redis"
            " keeps its writes by other means, set [store] save_changes = false"
        )


@contextmanager
def saving(store: Store) -> Iterator[None]:
    """Save the changes that the block makes, or raise SchedulerUnavailable."""
    before = _run_id(store)
    yield
    save(store)
    if _run_id(store) != before:
        raise SchedulerUnavailable("Redis restarted during the change, and may have lost it; make it again")


def unsaved_revision(store: Store) -> str | None:
    """Return the revision of the operators' data, if nobody has saved it."""
    meta = store.get_many("meta", ["revision", "saved"])
    return meta["revision"].decode() if meta.get("revision", meta.get("saved")) != meta.get("saved") else None


def save(store: Store) -> None:
    revision = record_fingerprint(store)
    with store.translating_errors():
        try:
            if store.settings.store.save_changes and not is_in_memory(store.settings.store):
                _write_to_disk(store.redis)
                _wait_for_a_replica(store)
        except (redis.ResponseError, TimeoutError) as error:
            store.redis.hset(store.key("meta"), "save_error", str(NotSaved(str(error))))
            raise NotSaved(str(error)) from None
        store.redis.hset(store.key("meta"), "saved", revision)
        store.redis.hdel(store.key("meta"), "save_error")


def _run_id(store: Store) -> object:
    with store.translating_errors(), suppress(redis.ResponseError):  # an ACL may forbid it
        info: Any = store.redis.info("server")
        return info.get("run_id")
    return None


def _write_to_disk(client: Any) -> None:
    """Redis starts from its append-only file if it has one, and otherwise from its snapshot."""
    deadline, appends = time.monotonic() + _SAVE_SECONDS, client.info("persistence")["aof_enabled"]
    with suppress(redis.ResponseError):
        if appends and client.config_get("appendfsync") == {"appendfsync": "always"}:
            return
    while True:
        _when_idle(client, deadline)  # a job that is under way may have begun before the change
        try:
            client.bgrewriteaof() if appends else client.bgsave(schedule=False)
            break
        except redis.ResponseError as error:
            if not any(words in str(error) for words in ("in progress", "child process is active")):
                raise
    if (
        _when_idle(client, deadline)["aof_last_bgrewrite_status" if appends else "rdb_last_bgsave_status"]
        != "ok"
    ):
        raise redis.ResponseError("it could not write its file; see its log")


def _when_idle(client: Any, deadline: float) -> Any:
    while any(map((info := client.info("persistence")).get, _BACKGROUND_JOBS)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"it was still writing after {_SAVE_SECONDS} seconds")
        time.sleep(_POLL_SECONDS)
    return info


def _wait_for_a_replica(store: Store) -> None:
    """Sentinel promotes the replica that is furthest ahead, so one is enough."""
    replication: Any = store.redis.info("replication")
    if any(isinstance(each, dict) and each.get("state") == "online" for each in replication.values()):
        pipeline = store.redis.pipeline(transaction=False)
        pipeline.hincrby(store.key("meta"), "replica_waits", 1)  # WAIT covers its own connection's last write
        pipeline.wait(1, max(round(store.settings.store.timeout * 500), 1))
        if not pipeline.execute()[1]:
            raise TimeoutError("no replica has received it")
