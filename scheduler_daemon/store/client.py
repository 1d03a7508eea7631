import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec
import redis
from redis.exceptions import NoScriptError
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

from scheduler_daemon.conf import settings as options
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords
from scheduler_daemon.store.connection import address_of, new_client

T = TypeVar("T")

FORMAT = 1  # as in common.lua

_PRELUDE = ["common", "boot_records", "event_log", "ledger", "accounts", "victims", "withheld", "finish"]
# What stands between the prelude and each script that needs more.
_INCLUDES = {
    "aggregates": ["aggregate_writes"],
    "claim": ["late_calls", "claim_sharing"],
    "release": ["late_calls"],
    "reserve": ["operator_limits"],
    **{script: ["nodes"] for script in ("register", "report", "heartbeat", "repair", "sync")},
    **{
        script: ["nodes", "aggregate_writes", "operator_limits", "changes"]
        for script in ("commit_change", "continue_change")
    },
}


class StoreUnavailable(SchedulerUnavailable):
    """Redis, or what it holds, cannot be used now. It may be in a moment."""


class Identity(msgspec.Struct):
    id: str
    mark: str
    revision: float
    fingerprint: str
    agents: bool
    aggregates: bool


@dataclass(slots=True)
class Command:
    script: str
    arguments: list[Any]
    reply: Any = None

    @property
    def words(self) -> tuple[Any, ...]:
        return "EVALSHA", _digest(self.script), 0, *self.arguments


class Store:
    """Only this package calls scripts, each through one typed function. Every script is safe to repeat."""

    def __init__(self, settings: options.Settings) -> None:
        self.settings = settings
        self.redis = new_client(settings.store)
        self.address = address_of(settings.store)
        self.known: Identity | None = None

    def key(self, name: str) -> str:
        return f"{self.settings.store.key_prefix}:{name}"

    def run(self, script: str, reply_type: type[T], then: Command | None = None, /, **arguments: Any) -> T:
        """Run a script and check its reply's type. Arguments that are None are left out."""
        return msgspec.convert(
            _as_text(self.send(self.command(script, **arguments), then)), reply_type, strict=False
        )

    def command(self, script: str, **arguments: Any) -> Command:
        settings = self.settings
        call = {
            "prefix": settings.store.key_prefix,
            "token": os.urandom(8).hex(),
            "feed_length": str(settings.store.feed_length),
            "recovery_time": round(settings.store.recovery_time * 1000),
            "down_time": round(settings.general.service_down_time * 1000),
            "claim_ttl": round(settings.scheduler.claim_ttl * 1000),
            "known": self.known,
            **arguments,
        }
        packed = msgspec.json.encode({name: value for name, value in call.items() if value is not None})
        return Command(script, [packed])

    def send(self, command: Command, then: Command | None = None) -> Any:
        """Return the raw reply. `then` follows in the same round trip, and gets its reply unless it fails."""
        commands = [command, then] if then else [command]
        with self.translating_errors():
            replies = self._exchange(commands)
            for _ in range(2):  # a demoted primary may lack the script, and then the new one too
                if not isinstance(replies[0], NoScriptError):
                    break
                self.redis.script_load(_source(command.script))
                replies = self._exchange(commands)
            if isinstance(replies[0], redis.ResponseError):
                raise replies[0]
        if then and not isinstance(replies[1], redis.ResponseError):
            then.reply = replies[1]
        return replies[0]

    def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        """This uses a bare connection, since a pipeline costs as much again as the round trip."""
        connection: Any = self.redis.connection_pool.get_connection()

        def exchange() -> list[Any]:
            connection.send_packed_command(connection.pack_commands([each.words for each in commands]))
            return [_reply_on(connection) for _ in commands]

        try:
            return list(connection.retry.call_with_retry(exchange, lambda _: connection.disconnect()))
        except BaseException:
            connection.disconnect()  # a reply may still be on its way
            raise
        finally:
            self.redis.connection_pool.release(connection)

    def remember(self, identity: str | bytes) -> None:
        self.known = msgspec.json.decode(identity, type=Identity)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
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
            raise StoreUnavailable(f"Redis at {self.address} is unavailable: {problem}") from None

    def follow_primary(self) -> None:
        """After a planned failover the old primary takes writes for some seconds, and then loses them."""
        if isinstance(pool := self.redis.connection_pool, SentinelConnectionPool):
            with suppress(redis.RedisError):
                pool.get_master_address()  # type: ignore[no-untyped-call]

    def get(self, name: str, field: str) -> str:
        """Return one field of a hash, or empty text if it is absent."""
        with self.translating_errors():
            value: Any = self.redis.hget(self.key(name), field)
        return bytes(value or b"").decode()

    def get_many(self, name: str, fields: Sequence[str]) -> dict[str, bytes]:
        """Return those of the fields that a hash has."""
        found = {}
        with self.translating_errors():
            for start in range(0, len(fields), 1000):
                values: Any = self.redis.hmget(self.key(name), page := fields[start : start + 1000])
                found.update({field: value for field, value in zip(page, values, strict=True) if value})
        return found

    def scan(self, name: str) -> dict[str, bytes]:
        """Return one of the hashes, read in pages."""
        with self.translating_errors():
            return {key.decode(): value for key, value in self.redis.hscan_iter(self.key(name), count=1000)}

    def scan_family(self, kind: str, command: str) -> Iterator[tuple[str, Any]]:
        """Yield each name that has a key of this kind, with what `command` reads from that key."""
        prefix = self.key(f"{kind}/")
        with self.translating_errors():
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


def _as_text(reply: Any) -> Any:
    if isinstance(reply, list):
        return list(map(_as_text, reply))
    return reply.decode() if isinstance(reply, bytes) else reply


@cache
def _digest(script: str) -> str:
    return hashlib.sha1(_source(script).encode(), usedforsecurity=False).hexdigest()


@cache
def _source(script: str) -> str:
    parts = [*_PRELUDE, *_INCLUDES.get(script, ()), script]
    parts = [script] if script == "heartbeat_fast" else parts
    folder = resources.files(__package__) / "lua"
    return "\n".join((folder / f"{part}.lua").read_text(encoding="utf-8") for part in parts)
