"""No error from here holds any part of a database's URL."""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from typing import Any
from urllib.parse import urlparse

import sqlalchemy as sa
from oslo_config import cfg

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable

_SLOW_SECONDS = 2.0
_PAGE = 500
_MYSQL_TIMEOUTS = {"connect_timeout": 5, "read_timeout": 30, "write_timeout": 30}
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
_TIMEOUTS = {"pymysql": _MYSQL_TIMEOUTS, "psycopg2": _POSTGRESQL_TIMEOUTS, "psycopg": _POSTGRESQL_TIMEOUTS}
_DRIVERS = {"mysql": "mysql+pymysql", "postgresql": "postgresql+psycopg2"}  # for a URL that names none
_READ_ONLY = {
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
    "postgresql": "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = 1",
}

KEYS: sa.BindParameter[Any] = sa.bindparam("keys", expanding=True)


def table(name: str, columns: str) -> sa.TableClause:
    times = ("created_at", "updated_at", "last_seen_up")
    return sa.table(
        name, *(sa.column(each, sa.DateTime if each in times else None) for each in columns.split())
    )


def wide(number: Any) -> Any:
    """PostgreSQL multiplies integers in 32 bits, and fails where the product needs more."""
    return sa.cast(number, sa.BigInteger)


class Database:
    """A database is connected on first use, and its server refuses writes unless it is `writable`."""

    def __init__(self, name: str, url: str, parameters: str = "", *, writable: bool = False) -> None:
        self._name = name
        self._asked_at: float | None = None
        self._was_slow = False
        try:
            self._engine = _engine(
                f"{url}{'&' if '?' in url else '?'}{parameters}" if parameters else url, writable
            )
        except ImportError as error:
            raise InvalidInput(f"The URL of {name} needs the module {error.name}") from None
        except (sa.exc.SQLAlchemyError, ValueError, TypeError):
            raise InvalidInput(f"The URL of {name} is not valid") from None

    @property
    def is_slow(self) -> bool:
        """Return whether the last query failed or took long, or the present one does."""
        asked_at = self._asked_at
        return self._was_slow or (asked_at is not None and time.monotonic() - asked_at > _SLOW_SECONDS)

    def rows(self, query: sa.Executable, **values: object) -> Sequence[Any]:
        self._asked_at = started = time.monotonic()
        try:
            rows = self._fetch(query, values)
            self._was_slow = time.monotonic() - started > _SLOW_SECONDS
        except (sa.exc.SQLAlchemyError, OSError, TypeError, ValueError) as error:
            self._was_slow = True
            raise SchedulerUnavailable(f"Cannot read {self._name}: {_cause(error)}") from None
        finally:
            self._asked_at = None
        return rows

    def rows_for(self, query: sa.Executable, keys: Collection[object], **values: object) -> Iterator[Any]:
        listed = list(keys)
        for start in range(0, len(listed), _PAGE):
            yield from self.rows(query, keys=listed[start : start + _PAGE], **values)

    def write(self, statement: sa.Executable) -> int:
        """Return how many rows it wrote, which is none if an equal key is there already."""
        try:
            with self._engine.connect() as connection:
                return connection.execute(statement).rowcount
        except sa.exc.IntegrityError:
            return 0
        except (sa.exc.SQLAlchemyError, OSError) as error:
            raise SchedulerUnavailable(f"Cannot write to {self._name}: {_cause(error)}") from None

    def close(self) -> None:
        self._engine.dispose()

    def _fetch(self, query: sa.Executable, values: dict[str, object], *, again: bool = True) -> Sequence[Any]:
        with self._engine.connect() as connection:
            try:
                return connection.execute(query, values).all()
            except sa.exc.DBAPIError as error:
                if not (again and error.connection_invalidated):
                    raise
        return self._fetch(query, values, again=False)  # the connection may have died while idle


class Databases:
    """This opens Nova's databases as nova.conf and the cell mappings describe them."""

    def __init__(self, config: Config) -> None:
        self._api_url, self._api_parameters = _options(config, "api_database")
        self._base_url, self._cell_parameters = _options(config, "database")
        self._placement_url, self._placement_parameters = _options(config, "placement_database")
        if not self._api_url:
            raise InvalidInput("[api_database] connection is not set; give the nova.conf of a nova-scheduler")

    def api(self, *, writable: bool = False) -> Database:
        return Database("Nova's API database", self._api_url, self._api_parameters, writable=writable)

    def cell(self, uuid: str, template: str, *, writable: bool = False) -> Database:
        name = f"the database of the cell {uuid}"
        if "{" in template and not self._base_url:
            raise InvalidInput(f"The URL of {name} is a template, which needs [database] connection")
        return Database(name, filled(template, self._base_url), self._cell_parameters, writable=writable)

    def of_the_service_list(self) -> Database:
        """Return the database in which nova-scheduler has its row, which is usually that of cell0."""
        if not self._base_url:
            raise InvalidInput(
                "[database] connection is not set; set it, or [nova_service] heartbeat = false"
            )
        return Database("Nova's database", self._base_url, self._cell_parameters, writable=True)

    def placement(self) -> Database | None:
        url, parameters = self._placement_url, self._placement_parameters
        return Database("Placement's database", url, parameters) if url else None


def filled(template: str, base_url: str) -> str:
    """Fill in a cell's URL from `base_url`. As in Nova, a bad template stays as it is."""
    try:
        base = urlparse(base_url)
        names = ("scheme", "username", "password", "hostname", "port", "query", "fragment")
        return template.format(path=base.path.lstrip("/"), **{name: getattr(base, name) for name in names})
    except (LookupError, ValueError, AttributeError):
        return template


def _options(config: Config, section: str) -> tuple[str, str]:
    options = [cfg.StrOpt("connection", secret=True), cfg.StrOpt("connection_parameters", secret=True)]
    config.oslo.register_opts(options, section)
    try:
        return config.oslo[section].connection or "", config.oslo[section].connection_parameters or ""
    except (cfg.Error, ValueError):
        raise InvalidInput(f"[{section}] connection is not valid; write $$ for a dollar sign") from None


def _engine(text: str, writable: bool) -> sa.Engine:
    url = sa.make_url(text).difference_update_query(["plugin"])  # those are installed beside Nova
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    timeouts = _TIMEOUTS.get(url.get_driver_name(), {})
    engine = sa.create_engine(
        url,
        isolation_level="AUTOCOMMIT",  # or a connection would go on seeing one moment
        pool_recycle=3600,
        hide_parameters=True,
        connect_args={name: seconds for name, seconds in timeouts.items() if name not in url.query},
    )

    def forbid_writes(connection: Any, _: object) -> None:
        with closing(connection.cursor()) as cursor:
            cursor.execute(_READ_ONLY[url.get_backend_name()])

    if not writable and url.get_backend_name() in _READ_ONLY:
        sa.event.listen(engine, "connect", forbid_writes)
    return engine


def _cause(error: Exception) -> str:
    if not isinstance(error, sa.exc.DBAPIError) or not error.orig:
        return type(error).__name__
    # Drivers quote the host and the user, where a password that was not percent-encoded ends up.
    text = " ".join(map(str, error.orig.args))
    return re.sub(r"""(?<!\w)['"].*['"]""", "…", text, flags=re.DOTALL)[:200]
