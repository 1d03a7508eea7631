"""Members of one anti-affinity group, booted by separate requests at the same moment."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tools.nova_cloud.admin import SMALL, check
from tools.nova_cloud.cloud import HOSTS


def _race(admin, members, most, rounds):
    # Were the group's rule not kept, the weighers would send every member to the one empty host.
    others = admin.ballast(*HOSTS[1:]) if most == 1 else {}
    for _ in range(rounds):
        admin.begin()
        group = admin.new_group(**({"max_server_per_host": most} if most > 1 else {}))
        with ThreadPoolExecutor(members) as pool:
            servers = list(pool.map(lambda each: admin.create(group=each), [group] * members))
        hosts = {server: host for server in servers if (host := admin.settled(server))}
        wanted = dict.fromkeys(HOSTS, most)
        picked = Counter(pick[0] for pick in admin.picks())
        check(picked == wanted, f"picked {dict(picked)}")
        failures = [call.failure for call in admin.calls() if call.failure]
        check(failures == ["NoValidHost"] * (members - picked.total()), f"the others got {failures}")
        check(Counter(hosts.values()) == wanted, f"built on {[*hosts.values()]}")
        admin.expect(others | {server: {host: SMALL} for server, host in hosts.items()})
        for server in servers:
            admin.nova("DELETE", f"/servers/{server}")
        admin.expect(others)
    return f"{rounds} rounds of {members} boots, {rounds * most * len(HOSTS)} picks, none over {most} a host"


def race_for_every_host(admin):
    return _race(admin, members=3, most=1, rounds=9)


def race_with_too_many(admin):
    return _race(admin, members=12, most=1, rounds=2)


def race_for_four_a_host(admin):
    return _race(admin, members=12, most=4, rounds=2)


RACES = [race_for_every_host, race_with_too_many, race_for_four_a_host]
