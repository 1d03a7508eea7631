"""The schedulers that are compared, each on a virtual host of its own, and how a turn is timed."""

import random
import statistics
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import oslo_messaging
import psutil
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.messaging import transport
from tests.harness.deployment import write_config
from tests.harness.processes import wait_for
from tools.benchmark import workload
from tools.nova_cloud.control_plane import START_SECONDS

_CALL_SECONDS = 600
_IDLE_SECONDS = 20


class Load(NamedTuple):
    """The same for every side."""

    workers: int
    callers: int
    notifications: str = "unversioned"

    @property
    def queues(self):
        return ["notifications.info", *["versioned_notifications.info"] * (self.notifications == "both")]


class Contender:
    """Each turn finds the fleet as it was seeded."""

    def __init__(self, plane, load, name):
        self.plane, self.load, self.name = plane, load, name
        plane.rabbit.control("add_vhost", name)
        plane.rabbit.control("set_permissions", "-p", name, "guest", ".*", ".*", ".*")
        self.sections = {
            "DEFAULT": {"transport_url": plane.rabbit.url + name},
            "scheduler": {"workers": load.workers},
            "notifications": {"notification_format": load.notifications},
            "oslo_messaging_notifications": {"driver": "messagingv2"},
        }
        self.config = api.Config(overrides={"DEFAULT": self.sections["DEFAULT"]})

    def connect(self):
        self.client = self.plane.cleanup.enter_context(
            api.SchedulerClient(self.config, timeout=_CALL_SECONDS)
        )

    def turn(self, seed, callers, seconds):
        """Calls a second, and the median latency in ms. Turns with one seed draw the same requests.

        Callers start calls for `seconds`, and the clock runs until the broker has every notification.
        """
        rng, placed = random.Random(seed), []

        def call_until(deadline):
            latencies = []
            while not latencies or time.perf_counter() < deadline:
                # A new UUID, or a mirror could take the request for a move of another side's instance.
                spec = replace(workload.request(rng)[0], instance_uuid=str(uuid.uuid4()), user_id="benchmark")
                begun = time.perf_counter()
                self.client.select_destinations(spec, [spec.instance_uuid])
                latencies.append(time.perf_counter() - begun)
                placed.append(spec.instance_uuid)
            return latencies

        with self.plane.rabbit.connection(self.name) as connection, ThreadPoolExecutor(callers) as pool:
            channel, started = connection.default_channel, time.perf_counter()
            latencies = [each for own in pool.map(call_until, [started + seconds] * callers) for each in own]
            queues = self.load.queues
            wait_for(
                lambda: all(
                    channel.queue_declare(each, passive=True)[1] == 2 * len(placed) for each in queues
                ),
                f"every notification of {self.name}",
                pause=0.005,
            )
            elapsed = time.perf_counter() - started
            for queue in queues:
                channel.queue_purge(queue)
        self.free(placed)
        return len(placed) / elapsed, 1000 * statistics.median(latencies)

    def free(self, placed):
        """From Placement, where each must be."""
        database = self.plane.database
        ((found,),) = database.query(
            "select count(distinct consumer_id) from placement.allocations where consumer_id in %s", placed
        )
        if found != len(placed):
            raise RuntimeError(f"{self.name} placed {len(placed)} instances, but Placement has {found}")
        database.query("delete from placement.allocations where consumer_id in %s", placed)
        database.query("delete from placement.consumers where uuid in %s", placed)


class NovaScheduler(Contender):
    def __init__(self, plane, load, fleet):
        super().__init__(plane, load, "nova")
        process = plane.start_openstack("nova-scheduler", plane.nova_conf("nova", **self.sections))
        process.wait_until(
            lambda: plane.consumers("scheduler", self.name) == load.workers, "its workers", START_SECONDS
        )
        self.connect()
        self._warm_cache(fleet)

    def _warm_cache(self, fleet):
        """Until a compute confirms its list of instances, Nova reads that from the database in every call."""
        broker = transport.rpc_transport(self.config)
        self.plane.cleanup.callback(broker.cleanup)
        target = oslo_messaging.Target(topic=transport.TOPIC, version="4.2", fanout=True)
        casts = oslo_messaging.get_rpc_client(broker, target, serializer=transport.ContextSerializer())
        context = api.Context(is_admin=True)
        for attempt in range(4):  # the first fills the cache, and the second confirms it
            for node in (entry.report for entry in fleet.nodes):
                uuids = [instance.uuid for instance in node.instances]
                casts.cast(context, "sync_instance_info", host_name=node.host, instance_uuids=uuids)
            wait_for(self._is_idle, "nova-scheduler to take the casts", START_SECONDS)
            if attempt and self._reads_no_instances():
                return
        raise RuntimeError("nova-scheduler's instance cache did not become warm")

    def _is_idle(self):
        return _share_of_a_core(self.plane.processes["nova-scheduler"], 1) < 0.05

    def _reads_no_instances(self):
        database = self.plane.database
        database.query("set global userstat = 1")
        database.query("flush table_statistics")
        self.turn(0, 2 * self.load.workers - 1, 0)
        read = database.query(
            "select 1 from information_schema.table_statistics where table_name = 'instances'"
        )
        database.query("set global userstat = 0")
        return not read


