"""Tools that deploy Nova look for nova-scheduler in its service list, so --nova keeps that row up."""

import uuid
from datetime import timedelta

import sqlalchemy as sa

from scheduler_daemon.openstack.cell_tables import utc_now
from scheduler_daemon.openstack.databases import Database, table
from scheduler_daemon.openstack.poller import Poller

_BINARY = "nova-scheduler"

_services = table(
    "services",
    "uuid host binary topic version report_count disabled forced_down"
    " last_seen_up created_at updated_at deleted",
)
# nova-scheduler refuses to start if every row of its own is newer than it, so claim no more than Nova's.
_NOVAS_VERSION = sa.select(sa.func.min(_services.c.version)).where(
    _services.c.binary == "nova-conductor",
    _services.c.deleted == 0,
    _services.c.last_seen_up >= sa.bindparam("since"),
)


class ServiceRow(Poller):
    def __init__(self, database: Database, host: str, interval: float, down_time: float) -> None:
        super().__init__("Nova's service list", pause=interval)
        self._database, self._host, self._down_time = database, host, timedelta(seconds=down_time)

    def step(self) -> bool:
        now, column = utc_now(), _services.c
        ((version,),) = self._database.rows(_NOVAS_VERSION, since=now - self._down_time)
        values = {"last_seen_up": now, "updated_at": now, **({"version": version} if version else {})}
        beat = sa.update(_services).values(report_count=column.report_count + 1, **values)
        if not self._database.write(
            beat.where(column.host == self._host, column.binary == _BINARY, column.deleted == 0)
        ):
            identity = {
                "uuid": str(uuid.uuid4()),
                "host": self._host,
                "binary": _BINARY,
                "topic": "scheduler",
            }
            fresh = {
                "report_count": 1,
                "disabled": False,
                "forced_down": False,
                "deleted": 0,
                "created_at": now,
            }
            self._database.write(sa.insert(_services).values({"version": 0, **identity, **fresh, **values}))
        return False

    def close(self) -> None:
        self._database.close()
