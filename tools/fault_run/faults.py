"""The faults. Each undoes only what an operator or systemd would; the scheduler must do the rest."""

import shutil
import signal
import time

from tests.harness.processes import wait_for
from tools.fault_run.checker import DATA_LOSS, ROLLBACK


class Faults:
    def __init__(self, cloud, operator, random):
        self._cloud, self._operator, self._random = cloud, operator, random
        self._ways = {
            "worker killed": self._kill_worker,
            "daemon killed": self._kill_daemon,
            "broker restarted": cloud.rabbit.restart,
            "broker memory alarm": self._raise_memory_alarm,
            "redis restarted": self._restart_redis,
            DATA_LOSS: self._wipe_redis,
            ROLLBACK: self._roll_redis_back,
            "redis paused": self._pause_redis,
            "redis out of memory": self._starve_redis,
            "scripts flushed": cloud.redis.client.script_flush,
            "feed trimmed": self._trim_feed,
            "agents killed": self._kill_agents,
            "host died": self._kill_host,
            "aggregates loaded": operator.rearrange,
        }

    def draw(self, count):
        """Every kind comes once before any comes again."""
        kinds = []
        while len(kinds) < count:
            kinds += self._random.sample(list(self._ways), len(self._ways))
        return kinds[:count]

    def inject(self, kind):
        self._ways[kind]()

    def _last_a_while(self):
        """From less than any timeout to more than `service_down_time`."""
        time.sleep(self._random.uniform(0.5, 4))

    def _kill_worker(self):
        daemon = self._random.choice(self._cloud.daemons)
        (worker,) = daemon.children
        worker.kill()
        wait_for(lambda: set(daemon.children) - {worker}, "a new worker")

    def _kill_daemon(self):
        number = self._random.randrange(len(self._cloud.daemons))
        self._cloud.daemons[number].kill()
        self._cloud.daemons[number] = self._cloud.start_daemon()

    def _raise_memory_alarm(self):
        self._cloud.rabbit.control("set_vm_memory_high_watermark", "0")
        self._last_a_while()
        self._cloud.rabbit.control("set_vm_memory_high_watermark", "0.4")

    def _restart_redis(self):
        self._cloud.redis.stop()
        self._last_a_while()
        self._cloud.redis.start()

    def _wipe_redis(self):
        self._cloud.redis.stop()
        self._cloud.redis.forget()
        self._start_redis_and_restore()

    def _roll_redis_back(self):
        redis = self._cloud.redis
        files, copy = redis.folder / "appendonlydir", redis.folder / "snapshot"
        redis.process.signal(signal.SIGSTOP)
        shutil.copytree(files, copy)
        redis.process.signal(signal.SIGCONT)
        if self._random.random() < 0.5:
            self._operator.rearrange()
        self._last_a_while()
        redis.stop()
        redis.forget()
        copy.rename(files)
        self._start_redis_and_restore()

    def _start_redis_and_restore(self):
        self._cloud.redis.start()
        self._last_a_while()
        self._operator.load()

    def _pause_redis(self):
        self._cloud.redis.process.signal(signal.SIGSTOP)
        self._last_a_while()
        self._cloud.redis.process.signal(signal.SIGCONT)

    def _starve_redis(self):
        self._cloud.redis.client.config_set("maxmemory", 1)
        self._last_a_while()
        self._cloud.redis.client.config_set("maxmemory", 0)

    def _trim_feed(self):
        for _ in range(5):
            self._cloud.redis.client.xtrim(f"{self._cloud.deployment.prefix}:feed", 0, approximate=False)
            time.sleep(0.1)

    def _kill_agents(self):
        """They come back by themselves, often in the middle of the next fault."""
        for host in self._random.sample(list(self._cloud.hosts.values()), 3):
            host.kill_agent(self._random.uniform(0.5, 8))

    def _kill_host(self):
        """Conductors evacuate it. It comes back later, with whatever they could not move."""
        host, down_time = (
            self._random.choice(list(self._cloud.hosts.values())),
            self._cloud.config.settings.general.service_down_time,
        )
        host.kill_agent(down_time + self._random.uniform(3, 8))
        time.sleep(down_time + 0.5)
        self._operator.forget_deleted_guests(host)
