"""The connection to Redis, and the scripts that run there."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import resources
from itertools import chain
from typing import Any
from urllib.parse import unquote

import msgspec
import redis
from redis.exceptions import NoScriptError
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

from scheduler_daemon.conf import settings as options
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords
from scheduler_daemon.store.client import address_of, new_client

FORMAT = 1  # as in common.lua

_NEEDS_NODES = {"register", "report", "heartbeat", "load", "host", "repair", "sync"}


class Identity(msgspec.Struct):
    """What a client remembers of the store, so that it can tell the store what it has forgotten."""

    id: str
    mark: str
    revision: float
    agents: bool
    aggregates: bool


class Store:
    def __init__(self, settings: options.Settings) -> None:
        self.settings = settings
        self.redis = new_client(settings.store)
        self.address = address_of(settings.store)
        self._known: Identity | None = None

    def key(self, name: str) -> str:
        return f"{self.settings.store.key_prefix}:{name}"

    def run(self, script: str, **arguments: Any) -> Any:
        """Run a script from `lua/`. Every one is safe to repeat. Arguments that are None are left out."""
        settings = self.settings
        call = {
            "prefix": settings.store.key_prefix,
            "token": os.urandom(8).hex(),
            "feed_length": str(settings.store.feed_length),
            "recovery_time": round(settings.store.recovery_time * 1000),
            "down_time": round(settings.general.service_down_time * 1000),
            "claim_ttl": round(settings.scheduler.claim_ttl * 1000),
            "known": self._known,
            **arguments,
        }
        packed = msgspec.json.encode({name: value for name, value in call.items() if value is not None})
        return self._evaluate(script, packed)

    def pulse(self, beats: Iterable[tuple[str, int, str]]) -> bool:
        """Nodes' names, numbers and digests. False if any needs a whole heartbeat."""
        mark = self._known.mark if self._known else ""
        return bool(
            self._evaluate("pulse", self.settings.store.key_prefix, mark, *chain.from_iterable(beats))
        )

    def _evaluate(self, script: str, *arguments: Any) -> Any:
        with self.reaching():
            try:
                return self.redis.evalsha(_digest(script), 0, *arguments)
            except NoScriptError:
                self.redis.script_load(_source(script))
                return self.redis.evalsha(_digest(script), 0, *arguments)

    def run_and_remember(self, script: str, **arguments: Any) -> list[Any]:
        """For the scripts whose reply starts with the store's identity."""
        identity, *reply = self.run(script, **arguments)
        self._known = msgspec.json.decode(identity, type=Identity)
        return list(reply)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn Redis's failures into ours."""
        try:
            yield
        except redis.RedisError as error:
            if "NEWER_FORMAT" in str(error):
                raise InvalidInput(
                    f"Redis at {self.address} holds data in a format newer than {FORMAT},"
                    " the newest that this release reads; upgrade scheduler-daemon"
                ) from None
            problem = mask_passwords(str(error)).partition(" script: ")[0]
            if isinstance(error, MasterNotFoundError):
                problem = "no Sentinel names a primary that is up"  # the library's text lists their options
            raise SchedulerUnavailable(f"Redis at {self.address} is unavailable: {problem}") from None

    def follow_primary(self) -> None:
        """After a planned failover the old primary takes writes for some seconds, and then loses them."""
        if isinstance(pool := self.redis.connection_pool, SentinelConnectionPool):
            with suppress(redis.RedisError):
                pool.get_master_address()  # type: ignore[no-untyped-call]

    def scan(self, name: str) -> dict[str, bytes]:
        """One of the hashes, read in pages."""
        with self.reaching():
            return {key.decode(): value for key, value in self.redis.hscan_iter(self.key(name), count=1000)}

    def scan_family(self, kind: str, command: str) -> Iterator[tuple[str, Any]]:
        """Each name that has a key of this kind, with what `command` reads from that key."""
        prefix = self.key(f"{kind}/")
        with self.reaching():
            found = self.redis.scan_iter(re.sub(r"([*?\[\]\\])", r"\\\1", prefix) + "*", count=1000)
            # A name has its colons escaped, so one that shows belongs to a longer prefix.
            names = [name for key in found if ":" not in (name := key.decode()[len(prefix) :])]
            for start in range(0, len(names), 1000):
                pipeline = self.redis.pipeline(transaction=False)
                for name in (page := names[start : start + 1000]):
                    getattr(pipeline, command)(prefix + name)
                yield from zip(map(unquote, page), pipeline.execute(), strict=True)

    def close(self) -> None:
        self.redis.close()
        self.redis.connection_pool.disconnect()


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(_source(script).encode(), usedforsecurity=False).hexdigest()


@cache
def _source(script: str) -> str:
    parts = ["common", "ledger", *(["nodes"] if script in _NEEDS_NODES else []), script]
    parts = [script] if script == "pulse" else parts
    folder = resources.files(__package__) / "lua"
    return "\n".join((folder / f"{part}.lua").read_text(encoding="utf-8") for part in parts)
