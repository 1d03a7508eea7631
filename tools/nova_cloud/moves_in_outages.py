"""Each kind of move while Redis, Placement or the sync is away. Nova must clean up, and learn nothing."""

import os
import signal
from contextlib import contextmanager
from functools import partial

from scheduler_daemon import api
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.unconfirmed_writes import watch_writes
from tools.nova_cloud.admin import LARGE, SMALL, check
from tools.nova_cloud.cloud import HOSTS

GENERIC = "No valid host was found. There are not enough hosts available."
SYNC = "scheduler-nova-sync"


@contextmanager
def redis_away(admin):
    admin.plane.redis.stop()
    try:
        yield
    finally:
        admin.plane.redis.start()


@contextmanager
def placement_away(admin):
    """It stops at the scheduler's write, since Nova itself needs it before that."""
    (trap := admin.plane.folder / "trap-before").touch()
    try:
        yield
    finally:
        trap.unlink(missing_ok=True)
        os.killpg(admin.plane.processes["placement"].popen.pid, signal.SIGCONT)
    store = Store(api.Config([admin.cloud.config_file]).settings)
    admin.until("the watch for late writes to end", lambda: not watch_writes(store), 60)


@contextmanager
def sync_away(admin):
    """It last saw every host disabled, so the scheduler cannot answer without it."""
    for host in HOSTS:
        admin.set_service(host, status="disabled")
    config = api.Config([admin.cloud.config_file])
    admin.until(
        "the sync to see the hosts disabled",
        lambda: all("COMPUTE_STATUS_DISABLED" in each.report.traits for each in api.dump_fleet(config).nodes),
    )
    admin.plane.processes.pop(SYNC).stop()
    try:
        for host in HOSTS:
            admin.set_service(host, status="enabled")
        yield
    finally:
        admin.plane.start_command(SYNC, admin.cloud.config_file).wait_for_log("Ready:")


def _fail(admin, outage, server, action, body):
    admin.begin()
    with outage(admin):
        admin.act(server, action, body)
        admin.until("the request", admin.cloud.tap.calls)
        answers = [(call.failure, call.text) for call in admin.calls()]
    check(answers == [("NoValidHost", GENERIC)], f"answered {answers}")


def evacuate(admin, outage):
    server, source = admin.boot()
    admin.plane.kill(source)
    try:
        admin.set_service(source, forced_down=True)
        _fail(admin, outage, server, "evacuate", {})
        # With any other status, the source would destroy the guest when it returns.
        admin.wait_for_migration(server, "error")
    finally:
        admin.cloud.start_computes(source)
        admin.set_service(source, forced_down=False)
    check(admin.settled(server) == source, "left its host")
    admin.expect({server: {source: SMALL}})


def resize(admin, outage):
    server, source = admin.boot()
    _fail(admin, outage, server, "resize", {"flavorRef": "large"})
    admin.wait_for_migration(server, "error")
    check(admin.settled(server, "ACTIVE") == source, "left its host")
    admin.expect({server: {source: SMALL}})


def live_migrate(admin, outage):
    server, source = admin.boot()
    _fail(admin, outage, server, "os-migrateLive", {"host": None, "block_migration": "auto"})
    admin.wait_for_migration(server, "error")
    check(admin.settled(server, "ACTIVE") == source, "left its host")
    admin.expect({server: {source: SMALL}})


def unshelve(admin, outage):
    server, _ = admin.boot()
    admin.act(server, "shelve")
    admin.settled(server, "SHELVED_OFFLOADED")
    _fail(admin, outage, server, "unshelve", None)
    admin.settled(server, "SHELVED_OFFLOADED")
    admin.expect({})
    admin.act(server, "unshelve")
    admin.expect({server: {admin.settled(server, "ACTIVE"): SMALL}})


def resize_waits_for_a_sync_that_restarts(admin):
    server, _ = admin.boot()
    admin.begin()
    with sync_away(admin):
        admin.act(server, "resize", {"flavorRef": "large"})
        admin.until("the request", admin.cloud.tap.calls)
    target = admin.settled(server, "VERIFY_RESIZE")
    admin.act(server, "confirmResize")
    admin.expect({server: {target: LARGE}})


MOVES_IN_OUTAGES = {
    f"{move.__name__}_with_{outage.__name__}": partial(move, outage=outage)
    for move in (evacuate, resize, live_migrate, unshelve)
    for outage in (redis_away, placement_away, sync_away)
} | {"resize_waits_for_a_sync_that_restarts": resize_waits_for_a_sync_that_restarts}
