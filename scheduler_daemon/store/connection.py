"""The connection to Redis, and the scripts that run there."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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

# What stands between ledger.lua and each script that needs more.
_INCLUDES = {
    "aggregates": ["aggregate_writes"],
    **{script: ["nodes"] for script in ("register", "report", "heartbeat", "repair", "sync")},
    **{script: ["nodes", "aggregate_writes", "changes"] for script in ("commit_change", "continue_change")},
}


class Identity(msgspec.Struct):
    """What a client remembers of the store, so that it can tell the store what it has forgotten."""

    id: str
    mark: str
    revision: float
    fingerprint: str
    agents: bool
    aggregates: bool


_decode_identity = msgspec.json.Decoder(Identity).decode


@dataclass(slots=True)
class Command:
    script: str
    arguments: list[Any]
    reply: Any = None

    @property
    def words(self) -> tuple[Any, ...]:
        return b"EVALSHA", _digest(self.script), 0, *self.arguments


class Store:
    def __init__(self, settings: options.Settings) -> None:
        self.settings = settings
        self.redis = new_client(settings.store)
        self.address = address_of(settings.store)
        self._known: Identity | None = None

    def key(self, name: str) -> str:
        return f"{self.settings.store.key_prefix}:{name}"

    def run(self, script: str, then: Command | None = None, /, **arguments: Any) -> Any:
        """Run a script from `lua/`. Every one is safe to repeat. Arguments that are None are left out.

        `then` follows in the same round trip. It gets its reply, unless it fails.
        """
        return self.evaluate(self.command(script, **arguments), then)

    def command(self, script: str, **arguments: Any) -> Command:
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
        return Command(script, [packed])

    def pulse_command(self, beats: Iterable[tuple[str, int, str]]) -> Command:
        mark = self._known.mark if self._known else ""
        return Command("pulse", [self.settings.store.key_prefix, mark, *chain.from_iterable(beats)])

    def pulse(self, beats: Iterable[tuple[str, int, str]]) -> bool:
        """Nodes' names, numbers and digests. False if any needs a whole heartbeat."""
        return bool(self.evaluate(self.pulse_command(beats)))

    def evaluate(self, command: Command, then: Command | None = None) -> Any:
        commands = [command, then] if then else [command]
        with self.reaching():
            if isinstance((replies := self._exchange(commands))[0], NoScriptError):
                self.redis.script_load(_source(command.script))
                replies = self._exchange(commands)
            if isinstance(replies[0], redis.ResponseError):
                raise replies[0]
        if then and not isinstance(replies[1], redis.ResponseError):
            then.reply = replies[1]
        return replies[0]

    def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        """On a bare connection, since the client's own way costs as much again as the round trip."""
        pool = self.redis.connection_pool
        connection: Any = pool.get_connection()

        def exchange() -> list[Any]:
            connection.send_packed_command(connection.pack_commands([each.words for each in commands]))
            return [_reply_on(connection) for _ in commands]

        try:
            return list(connection.retry.call_with_retry(exchange, lambda _: connection.disconnect()))
        except BaseException:
            connection.disconnect()  # a reply may still be on its way
            raise
        finally:
            pool.release(connection)

    def run_and_remember(self, script: str, **arguments: Any) -> list[Any]:
        """For the scripts whose reply starts with the store's identity."""
        return self.remember(self.run(script, **arguments))

    def remember(self, reply: list[Any]) -> list[Any]:
        self._known = _decode_identity(reply[0])
        return reply[1:]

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

    def get(self, name: str, field: str) -> str:
        """Return one field of a hash, or empty text if it is absent."""
        with self.reaching():
            value: Any = self.redis.hget(self.key(name), field)
        return bytes(value or b"").decode()

    def get_many(self, name: str, fields: Sequence[str]) -> dict[str, bytes]:
        """Return those of the fields that a hash has."""
        found = {}
        with self.reaching():
            for start in range(0, len(fields), 1000):
                values: Any = self.redis.hmget(self.key(name), page := fields[start : start + 1000])
                found.update({field: value for field, value in zip(page, values, strict=True) if value})
        return found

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


def _reply_on(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as error:
        return error


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(_source(script).encode(), usedforsecurity=False).hexdigest()


@cache
def _source(script: str) -> str:
    parts = ["common", "ledger", *_INCLUDES.get(script, ()), script]
    parts = [script] if script == "pulse" else parts
    folder = resources.files(__package__) / "lua"
    return "\n".join((folder / f"{part}.lua").read_text(encoding="utf-8") for part in parts)
