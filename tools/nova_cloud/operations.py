"""A server's life, one operation at a time. Each starts on an empty cloud."""

import uuid

from tools.nova_cloud import ledgers
from tools.nova_cloud.admin import LARGE, NEW_IMAGE, SMALL, WHOLE, check
from tools.nova_cloud.cloud import HOSTS

OPERATIONS = []


def operation(function):
    OPERATIONS.append(function)
    return function


def _expect_picks(admin, wanted):
    check(admin.picks() == wanted, f"offered {admin.picks()}, not {wanted}")


def _expect_no_valid_host(admin):
    check([call.failure for call in admin.calls()] == ["NoValidHost"], f"answered {admin.calls()}")


@operation
def boot(admin):
    server, host = admin.boot()
    admin.expect({server: {host: SMALL}})
    (pick,) = admin.picks()
    check(pick[0] == host and sorted(pick) == HOSTS, f"offered {pick}")
    _, owner = admin.plane.placement("GET", f"/allocations/{server}")
    check(
        (owner["project_id"], owner["user_id"]) == (admin.project_id, admin.user_id),
        f"the claim belongs to {owner}",
    )


@operation
def boot_named_host(admin):
    server, _ = admin.boot(host="compute2")
    admin.expect({server: {"compute2": SMALL}})


@operation
def boot_forced_host(admin):
    server, _ = admin.boot(availability_zone="nova:compute3")
    admin.expect({server: {"compute3": SMALL}})


@operation
def boot_no_valid_host(admin):
    admin.settled(admin.create("huge"), "ERROR")
    _expect_no_valid_host(admin)
    admin.expect({})


@operation
def multi_create_anti_affinity(admin):
    others = admin.ballast(*HOSTS[1:])
    admin.begin()
    admin.create(group=admin.new_group(), min_count=3, max_count=3)
    hosts = {server: admin.settled(server, "ACTIVE") for server in admin.servers() if server not in others}
    check(sorted(pick[0] for pick in admin.picks()) == HOSTS, f"offered {admin.picks()}")
    admin.expect(others | {server: {host: SMALL} for server, host in hosts.items()})


@operation
def multi_create_too_many(admin):
    admin.create(group=admin.new_group(), min_count=4, max_count=4)
    for server in admin.servers():
        admin.settled(server)
    _expect_no_valid_host(admin)
    admin.expect({})


def _move_cold(admin, action, body, size):
    server, source = admin.boot()
    admin.act(server, action, body)
    target = admin.settled(server, "VERIFY_RESIZE")
    check(target != source, "stayed on its host")
    admin.expect({server: {target: size}, admin.last_migration(server)[0]: {source: SMALL}})
    return server, source, target


@operation
def resize_confirm(admin):
    server, _, target = _move_cold(admin, "resize", {"flavorRef": "large"}, LARGE)
    admin.act(server, "confirmResize")
    admin.settled(server, "ACTIVE")
    admin.expect({server: {target: LARGE}})


@operation
def resize_revert(admin):
    server, source, _ = _move_cold(admin, "resize", {"flavorRef": "large"}, LARGE)
    admin.act(server, "revertResize")
    check(admin.settled(server, "ACTIVE") == source, "did not go back")
    admin.expect({server: {source: SMALL}})


@operation
def resize_no_valid_host(admin):
    server, source = admin.boot()
    admin.begin()
    admin.act(server, "resize", {"flavorRef": "huge"})
    admin.wait_for_migration(server, "error")
    admin.settled(server, "ACTIVE")
    _expect_no_valid_host(admin)
    admin.expect({server: {source: SMALL}})


@operation
def cold_migrate(admin):
    server, _, target = _move_cold(admin, "migrate", None, SMALL)
    admin.act(server, "confirmResize")
    admin.settled(server, "ACTIVE")
    admin.expect({server: {target: SMALL}})


def _move_live(admin, server, source, body=None, **options):
    admin.begin()
    before = admin.allocations()
    admin.act(server, "os-migrateLive", {"host": None, "block_migration": "auto", **(body or {})}, **options)
    target = admin.settled(server, "ACTIVE", away_from=source)
    admin.wait_for_migration(server, "completed")
    admin.expect(before | {server: {target: SMALL}})
    return target


@operation
def live_migrate(admin):
    target = _move_live(admin, *admin.boot())
    _expect_picks(admin, [[target]])


@operation
def live_migrate_in_group(admin):
    group = admin.new_group()
    admin.boot(group=group, host="compute1")
    server, source = admin.boot(group=group, host="compute2")
    admin.ballast("compute3")
    _move_live(admin, server, source)
    _expect_picks(admin, [["compute3"]])


