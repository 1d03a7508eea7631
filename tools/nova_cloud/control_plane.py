"""What any scheduler of a Nova cloud needs: the broker, the databases and Placement, and our Redis."""

import os
import signal
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness.deployment import write_config
from tests.harness.processes import Process, accepts_connections, command_path, free_port
from tests.harness.servers import RabbitServer, RedisServer
from tools.nova_cloud.http_calls import http
from tools.nova_cloud.keystone import Keystone
from tools.nova_cloud.mariadb import MariaDbServer

ROOT = Path(__file__).parents[2]
CELL = "11111111-1111-4111-8111-111111111111"
SECOND_CELL = "22222222-2222-4222-8222-222222222222"
START_SECONDS = 1800  # nova-scheduler reads every instance as it starts
_STUBBED = ("glance", "neutron", "keystone", "cyborg", "manila", "ironic")


@contextmanager
def control_plane(whole=False, keep=False, openstack=sys.prefix):
    """In a temporary folder, which `keep` leaves behind for its logs."""
    with ExitStack() as cleanup:
        if keep:
            folder = tempfile.mkdtemp(prefix="nova-cloud-")
        else:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nova-cloud-"))
        yield ControlPlane(Path(folder), cleanup, whole, Path(openstack))


def exit_on_sigterm():
    """So that what was started is stopped."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


class ControlPlane:
    """A `whole` one has Keystone, a second cell, and a Placement that can be caught in the middle of a write.

    `openstack` is the virtual environment that has Nova, Placement and Keystone.
    """

    def __init__(self, folder, cleanup, whole, openstack):
        self.folder, self.cleanup, self._is_whole, self._openstack = folder, cleanup, whole, openstack
        self.processes = {}
        self.ports = {name: free_port() for name in ("placement", "api", "stubs", "keystone")}
        self.database = MariaDbServer(folder / "mariadb")
        cleanup.callback(self.database.stop)
        self.redis = RedisServer(folder / "redis", "--appendonly", "yes")
        cleanup.callback(self.redis.stop)
        self.rabbit = RabbitServer(folder / "rabbit")
        cleanup.callback(self.rabbit.stop)
        cleanup.callback(self._kill_all)
        for name in ("nova_api", "nova_cell0", "nova_cell1", "nova_cell2", "placement", "keystone"):
            self.database.query(f"create database {name}")
        self.keystone = Keystone(self) if whole else None
        self._create_tables()
        self.start_placement()

    def program(self, name):
        return self._openstack / "bin" / name

    def release(self):
        (found,) = self._openstack.glob("lib/*/site-packages/nova-*.dist-info")
        return found.stem.removeprefix("nova-")

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}"

    def nova_conf(self, name, databases=True, cell="cell1", **more):
        """Write one service's nova.conf, and return its path."""
        (home := self.folder / name).mkdir(exist_ok=True)
        stubs = self.url("stubs")
        sections = {
            "DEFAULT": {
                "host": name,
                "my_ip": "127.0.0.1",
                "transport_url": self._broker_of(cell),
                "state_path": home,
                "compute_driver": "failing.Driver",
            },
            **{service: _client_options(f"{stubs}/{service}", "stub") for service in _STUBBED},
            "placement": self.keystone.credentials(name)
            if self.keystone
            else _client_options(self.url("placement"), "admin"),
            "cinder": {"endpoint_template": f"{stubs}/cinder/v3/%(project_id)s"},
            "barbican": {"barbican_endpoint": f"{stubs}/barbican", "auth_endpoint": f"{stubs}/keystone"},
            "oslo_concurrency": {"lock_path": home},
            "quota": {"driver": "nova.quota.NoopQuotaDriver"},
            "vnc": {"enabled": "false"},
            "conductor": {"workers": 1},
            "scheduler": {"workers": 2},
        }
        if databases:
            sections["api_database"] = {"connection": self.database.url("nova_api")}
            sections["database"] = {"connection": self.database.url(f"nova_{cell}")}
        for section, options in more.items():
            sections.setdefault(section, {}).update(options)
        return write_config(home / "nova.conf", sections)

    def _broker_of(self, cell):
        """The first cell shares the top conductor's virtual host."""
        return self.rabbit.url + "cell2" * (cell == "cell2")

    def start(self, name, *command, **env):
        # oslo.config takes options from OS_* variables, which might name a real cloud.
        hidden = [f"--unset={each}" for each in os.environ if each.startswith("OS_") and each not in env]
        env = {
            "PYTHONPATH": ROOT,
            "PYTHONWARNINGS": "ignore",
            "NOVA_CLOUD_FOLDER": self.folder,
            "no_proxy": "127.0.0.1",
            **env,
        }
        self.processes[name] = Process(
            ["env", *hidden, *command], self.folder / f"{name}.log", {k: str(v) for k, v in env.items()}
        )
        return self.processes[name]

    def start_command(self, command, config_file, name=None):
        return self.start(name or command, command_path(command), "--config-file", config_file)

    def start_openstack(self, command, config_file, name=None):
        return self.start(name or command, self.program(command), "--config-file", config_file)

    def finish(self, name):
        process = self.processes[name]
        if process.popen.wait(START_SECONDS):
            raise RuntimeError(f"{name} failed:\n{process.log[-3000:]}")
        del self.processes[name]

    def kill(self, name):
        """Not SIGTERM, on which Nova's services may take minutes."""
        self.processes.pop(name).kill()

    def _kill_all(self):
        for name in reversed(list(self.processes)):
            self.kill(name)

    def serve(self, name, application, *options, **env):
        address = f"127.0.0.1:{self.ports[name]}"
        command = [self.program("gunicorn"), "--timeout", 300, "--bind", address]
        env["HOME"] = env["XDG_RUNTIME_DIR"] = self.folder / f"{name}-home"  # for gunicorn's control socket
        env["HOME"].mkdir(exist_ok=True)
        return self.start(name, *command, *options, f"tools.nova_cloud.wsgi:{application}()", **env)

    def start_placement(self):
        application = "watched_placement" if self._is_whole else "placement"
        process = self.serve(
            "placement",
            application,
            "--workers",
            2,
            OS_PLACEMENT_CONFIG_DIR=self.folder,
            NOVA_CLOUD_KEYSTONE=self.url("keystone"),
        )
        process.wait_until(lambda: accepts_connections(self.ports["placement"]), "Placement to listen")
        process.wait_for_log("Placement is loaded", times=2, seconds=START_SECONDS)

    def placement(self, method, path, body=None):
        headers = {"X-Auth-Token": self.keystone.token, "OpenStack-API-Version": "placement 1.36"}
        return http(method, self.url("placement") + path, body, headers)

    def start_nova_manage(self, *arguments):
        self.start(
            "manage", self.program("nova-manage"), "--config-file", self.nova_conf("manage"), *arguments
        )

    def consumers(self, queue, vhost=""):
        with self.rabbit.connection(vhost) as connection:
            try:
                return connection.default_channel.queue_declare(queue, passive=True).consumer_count
            except connection.channel_errors:
                return 0

    def _create_tables(self):
        placement_conf = write_config(
            self.folder / "placement.conf",
            {
                "api": {"auth_strategy": "keystone" if self.keystone else "noauth2"},
                "keystone_authtoken": self.keystone.middleware_options() if self.keystone else {},
                "placement_database": {"connection": self.database.url("placement")},
            },
        )
        manage = [self.program("placement-manage"), "--config-file", placement_conf]
        self.start("placement-manage", *manage, "db", "sync")
        self.start_nova_manage("api_db", "sync")
        self.finish("manage")
        cells = [(str(uuid.UUID(int=0)), "cell0", "none:///"), (CELL, "cell1", self.rabbit.url)]
        if self._is_whole:
            cells.append((SECOND_CELL, "cell2", self._broker_of("cell2")))
            self.rabbit.control("add_vhost", "cell2")
            self.rabbit.control("set_permissions", "-p", "cell2", "guest", ".*", ".*", ".*")
        self.database.insert(
            "nova_api.cell_mappings",
            (
                {
                    "uuid": cell,
                    "name": name,
                    "transport_url": broker,
                    "database_connection": self.database.url(f"nova_{name}"),
                    "disabled": name == "cell2",
                }
                for cell, name, broker in cells
            ),
        )
        self.start_nova_manage("db", "sync")
        self.finish("manage")
        if self._is_whole:
            config_file = self.nova_conf("manage", cell="cell2")
            self.start(
                "manage",
                self.program("nova-manage"),
                "--config-file",
                config_file,
                "db",
                "sync",
                "--local_cell",
            )
            self.finish("manage")
        self.finish("placement-manage")


def _client_options(endpoint, token):
    return {"auth_type": "admin_token", "token": token, "endpoint": endpoint, "endpoint_override": endpoint}
