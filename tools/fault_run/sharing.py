"""The same servers and faults, with projects that share the fleet."""

import random
import threading
import time
import uuid
from contextlib import ExitStack, closing
from functools import partial

from scheduler_daemon import api
from scheduler_daemon.model.sharing import Reservation
from tools.fault_run.conductor import CAPACITY
from tools.fault_run.faults import Faults
from tools.fault_run.history import POOLS, HistoryFile, Holding, size_of
from tools.fault_run.operations import Operator
from tools.fault_run.rules import RACK
from tools.fault_run.run import CONDUCTORS, Cloud, break_things, in_background
from tools.fault_run.sharing_checker import SharingChecker

_LIMITS = dict(zip(POOLS, CAPACITY, strict=True))
_QUOTAS = {"web": {"VCPU": 2 * CAPACITY[0]}, "ml": {"VCPU": 5 * CAPACITY[0]}}
_MOST_RUNNING = 50


def _flavor(quarters):
    return api.Flavor(vcpus=CAPACITY[0] * quarters // 4, memory_mb=CAPACITY[1] * quarters // 4)


_RESERVATION = Reservation.of("job", "ml", api.RequestSpec(flavor=_flavor(2)), 6, None)


def run(folder, requests, faults, seed, *, daemon_env=None, say=str):
    """Returns the checker, which has judged every claim."""
    checker, stopping = SharingChecker(_LIMITS, _QUOTAS), threading.Event()
    with ExitStack() as cleanup:
        history = cleanup.enter_context(closing(HistoryFile(folder / "history.jsonl")))
        cloud = Cloud(folder, history, cleanup, daemon_env)
        cleanup.enter_context(cloud.running(checker.on_step))
        standing = api.FleetSnapshot(quotas=_QUOTAS, reservations=[_RESERVATION])
        (operator := Operator(cloud, history, random.Random(seed), standing)).rearrange()
        teams = _Teams(
            cleanup.enter_context(api.SchedulerClient(cloud.config, timeout=4)), cloud.hosts, checker.counts
        )
        jobs = [partial(teams.work, random.Random(f"{seed}-{each}")) for each in range(CONDUCTORS)]
        with in_background(jobs, stopping):
            break_things(Faults(cloud, operator, random.Random(seed)), teams, history, requests, faults, say)
    return checker


class _Teams:
    def __init__(self, client, hosts, counts):
        self._client, self._hosts, self._counts = client, hosts, counts
        self.selects, self.last_decision_start = 0, 0.0

    def work(self, random, stopping):
        while not stopping.is_set():
            try:
                self._boot(random)
            except (
                api.SchedulerUnavailable,
                api.SchedulerBusy,
                api.InvalidRequest,
            ):  # Redis may have lost "job"
                stopping.wait(0.1)
            running = [(host, name) for host in self._hosts.values() for name in host.running]
            if running and random.random() < 0.4 * len(running) / _MOST_RUNNING:
                host, name = random.choice(running)
                host.free(name)

    def _boot(self, random):
        spec, names = self._request(random), [str(uuid.uuid4()) for _ in range(random.choice([1, 1, 2, 3]))]
        started, selections = time.time(), []
        try:
            selections = self._client.select_destinations(spec, names)
        except (api.NoValidHost, api.QuotaExceeded) as refusal:
            self._counts[type(refusal).__name__] += 1
        self.selects, self.last_decision_start = self.selects + 1, max(started, self.last_decision_start)
        if not selections or (fate := random.random()) < 0.03:
            return  # any claims expire
        if fate < 0.1:
            self._client.release(names)
            return
        for each, *_ in selections:
            for victim in each.evict:
                self._client.release([victim])
                self._hosts[each.node].free(victim)
        for name, (each, *_) in zip(names, selections, strict=True):
            self._hosts[each.node].accept(name, Holding(size_of(each.resources), spec.group_uuid))

    def _request(self, random):
        kind, flavor = (
            random.choice(["batch", "batch", "web", "other", "draw", "racked"]),
            _flavor(random.randint(1, 2)),
        )
        if kind == "draw":
            return api.RequestSpec(flavor=_flavor(2), project_id="ml", reservation="job", preempt=True)
        group = api.ServerGroup(
            policy="affinity", name=f"job-{self.selects // 20}", rules=api.GroupRules(within=RACK)
        )
        return api.RequestSpec(
            flavor=flavor,
            project_id="ml" if kind == "racked" else kind,
            preemptible=kind == "batch",
            preempt=kind != "batch" and random.random() < 0.7,
            instance_group=group if kind == "racked" else None,
        )