class WriteThrough(Contender):
    def __init__(self, plane, load, fleet):
        super().__init__(plane, load, "write_through")
        store = {"url": plane.redis.url, "key_prefix": self.name}
        config_file = plane.nova_conf(
            self.name,
            **self.sections,
            store=store,
            placement_database={"connection": plane.database.url("placement")},
        )
        self._database_alone = _share_of_a_core(plane.database.process, _IDLE_SECONDS)
        self._store = api.Config([config_file])
        self._seeded = sum(len(entry.report.instances) for entry in fleet.nodes)
        started = time.perf_counter()
        self._sync = plane.start_command("scheduler-nova-sync", config_file)
        self._sync.wait_for_log("Ready:", seconds=START_SECONDS)
        self.first_pass_seconds = time.perf_counter() - started
        if not self._mirrors_the_seed():
            raise RuntimeError("the sync was ready before it had mirrored the fleet")
        _start_daemon(self, config_file)

    def idle_share(self):
        """Return the shares of a core that the idle sync takes itself, and that it adds to MariaDB's."""
        with ThreadPoolExecutor(2) as pool:
            processes = (self._sync, self.plane.database.process)
            own, database = pool.map(_share_of_a_core, processes, [_IDLE_SECONDS] * 2)
        return own, database - self._database_alone

    def turn(self, seed, callers, seconds):
        wait_for(self._mirrors_the_seed, "the sync to catch up", START_SECONDS)
        figures = super().turn(seed, callers, seconds)
        wait_for(self._mirrors_the_seed, "the sync to catch up", START_SECONDS)  # not in another side's time
        return figures

    def _mirrors_the_seed(self):
        nodes = api.dump_fleet(self._store).nodes
        listed = sum(len(entry.report.instances) for entry in nodes)
        return listed == self._seeded and not any(entry.pending or entry.down for entry in nodes)


class PlacementFloor(Contender):
    def __init__(self, plane, load, fleet):
        super().__init__(plane, load, "floor")
        config_file, providers = plane.nova_conf(self.name, **self.sections), plane.folder / "providers"
        providers.write_text("\n".join(entry.report.uuid for entry in fleet.nodes))
        for number in range(load.workers):
            command = [sys.executable, "-m", "tools.nova_cloud.placement_floor", config_file, providers]
            plane.start(f"floor-{number}", *command).wait_for_log("Ready:")
        self.connect()


class Standalone(Contender):
    def __init__(self, plane, load, fleet):
        super().__init__(plane, load, "standalone")
        store = {"url": plane.redis.url, "key_prefix": self.name}
        config_file = write_config(plane.folder / "standalone.conf", {**self.sections, "store": store})
        agents = plane.start(
            "hosts", sys.executable, "-m", "tools.benchmark.hosts", config_file, len(fleet.nodes)
        )
        agents.wait_for_log("Ready:", seconds=START_SECONDS)
        _start_daemon(self, config_file)

    def free(self, placed):
        for first in range(0, len(placed), 500):
            self.client.release(placed[first : first + 500])


def _start_daemon(side, config_file):
    plane, name = side.plane, side.name
    daemon = plane.start_command("scheduler-daemon", config_file, name)
    daemon.wait_for_log("Ready:", seconds=START_SECONDS)
    daemon.wait_until(
        lambda: plane.consumers("scheduler", name) == side.load.workers, "its workers", START_SECONDS
    )
    side.connect()


def _share_of_a_core(process, seconds):
    """Of the process and its children, over the next `seconds`."""
    parent = psutil.Process(process.popen.pid)
    family = [parent, *parent.children(recursive=True)]

    def used():
        return sum(times.user + times.system for times in (member.cpu_times() for member in family))

    before, started = used(), time.perf_counter()
    time.sleep(seconds)
    return (used() - before) / (time.perf_counter() - started)
