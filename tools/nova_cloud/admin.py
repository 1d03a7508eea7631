"""What an administrator does to the cloud, and sees of it."""

import json
import time
from contextlib import contextmanager

from tools.nova_cloud import ledgers
from tools.nova_cloud.control_plane import SECOND_CELL
from tools.nova_cloud.http_calls import http

IMAGE, NEW_IMAGE = "11111111-aaaa-4aaa-8aaa-111111111111", "22222222-aaaa-4aaa-8aaa-222222222222"
SMALL = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
LARGE = {"VCPU": 2, "MEMORY_MB": 2048, "DISK_GB": 2}
WHOLE = {**SMALL, "MEMORY_MB": 65536 - 512}  # all that a host does not reserve
BALLAST = {"VCPU": 32, "MEMORY_MB": 63000, "DISK_GB": 1}
_FLAVORS = {
    "small": SMALL,
    "large": LARGE,
    "whole": WHOLE,
    "ballast": BALLAST,
    "huge": {**SMALL, "VCPU": 999},
}
_HOST = "OS-EXT-SRV-ATTR:host"


class Failed(Exception):
    pass


def check(condition, complaint):
    if not condition:
        raise Failed(complaint)


class Admin:
    def __init__(self, cloud):
        self.cloud, self.plane = cloud, cloud.plane
        self.project_id, self.user_id = self.plane.keystone.project_id, self.plane.keystone.user_id
        self._writes_before = 0

    def until(self, what, probe, seconds=90):
        """The first true value of `probe`. `what` may be a function, which is asked on failure."""
        deadline = time.monotonic() + seconds
        while not (value := probe()):
            if time.monotonic() > deadline:
                raise Failed(f"waited {seconds} s for {what() if callable(what) else what}")
            for name, process in self.plane.processes.items():
                if process.popen.poll() is not None:
                    raise Failed(f"{name} ended:\n{process.log[-3000:]}")
            time.sleep(0.3)  # each look costs Nova's API time that the operation needs
        return value

    def nova(self, method, path, body=None, version="2.94", allow=()):
        headers = {
            "X-Auth-Token": self.plane.keystone.token,
            "OpenStack-API-Version": f"compute {version}",
        }
        status, reply = http(method, f"{self.plane.url('api')}/v2.1{path}", body, headers)
        check(status < 400 or status in allow, f"{method} {path}: {status} {reply}")
        return reply

    def create_flavors(self):
        for name, size in _FLAVORS.items():
            amounts = {"vcpus": size["VCPU"], "ram": size["MEMORY_MB"], "disk": size["DISK_GB"]}
            self.nova("POST", "/flavors", {"flavor": {"id": name, "name": name, **amounts}})

    def new_group(self, **rules):
        group = {"name": "apart", "policy": "anti-affinity", **({"rules": rules} if rules else {})}
        return self.nova("POST", "/os-server-groups", {"server_group": group})["server_group"]["id"]

    def set_service(self, host, **fields):
        (service,) = self.nova("GET", f"/os-services?binary=nova-compute&host={host}")["services"]
        self.nova("PUT", f"/os-services/{service['id']}", fields)

    @contextmanager
    def second_cell_enabled(self):
        def set_disabled(value):
            self.plane.database.query(
                "update nova_api.cell_mappings set disabled = %s where uuid = %s", value, SECOND_CELL
            )
            self.expect_agreement()

        set_disabled(False)
        try:
            yield
        finally:
            set_disabled(True)

    def servers(self):
        return [server["id"] for server in self.nova("GET", "/servers")["servers"]]

    def create(self, flavor="small", group=None, **fields):
        server = {"name": "vm", "imageRef": IMAGE, "flavorRef": flavor, "networks": "none", **fields}
        hints = {"os:scheduler_hints": {"group": group}} if group else {}
        return self.nova("POST", "/servers", {"server": server, **hints})["server"]["id"]

    def settled(self, server, status=None, away_from=None):
        """The server's host, once it is idle in that status, or in any."""

        def idle():
            seen = self.nova("GET", f"/servers/{server}")["server"]
            if seen["status"] == "ERROR":
                check(status in (None, "ERROR"), f"ERROR: {seen.get('fault', {}).get('message')}")
            there = seen["status"] == status if status else seen["status"] != "BUILD"
            moved = away_from is None or seen[_HOST] != away_from
            return there and moved and not seen["OS-EXT-STS:task_state"] and seen

        return self.until(f"{server} to be {status or 'built'}", idle)[_HOST]

    def boot(self, **fields):
        server = self.create(**fields)
        return server, self.settled(server, "ACTIVE")

    def ballast(self, *hosts):
        """Load these hosts, so that the weighers alone would avoid them."""
        return {self.boot(flavor="ballast", host=host)[0]: {host: BALLAST} for host in hosts}

    def act(self, server, action, body=None, **options):
        self.nova("POST", f"/servers/{server}/action", {action: body}, **options)

    def delete_all(self):
        for server in self.servers():
            self.nova("DELETE", f"/servers/{server}", allow=(404,))
        self.until("the deletions", lambda: not self.servers())

    def last_migration(self, server):
        """Its UUID and status."""
        statement = "select uuid, status from nova_cell1.migrations where instance_uuid = %s order by id desc"
        return next(iter(self.plane.database.query(statement, server)), (None, None))

    def wait_for_migration(self, server, status):
        self.until(f"the migration to be {status}", lambda: self.last_migration(server)[1] == status)

    def allocations(self):
        return ledgers.allocations(self.plane.database)

    def expect_in_placement(self, wanted):
        self.until(
            lambda: f"Placement to hold {wanted}, not {self.allocations()}",
            lambda: self.allocations() == wanted,
            30,
        )

    def expect(self, wanted):
        """Placement comes to hold these allocations and no others, and Redis agrees."""
        self.expect_in_placement(wanted)
        self.expect_agreement()
        check(self.allocations() == wanted, f"Placement went on to hold {self.allocations()}")

    def expect_agreement(self):
        def differences():
            return ledgers.differences(self.plane.database, self.cloud.config_file)

        self.until(lambda: f"Redis to agree with Placement: {differences()}", lambda: not differences(), 30)

    def begin(self):
        """Calls and writes are counted from here."""
        self.cloud.tap.forget()
        self._writes_before = len(self._journal())

    def calls(self):
        tap = self.cloud.tap
        self.until("the scheduler's replies", lambda: all(call.answered for call in tap.calls()))
        return tap.calls()

    def picks(self):
        return [pick for call in self.calls() for pick in call.picks]

    def writes(self):
        return self._journal()[self._writes_before :]

    def _journal(self):
        whole_lines = (self.plane.folder / "journal").read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]
