"""The connection to Redis, and the scripts that run there."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import resources
from typing import Any

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry

from scheduler_daemon.conf import settings as options
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords

FORMAT = 1  # as in common.lua

_NEEDS_NODES = {"register", "report", "heartbeat", "load", "host", "repair"}


class Identity(msgspec.Struct):
    """What a client remembers of the store, so that it can tell the store what it has forgotten."""

    id: str
    revision: float
    agents: bool


class Store:
    def __init__(self, settings: options.Settings) -> None:
        self.settings = settings
        self.redis = _connect(settings.store)
        self.address = mask_passwords(settings.store.url)
        self._scripts: dict[str, Script] = {}
        self._known: Identity | None = None

    def key(self, name: str) -> str:
        return f"{self.settings.store.key_prefix}:{name}"

    def run(self, script: str, **arguments: Any) -> Any:
        """Run a script from `lua/`. Every one is safe to repeat. Arguments that are None are left out."""
        settings = self.settings
        call = {
            "prefix": settings.store.key_prefix,
            "token": secrets.token_hex(8),
            "feed_length": str(settings.store.feed_length),
            "recovery_time": round(settings.store.recovery_time * 1000),
            "down_time": round(settings.general.service_down_time * 1000),
            "claim_ttl": round(settings.scheduler.claim_ttl * 1000),
            "known": self._known,
            **arguments,
        }
        if script not in self._scripts:
            self._scripts[script] = self.redis.register_script(_source(script))
        packed = msgspec.json.encode({name: value for name, value in call.items() if value is not None})
        with self.reaching():
            return self._scripts[script](args=[packed])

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
            raise SchedulerUnavailable(f"Redis at {self.address} is unavailable: {problem}") from None

    def close(self) -> None:
        self.redis.close()
        self.redis.connection_pool.disconnect()


@cache
def _source(script: str) -> str:
    parts = ["common", "ledger", *(["nodes"] if script in _NEEDS_NODES else []), script]
    folder = resources.files(__package__) / "lua"
    return "\n".join((folder / f"{part}.lua").read_text(encoding="utf-8") for part in parts)


def _connect(store: options.Store) -> redis.Redis:
    if store.url.startswith("memory://"):
        return _in_memory(store.url)
    try:
        return redis.Redis.from_url(
            store.url,
            protocol=2,
            socket_timeout=store.timeout,
            socket_connect_timeout=store.timeout,
            # One more try covers a connection that died while idle. Callers decide about the rest.
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        )
    except (ValueError, TypeError):
        raise InvalidInput(
            "[store] url is not valid; expected redis://HOST:PORT/DB, rediss://… or unix://PATH,"
            " with any / ? # or @ in a password percent-encoded"
        ) from None


_memory_servers: dict[str, Any] = {}
_memory_servers_lock = threading.Lock()


def _in_memory(url: str) -> redis.Redis:
    try:
        import fakeredis
    except ImportError:
        raise InvalidInput('a store in memory needs the extra "demo": pip install ".[demo]"') from None
    with _memory_servers_lock:
        server = _memory_servers.setdefault(url, fakeredis.FakeServer())
    return fakeredis.FakeRedis(server=server, protocol=2)
