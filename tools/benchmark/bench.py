"""The servers, a daemon with its fleet, and the floor beside it."""

import itertools
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import amqp
import psutil

from scheduler_daemon import api
from tests.builders import ROOT
from tests.harness.deployment import Deployment, write_config
from tests.harness.monitoring import Monitor
from tests.harness.processes import Process, wait_for
from tests.harness.servers import RabbitServer, RedisServer
from tools.benchmark import workload


@dataclass
class Side:
    client: api.SchedulerClient
    vhost: str


@dataclass
class Turn:
    rate: float
    milliseconds: list[float]  # of each call
    cpu: dict[str, float]  # milliseconds a call, by process
    answers: list


def cpu_seconds(process):
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


class Bench:
    def __init__(self, options, folder, cleanup):
        self.options, self._folder = options, folder
        self.rabbit = RabbitServer(folder / "rabbit")
        cleanup.callback(self.rabbit.stop)
        self._numbers, self._random = itertools.count(), random.Random(1)
        self._formats = {"notification_format": options.notifications}
        self.floor = self._floor(cleanup)

    def _vhost(self):
        name = f"side{next(self._numbers)}"
        self.rabbit.control("add_vhost", name)
        self.rabbit.control("set_permissions", "-p", name, "guest", ".*", ".*", ".*")
        return name

    def _floor(self, cleanup):
        vhost = self._vhost()
        sections = {"DEFAULT": {"transport_url": self.rabbit.url + vhost}, "notifications": self._formats}
        path = write_config(self._folder / f"{vhost}.conf", sections)
        for _ in range(self.options.workers):
            self.start_module(cleanup, "floor", path)
        return Side(cleanup.enter_context(api.SchedulerClient(api.Config([path]))), vhost)

    def start_module(self, cleanup, name, *arguments):
        command = [sys.executable, "-m", f"tools.benchmark.{name}", *arguments]
        process = Process(
            command, self._folder / f"{name}-{next(self._numbers)}.log", {"PYTHONPATH": str(ROOT)}
        )
        cleanup.callback(process.kill)
        process.wait_for_log("Ready:", seconds=1800)
        return process

    @contextmanager
    def cloud(self, fill, **sections):
        """A daemon on a Redis of its own, after `fill` has put a fleet there."""
        with ExitStack() as cleanup:
            yield Cloud(
                self, self._folder, self._vhost(), cleanup, fill, {"notifications": self._formats, **sections}
            )

    def requests(self, count):
        return [(spec, [uuid]) for spec, uuid in (workload.request(self._random) for _ in range(count))]

    def measure(self, side, requests, callers, watched=None, *, failing=False):
        """The clock runs until the broker has every notification, so a dropped one ends the run."""

        def call(request):
            started, answer = time.perf_counter(), None
            with suppress(*[api.NoValidHost] * failing):
                answer = side.client.select_destinations(*request)
                assert not failing, "a request that should fit nowhere was placed"
            return 1000 * (time.perf_counter() - started), answer

        topics = ["notifications", *["versioned_notifications"] * (self.options.notifications == "both")]
        expected = Counter(
            f"{topic}.{kind}" for topic in topics for kind in ("info", "error" if failing else "info")
        )
        watched = {"broker": psutil.Process(self.rabbit.process.popen.pid), **(watched or {})}
        with self.rabbit.connection(side.vhost) as connection, ThreadPoolExecutor(callers) as pool:
            before = {name: cpu_seconds(process) for name, process in watched.items()}
            started = time.perf_counter()
            latencies, answers = zip(*pool.map(call, requests), strict=True)
            for name, each in expected.items():
                wait_for(
                    lambda name=name, each=each: _depth(connection, name) == each * len(requests),
                    "every notification",
                    pause=0.002,
                )
            seconds = time.perf_counter() - started
            cpu = {
                name: 1000 * (cpu_seconds(each) - before[name]) / len(requests)
                for name, each in watched.items()
            }
            for name in expected:
                connection.default_channel.queue_purge(name)
        return Turn(len(requests) / seconds, list(latencies), cpu, list(answers))


def _depth(connection, queue):
    with suppress(amqp.NotFound):
        return connection.default_channel.queue_declare(queue, passive=True)[1]
    return 0


class Cloud:
    def __init__(self, bench, folder, vhost, cleanup, fill, sections):
        (folder := folder / vhost).mkdir()
        self.cleanup = cleanup
        self.redis = RedisServer(
            folder / "redis",
            "--appendonly",
            "yes",
            "--slowlog-max-len",
            "10000",
            "--slowlog-log-slower-than",
            "1000",
        )
        cleanup.callback(self.redis.stop)
        self.deployment = Deployment(folder, self.redis.url, bench.rabbit.url + vhost)
        cleanup.callback(self.deployment.close)
        self.deployment.configure(**{"scheduler": {"workers": bench.options.workers}, **sections})
        self.monitor = Monitor(self.deployment)
        self.config = api.Config([self.deployment.config_file])
        self.agents = fill(self)
        self.processes = {"Redis": psutil.Process(self.redis.process.popen.pid)}
        self.daemon = None
        self.start_up_seconds = self.restart()
        self.side = Side(cleanup.enter_context(api.SchedulerClient(self.config)), vhost)

    def restart(self):
        """The seconds from the daemon's start until it is ready."""
        if self.daemon:
            self.daemon.kill()
        started = time.perf_counter()
        self.daemon = self.deployment.start_daemon()
        self.processes["worker"] = self.daemon.children[0]
        return time.perf_counter() - started

    @property
    def worker_megabytes(self):
        return self.processes["worker"].memory_info().rss / 1e6

    @property
    def peak_worker_megabytes(self):
        status = Path(f"/proc/{self.processes['worker'].pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
