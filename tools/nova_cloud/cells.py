"""The second cell is disabled except in these steps, so that the others know which hosts are offered."""

from tools.nova_cloud.admin import LARGE, SMALL, check
from tools.nova_cloud.cloud import HOSTS, SECOND_HOSTS


def move_between_cells(admin):
    server, source = admin.boot()
    others = [host for host in HOSTS if host != source]
    with admin.second_cell_enabled():
        try:
            for host in others:
                admin.set_service(host, status="disabled")
            admin.expect_agreement()
            admin.act(server, "resize", {"flavorRef": "large"})
            target = admin.settled(server, "VERIFY_RESIZE")
        finally:
            for host in others:
                admin.set_service(host, status="enabled")
        check(target in SECOND_HOSTS, f"went to {target}")
        admin.expect_agreement()  # while each cell has a record of it
        admin.act(server, "confirmResize")
        admin.settled(server, "ACTIVE")
        admin.expect({server: {target: LARGE}})


def move_within_a_disabled_cell(admin):
    with admin.second_cell_enabled():
        server, _ = admin.boot(host=SECOND_HOSTS[0])
    admin.settled(admin.create(host=SECOND_HOSTS[1]), "ERROR")
    admin.act(server, "os-migrateLive", {"host": None, "block_migration": "auto"})
    admin.settled(server, "ACTIVE", away_from=SECOND_HOSTS[0])
    admin.expect({server: {SECOND_HOSTS[1]: SMALL}})


CELLS = [move_between_cells, move_within_a_disabled_cell]