@operation
def live_migrate_retry(admin):
    server, source = admin.boot(metadata={"fail": "precheck"})
    target = _move_live(admin, server, source)
    _expect_picks(admin, [[host for host in HOSTS if host not in (source, target)], [target]])


@operation
def live_migrate_forced(admin):
    server, source = admin.boot()
    target = next(host for host in HOSTS if host != source)
    _move_live(admin, server, source, {"host": target, "force": True}, version="2.67")
    check(not admin.calls(), "the scheduler was asked")


@operation
def rebuild_new_image(admin):
    server, host = admin.boot()
    admin.begin()
    admin.act(server, "rebuild", {"imageRef": NEW_IMAGE})
    admin.settled(server, "ACTIVE")
    _expect_picks(admin, [[host]])
    check(not admin.writes(), f"wrote to Placement: {admin.writes()}")
    admin.expect({server: {host: SMALL}})


@operation
def shelve_unshelve(admin):
    server, _ = admin.boot()
    admin.act(server, "shelve")
    admin.settled(server, "SHELVED_OFFLOADED")
    admin.expect({})
    admin.act(server, "unshelve")
    admin.expect({server: {admin.settled(server, "ACTIVE"): SMALL}})


@operation
def build_on_alternate(admin):
    server, host = admin.boot(metadata={"fail": "spawn"})
    check([pick[1:2] for pick in admin.picks()] == [[host]], f"offered {admin.picks()}, built on {host}")
    admin.expect({server: {host: SMALL}})


@operation
def delete(admin):
    admin.boot()
    admin.delete_all()
    admin.expect({})


@operation
def boot_into_freed_room(admin):
    """A mirror that lags must not refuse room that Placement already has."""
    admin.create("whole", min_count=3, max_count=3)
    held = {server: {admin.settled(server, "ACTIVE"): WHOLE} for server in admin.servers()}
    admin.expect(held)
    gone, freed = held.popitem()
    admin.nova("DELETE", f"/servers/{gone}")
    admin.expect_in_placement(held)
    admin.expect(held | {admin.boot(flavor="whole")[0]: freed})


@operation
def boot_past_outside_claims(admin):
    """Nor offer room that someone else has just taken, as the conductor does for alternates."""
    providers = ledgers.providers(admin.plane.database)
    outsiders = {str(uuid.uuid4()): host for host in HOSTS if host != "compute2"}
    owner = {"project_id": admin.project_id, "user_id": admin.user_id, "consumer_generation": None}
    try:
        for consumer, host in outsiders.items():
            claim = {"allocations": {providers[host]: {"resources": WHOLE}}, **owner}
            admin.plane.placement("PUT", f"/allocations/{consumer}", claim)
        server, _ = admin.boot()
        admin.expect(
            {server: {"compute2": SMALL}} | {each: {host: WHOLE} for each, host in outsiders.items()}
        )
    finally:
        for consumer in outsiders:
            admin.plane.placement("DELETE", f"/allocations/{consumer}")


@operation
def disable_service(admin):
    try:
        for host in HOSTS[:2]:
            admin.set_service(host, status="disabled")
        admin.create(min_count=3, max_count=3)  # at once: an operator does not wait for a mirror
        hosts = {server: admin.settled(server, "ACTIVE") for server in admin.servers()}
        check([*hosts.values()] == [HOSTS[2]] * 3, f"landed on {[*hosts.values()]}")
        admin.expect({server: {HOSTS[2]: SMALL} for server in hosts})
    finally:
        for host in HOSTS[:2]:
            admin.set_service(host, status="enabled")


@operation
def aggregate_add_host(admin):
    zone = {"aggregate": {"name": "edge", "availability_zone": "edge"}}
    path = f"/os-aggregates/{admin.nova('POST', '/os-aggregates', zone)['aggregate']['id']}"
    admin.nova("POST", f"{path}/action", {"add_host": {"host": "compute2"}})
    try:
        server, _ = admin.boot(availability_zone="edge")
        _expect_picks(admin, [["compute2"]])
        admin.expect({server: {"compute2": SMALL}})
    finally:
        admin.delete_all()
        admin.nova("POST", f"{path}/action", {"remove_host": {"host": "compute2"}})
        admin.nova("DELETE", path)


@operation
def evacuate(admin):
    server, source = admin.boot()
    admin.plane.kill(source)
    try:
        admin.set_service(source, forced_down=True)
        admin.act(server, "evacuate", {})
        target = admin.settled(server, "ACTIVE", away_from=source)
        admin.wait_for_migration(server, "done")
        admin.expect({server: {source: SMALL, target: SMALL}})
    finally:
        admin.cloud.start_computes(source)
        admin.set_service(source, forced_down=False)
    admin.expect({server: {target: SMALL}})
