"""Nova's API, conductor and computes on a control plane, with our two services as the scheduler."""

import shutil
import sys
from pathlib import Path

from tests.harness.processes import wait_for
from tools.nova_cloud.control_plane import START_SECONDS
from tools.nova_cloud.tap import Tap

HOSTS = ["compute1", "compute2", "compute3"]
SECOND_HOSTS = ["compute4", "compute5"]  # in the second cell
PLACEMENT_TIMEOUT = 5


class Cloud:
    def __init__(self, plane, reads_in_bulk):
        bulk = (
            {"placement_database": {"connection": plane.database.url("placement")}} if reads_in_bulk else {}
        )
        self.plane = plane
        self.tap = Tap(plane.rabbit)
        plane.cleanup.callback(self.tap.close)
        self.config_file = plane.nova_conf(
            "scheduler", placement={"timeout": PLACEMENT_TIMEOUT}, store={"url": plane.redis.url}, **bulk
        )

    def start_nova(self):
        plane = self.plane
        plane.start("stubs", sys.executable, "-m", "tools.nova_cloud.stubs", plane.ports["stubs"])
        home = plane.nova_conf("api", keystone_authtoken=plane.keystone.middleware_options()).parent
        shutil.copy(Path(__file__).with_name("api-paste.ini"), home)
        (home / "policy.yaml").write_text('"compute:servers:resize:cross_cell": "@"\n')
        # Before release 32, Nova's API runs only on eventlet.
        threads = (
            ["--worker-class", "eventlet"] if int(plane.release().split(".")[0]) < 32 else ["--threads", 12]
        )
        plane.serve("api", "nova_api", *threads, OS_NOVA_CONFIG_DIR=home)
        plane.start_openstack("nova-conductor", plane.nova_conf("conductor"))
        plane.start_openstack("nova-conductor", plane.nova_conf("conductor2", cell="cell2"), "conductor2")
        self._wait_for_consumer("nova-conductor", "conductor")
        self._wait_for_consumer("conductor2", "conductor", "cell2")
        self.start_computes(*HOSTS, *SECOND_HOSTS)
        wait_for(
            lambda: (
                len(plane.database.query("select id from placement.inventories"))
                == 3 * len(HOSTS + SECOND_HOSTS)
            ),
            "the computes' inventories",
            START_SECONDS,
        )
        plane.start_nova_manage("cell_v2", "discover_hosts")
        plane.finish("manage")

    def start_computes(self, *hosts):
        for host in hosts:
            config_file = self.plane.nova_conf(
                host, databases=False, cell="cell2" if host in SECOND_HOSTS else "cell1"
            )
            self.plane.start(
                host,
                self.plane.program("python"),
                "-m",
                "tools.nova_cloud.compute",
                "--config-file",
                config_file,
            )
        for host in hosts:
            self._wait_for_consumer(host, f"compute.{host}", "cell2" * (host in SECOND_HOSTS))

    def start_scheduler(self):
        for command in ("scheduler-nova-sync", "scheduler-daemon"):
            self.plane.start_command(command, self.config_file).wait_for_log("Ready:", seconds=START_SECONDS)

    def _wait_for_consumer(self, name, queue, vhost=""):
        self.plane.processes[name].wait_until(
            lambda: self.plane.consumers(queue, vhost), f"{name} to listen", START_SECONDS
        )
