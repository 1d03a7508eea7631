import shlex

from scheduler_daemon import api
from tests.harness.processes import run_command
from tools.nova_cloud.admin import check
from tools.nova_cloud.cloud import HOSTS


def drain_by_plan(admin):
    """Each command that the plan prints is carried out through Nova's API."""
    source, group, config_file = HOSTS[0], admin.new_group(), admin.cloud.config_file
    members = [admin.boot(group=group, host=host)[0] for host in HOSTS[:2]]
    admin.ballast(HOSTS[2])  # so that the weighers alone would send the member to the other one's host
    servers = [members[0], admin.boot(flavor="large", host=source)[0]]
    admin.expect_agreement()
    admin.until(
        "their requests", lambda: api.dump_fleet(api.Config([config_file])).boot_records.keys() >= {*servers}
    )
    result = run_command("schedctl", "plan", "drain", source, "--commands", "--config-file", config_file)
    check(result.returncode == 0 and "no request" not in result.stderr, result.stdout + result.stderr)
    targets = {}
    for words in filter(None, (shlex.split(line, comments=True) for line in result.stdout.splitlines())):
        server, host, version = (
            words[-1],
            *(words[words.index(each) + 1] for each in ("--host", "--os-compute-api-version")),
        )
        admin.act(server, "os-migrateLive", {"host": host, "block_migration": "auto"}, version=version)
        targets[server] = admin.settled(server, "ACTIVE", away_from=source)
        check(targets[server] == host, f"went to {targets[server]}, not {host}")
    check(targets == dict(zip(servers, (HOSTS[2], HOSTS[1]), strict=True)), f"moved {targets}")
    admin.expect_agreement()
