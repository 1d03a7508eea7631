import re
import threading
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from scheduler_daemon.conf import settings as options
from scheduler_daemon.conf.pairs import parse_address
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import mask_passwords

_SENTINEL_PORT = 26379
_SENTINEL_SECONDS = 1.0  # each is asked in turn, so a dead one must not use up a request's time
_NOT_THE_PRIMARY = re.compile("read only replica|Link with MASTER is down|Not enough good replicas")
_TLS_FILES = {"tls_ca_file": "ssl_ca_certs", "tls_cert_file": "ssl_certfile", "tls_key_file": "ssl_keyfile"}


def address_of(store: options.Store) -> str:
    if store.sentinels and not is_in_memory(store):
        return f"{store.sentinel_primary} (through the Sentinels {', '.join(store.sentinels)})"
    # Up to the last @, since a password that was not percent-encoded may hold anything.
    return mask_passwords(re.sub(r"://([\w.-]*:)?.*@", r"://\1***@", store.url, flags=re.DOTALL))


def is_in_memory(store: options.Store) -> bool:
    return store.url.startswith("memory://")


def new_client(store: options.Store) -> redis.Redis:
    if is_in_memory(store):
        return _in_memory(store.url)
    arguments = {
        "protocol": 2,
        "socket_timeout": store.timeout,
        "socket_connect_timeout": store.timeout,
        # One more try covers a connection that died while idle. Callers decide about the rest.
        "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        "username": store.username or None,
        "password": store.password or None,
        **_tls_files(store),
    }
    try:
        arguments |= parse_url(store.url)  # type: ignore[no-untyped-call]
        if store.sentinels:
            return _through_sentinels(store, arguments)
        arguments["connection_class"] = _leaving_replicas(arguments.get("connection_class", redis.Connection))
        pool = redis.ConnectionPool(**arguments)
        pool.connection_class(**pool.connection_kwargs)  # refuses an unknown parameter of the URL
        return redis.Redis(connection_pool=pool)
    except (ValueError, TypeError):
        raise InvalidInput(
            "[store] url is not valid; expected redis://HOST:PORT/DB, rediss://… or unix://PATH,"
            " with any / ? # or @ in a password percent-encoded"
        ) from None


def _leaving_replicas(base: Any) -> Any:
    """Return a class for one pool's connections, which all connect again when one finds no primary.

    A name, a virtual address or a proxy leads new connections to the new primary, but leaves old ones open.
    """

    class Connection(base):  # type: ignore[misc]
        demotions = 0  # that any of them has met
        _demotions_left = 0

        def connect(self) -> None:
            """The pool calls this whenever it hands the connection out."""
            if self._demotions_left != Connection.demotions:
                self._demotions_left = Connection.demotions
                self.disconnect()  # one that only reads would never find out
            super().connect()

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                return super().read_response(*arguments, **options)
            except redis.ResponseError as error:
                if not _NOT_THE_PRIMARY.search(str(error)):
                    raise
                Connection.demotions += 1
                self.disconnect()
                raise redis.ConnectionError(str(error)) from None

    return Connection


def _tls_files(store: options.Store) -> dict[str, Any]:
    given = {option: path for option in _TLS_FILES if (path := getattr(store, option))}
    for option, path in given.items():
        if not store.url.startswith("rediss://"):
            raise InvalidInput(f"[store] {option} needs a url that starts with rediss://")
        try:
            Path(path).open().close()
        except OSError as error:
            raise InvalidInput(f"[store] {option}: {path}: {error.strerror}") from None
    return {_TLS_FILES[option]: path for option, path in given.items()}


def _through_sentinels(store: options.Store, arguments: dict[str, Any]) -> redis.Redis:
    if "path" in arguments:
        raise InvalidInput("[store] sentinels cannot be combined with a unix:// url")
    tls = {name: value for name, value in arguments.items() if name.startswith("ssl_")}
    tls["ssl"] = arguments.get("connection_class") is SSLConnection
    seconds = min(store.timeout, _SENTINEL_SECONDS)
    sentinels: Any = Sentinel(
        [parse_address("[store] sentinels", each, _SENTINEL_PORT) for each in store.sentinels],
        sentinel_kwargs={
            "protocol": 2,
            "socket_timeout": seconds,
            "socket_connect_timeout": seconds,
            "username": store.sentinel_username or None,
            "password": store.sentinel_password or None,
            **tls,
        },
    )
    kept = {
        name: value for name, value in arguments.items() if name not in ("host", "port", "connection_class")
    }
    client: redis.Redis = sentinels.master_for(store.sentinel_primary, **(kept | tls))
    return client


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
