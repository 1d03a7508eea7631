"""Private Redis and RabbitMQ servers, each on a free loopback port with a folder of its own."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import amqp
import kombu
import redis

from tests.harness.processes import Process, accepts_connections, free_port


class MissingServer(Exception):
    pass


def find_program(name):
    # Debian's /usr/sbin/rabbitmq-* are wrappers that change user and use the system's folders.
    path = os.pathsep.join(["/usr/lib/rabbitmq/bin", os.environ.get("PATH", ""), "/usr/sbin"])
    if found := shutil.which(name, path=path):
        return found
    raise MissingServer(f"{name} is not installed; see bindep.txt")


class RedisServer:
    def __init__(self, folder, *options):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, socket_timeout=10, protocol=2)
        self._command = [
            find_program("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--save",
            "",
            "--hz",  # how soon it notices that a save has ended
            "100",
            *options,
        ]
        self.start()

    def start(self):
        self.process = Process([*self._command, "--dir", self.folder], self.folder / "redis.log")
        self.process.wait_until(self._answers, "Redis to answer")

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.RedisError:
            return False

    def stop(self):
        self.process.kill()

    def forget(self):
        """While it is stopped: delete what it had saved."""
        shutil.rmtree(self.folder / "appendonlydir", ignore_errors=True)
        for name in ("appendonly.aof", "dump.rdb"):
            (self.folder / name).unlink(missing_ok=True)


class SentinelServer:
    def __init__(self, folder, primary_port, *lines):
        self.port = free_port()
        self.client = redis.Redis(port=self.port, host="127.0.0.1", password="watch", protocol=2)
        Path(folder).mkdir(parents=True, exist_ok=True)
        settings = [
            "bind 127.0.0.1",
            f"port {self.port}",
            "requirepass watch",
            f"sentinel monitor scheduler 127.0.0.1 {primary_port} 1",
            "sentinel down-after-milliseconds scheduler 1000",
            "sentinel failover-timeout scheduler 3000",
        ]
        (path := Path(folder) / "sentinel.conf").write_text("\n".join([*settings, *lines, ""]))
        self.process = Process(
            [find_program("redis-server"), path, "--sentinel"], path.with_name("sentinel.log")
        )
        self.process.wait_for_log("+monitor")

    def stop(self):
        self.process.kill()


class RabbitServer:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._server = find_program("rabbitmq-server")
        self.port, mapper_port = free_port(), free_port()
        self.url = f"rabbit://guest:guest@127.0.0.1:{self.port}/"
        (self.folder / "plugins").write_text("[].\n")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\ndistribution.listener.interface = 127.0.0.1\n"
        )
        self._env = {
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            # No busy waiting, which would take the cores from what is being tested.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }
        # Erlang would start this itself, and leave it behind.
        self._mapper = Process([find_program("epmd")], self.folder / "epmd.log", self._env)
        self._mapper.wait_until(lambda: accepts_connections(mapper_port), "epmd to listen")
        self.process = None
        try:
            self.start()
        except BaseException:
            self.stop()
            raise

    def start(self):
        self.process = Process([self._server], self.folder / "console.log", self._env)
        self.process.wait_until(lambda: accepts_connections(self.port), "RabbitMQ to listen", seconds=120)

    def restart(self):
        self.process.kill()
        self.start()

    def stop(self):
        if self.process:
            self.process.kill()
        self._mapper.kill()

    def control(self, *arguments):
        command = [find_program("rabbitmqctl"), "-q", *arguments]
        env = {**os.environ, **self._env}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True, timeout=60).stdout

    def connection(self, vhost=""):
        return kombu.Connection(self.url.replace("rabbit://", "amqp://") + vhost)

    def queue_state(self, name):
        """Its waiting messages and its consumers; None if there is no such queue."""
        with self.connection() as connection, suppress(amqp.NotFound):
            return connection.default_channel.queue_declare(name, passive=True)[1:]
        return None

    def clear(self, host="test-host"):
        """Delete the queues and exchanges that outlast a daemon."""
        topics = [
            f"{t}.{p}"
            for t in ("notifications", "versioned_notifications")
            for p in ("info", "warn", "error")
        ]
        with self.connection() as connection:
            for name in ("scheduler", f"scheduler.{host}", *topics):
                connection.default_channel.queue_delete(name)
            for name in ("nova", "scheduler_fanout"):
                connection.default_channel.exchange_delete(name)
