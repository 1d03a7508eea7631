"""One run: start the servers, the daemons and the hosts, call and break things, and write the history."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from scheduler_daemon import api
from tests.harness.deployment import Deployment
from tests.harness.processes import wait_for
from tests.harness.servers import RabbitServer, RedisServer
from tools.fault_run.calls import Caller
from tools.fault_run.conductor import CAPACITY, GROUPS, IN_RACK, Conductor
from tools.fault_run.faults import Faults
from tools.fault_run.history import Ending, Fault, HistoryFile, Setup
from tools.fault_run.hosts import Host
from tools.fault_run.journal import Journal, step_of
from tools.fault_run.operations import Operator

DAEMONS, CONDUCTORS, HOSTS = 3, 8, 12
_LEASE_SECONDS, _DOWN_SECONDS = 5, 3
_PATIENCE_SECONDS = 90
_REQUESTS_BETWEEN_FAULTS = 20  # at least
_SETUP = Setup(
    capacity=CAPACITY, groups=GROUPS, in_rack=IN_RACK, lease=_LEASE_SECONDS, down_time=_DOWN_SECONDS
)


class Cloud:
    """All that a fault can break."""

    def __init__(self, folder, history, cleanup, daemon_env):
        # Each write reaches the kernel before its reply, so a killed Redis loses none, even without fsync.
        self.redis = RedisServer(folder / "redis", "--appendonly", "yes", "--appendfsync", "no")
        cleanup.callback(self.redis.stop)
        self.rabbit = RabbitServer(folder / "rabbit")
        cleanup.callback(self.rabbit.stop)
        self.deployment = cleanup.enter_context(closing(Deployment(folder, self.redis.url, self.rabbit.url)))
        self.deployment.configure(
            DEFAULT={"service_down_time": _DOWN_SECONDS, "report_interval": 0.5},
            scheduler={"claim_ttl": _LEASE_SECONDS, "request_deadline": 1.5},
            filter_scheduler={"enabled_filters": "AggregateMultiTenancyIsolation"},
            store={"timeout": 1, "recovery_time": 2},
        )
        self.config = api.Config([self.deployment.config_file])
        self.start_daemon = partial(self.deployment.start_daemon, daemon_env)
        self.daemons = [self.start_daemon() for _ in range(DAEMONS)]
        names = [f"host-{number}" for number in range(HOSTS)]
        self.hosts = {name: Host(name, CAPACITY, self.config, history) for name in names}

    @contextmanager
    def running(self, on_step):
        """The hosts report, and a journal follows the feed."""
        with closing(Journal(self.redis.url, self.deployment.prefix, on_step)) as journal:
            journal.read()
            with in_background(
                [journal.follow, *(host.beat for host in self.hosts.values())], threading.Event()
            ):
                wait_for(lambda: len(api.dump_fleet(self.config).nodes) == HOSTS, "the hosts to report")
                yield
            journal.read()

    def ending(self):
        held = {
            entry.report.node: sorted(each.uuid for each in (*entry.report.instances, *entry.pending))
            for entry in api.dump_fleet(self.config).nodes
        }
        return Ending(running={name: sorted(host.running) for name, host in self.hosts.items()}, held=held)


def run(folder, requests, faults, seed, *, daemon_env=None, say=str):
    """Makes at least `requests` requests. Returns the path of the history."""
    path = folder / "history.jsonl"
    with ExitStack() as cleanup:
        history = cleanup.enter_context(closing(HistoryFile(path)))
        history.add(_SETUP)
        cloud = Cloud(folder, history, cleanup, daemon_env)
        with cloud.running(lambda *step: history.add(step_of(*step))):
            _call_and_break(cloud, history, requests, faults, seed, say)
            history.add(_settled_ending(cloud))
    return path


def _call_and_break(cloud, history, requests, fault_count, seed, say):
    stopping, idle = threading.Event(), []
    operator = Operator(cloud, history, random.Random(seed))
    operator.rearrange()
    faults = Faults(cloud, operator, random.Random(seed))
    with closing(Caller(cloud.config, _SETUP, history, stopping)) as caller:
        conductors = [
            Conductor(caller, cloud.hosts, idle, random.Random(f"{seed}-{number}"))
            for number in range(CONDUCTORS)
        ]
        with in_background([each.work for each in conductors], stopping):
            break_things(faults, caller, history, requests, fault_count, say)


def break_things(faults, caller, history, requests, fault_count, say):
    for number, kind in enumerate(faults.draw(fault_count), 1):
        due = requests * number // (fault_count + 1)
        _wait_for_requests(caller, max(due, caller.selects + _REQUESTS_BETWEEN_FAULTS))
        say(f"Fault {number} of {fault_count}, after {caller.selects} requests: {kind}")
        start = time.time()
        faults.inject(kind)
        _wait_for_a_decision(caller, kind)
        history.add(Fault(kind=kind, start=start, end=time.time()))
    _wait_for_requests(caller, requests)


def _wait_for_requests(caller, count):
    while (made := caller.selects) < count:
        wait_for(lambda: caller.selects > made, "the conductors to get on", _PATIENCE_SECONDS)


def _wait_for_a_decision(caller, kind):
    now = time.time()
    wait_for(lambda: caller.last_decision_start > now, f"an answer after '{kind}'", _PATIENCE_SECONDS)


def _settled_ending(cloud):
    """Waits for the last leases to end and the last agents to return. What is left, the checker judges."""

    def if_settled():
        ending = cloud.ending()
        return ending if ending.held == ending.running else None

    with suppress(TimeoutError):
        return wait_for(if_settled, seconds=_LEASE_SECONDS + 15)
    return cloud.ending()


@contextmanager
def in_background(jobs, stopping):
    """Each job is given the event that tells it to stop. A job's exception is raised at the end."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, stopping) for job in jobs]
        try:
            yield
        finally:
            stopping.set()
            for job in running:
                job.result()
