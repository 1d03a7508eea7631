import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import redis
from msgspec import structs

from scheduler_daemon.cli import output
from scheduler_daemon.cli.output import say
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.cli.tables import Coloured, print_fields, print_table
from scheduler_daemon.cli.usage import print_fullest, print_shared_providers
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.configured_policy import ratio_keys
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.reserved_rooms import lost_places
from scheduler_daemon.fleet.summary import FleetSummary, summarize
from scheduler_daemon.messaging.queues import QueueState, broker_state
from scheduler_daemon.messaging.transport import TOPIC, broker_address
from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.model.history import WorkerStatus
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.health import store_problems, store_warnings
from scheduler_daemon.store.history import live_workers
from scheduler_daemon.store.queries import read_view

_PATIENCE_SECONDS = 3
_LAGGING_SECONDS = 10
_LONG_QUEUE = 1000


@dataclass
class _Server:
    address: str
    error: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class _Status:
    redis: _Server
    broker: _Server
    queues: dict[str, QueueState] = field(default_factory=dict)
    workers: list[WorkerStatus] = field(default_factory=list)
    fleet: FleetSummary | None = None
    hold: str | None = None
    broker_blocks: bool = False
    store_problems: list[str] = field(default_factory=list)
    store_warnings: list[str] = field(default_factory=list)

    def problems(self) -> Iterator[str]:
        """Name what keeps requests from being served, or from being served as the operator intends."""
        yield from filter(None, (self.redis.error, self.broker.error, self.hold))
        yield from self.store_problems
        if self.broker_blocks:
            yield "The broker takes no messages; see its memory and disk alarms"
        if not self.broker.error and not (TOPIC in self.queues and self.queues[TOPIC].consumers):
            yield "Nothing consumes requests; is scheduler-daemon running?"
        elif self.fleet and not self.workers:
            yield "No worker has been in touch with this store"
        if len({worker.policy for worker in self.workers}) > 1:
            yield "The workers do not all have the same policy"
        for error in sorted({worker.policy_error for worker in self.workers} - {""}):
            yield f"A worker has rejected a change of policy, and keeps the last good one: {error}"
        if self.fleet and not self.fleet.hosts["up"]:
            yield "No host is up and enabled"

    def warnings(self) -> Iterator[str]:
        yield from self.store_warnings
        for worker in self.workers:
            if worker.feed_lag > _LAGGING_SECONDS:
                yield f"The worker {worker.pid} on {worker.host} is {output.duration(worker.feed_lag)} behind"
        for name, queue in self.queues.items():
            if name != TOPIC and queue.messages and not queue.consumers:
                yield f"Nothing consumes {name}; at [notifications] max_unread, new ones are dropped"
            elif queue.messages >= _LONG_QUEUE:
                yield f"{queue.messages} messages wait in {name}"


def add_to(subcommands: Subcommands) -> None:
    subcommands.add(
        "status", _status, "show the health of Redis, the broker, the workers and the fleet", "status"
    )


def _status(arguments: argparse.Namespace, config: Config) -> int:
    options = config.settings.store
    impatient = structs.replace(options, timeout=min(options.timeout, _PATIENCE_SECONDS))
    store = Store(structs.replace(config.settings, store=impatient))
    status = _Status(_Server(store.address), _Server(broker_address(config)))
    with ThreadPoolExecutor() as beside, output.progress("Asking the servers"):
        queues = beside.submit(broker_state, config, _PATIENCE_SECONDS)
        try:
            _ask_store(store, config, status)
        except SchedulerUnavailable as error:
            status.redis.error = str(error)
        try:
            status.queues, status.broker_blocks = queues.result()
        except SchedulerUnavailable as error:
            status.broker.error = str(error)
    problems, warnings = list(status.problems()), list(status.warnings())
    if arguments.format == "json":
        output.print_json(
            {"healthy": not problems, "problems": problems, "warnings": warnings, **_data(status)}
        )
    else:
        _print(status, problems, warnings)
    return (
        SchedulerUnavailable.exit_status if status.redis.error or status.broker.error else int(bool(problems))
    )


def _ask_store(store: Store, config: Config, status: _Status) -> None:
    status.workers = live_workers(store)
    table, status.hold = read_view(store)
    zone = config.settings.general.default_availability_zone
    status.fleet = summarize(Fleet(table, ratio_keys(config.settings)), zone)
    status.store_problems, status.store_warnings = store_problems(store), store_warnings(store)
    for name, lost in sorted(lost_places(table).items()):
        if lost:
            status.store_warnings.append(f"The reservation {name} has lost {output.counted(lost, 'place')}")
    if any(key.startswith("filter_tenant_id") for key in table.aggregate_keys) and not (
        config.settings.scheduler.limit_tenants_to_placement_aggregate
        or any("MultiTenancy" in name for name in config.settings.filter_scheduler.enabled_filters)
    ):
        status.store_warnings.append(
            "Aggregates have filter_tenant_id, but AggregateMultiTenancyIsolation is not in enabled_filters"
        )
    with suppress(redis.RedisError):  # an ACL may forbid it
        info: Any = store.redis.info()
        status.redis.details = {"version": str(info["redis_version"]), "used_memory": info["used_memory"]}
        if 0 < info.get("maxmemory", 0) < info["used_memory"] and info["maxmemory_policy"] == "noeviction":
            status.hold = "Redis is at its maxmemory, and refuses claims"


def _data(status: _Status) -> dict[str, Any]:
    servers = {
        name: {"address": server.address, "reachable": not server.error, **server.details}
        for name, server in (("redis", status.redis), ("broker", status.broker))
    }
    queues = {name: queue._asdict() for name, queue in status.queues.items()}
    return {
        **servers,
        "queues": queues,
        "workers": status.workers,
        **(vars(status.fleet) if status.fleet else {}),
    }


def _print(status: _Status, problems: list[str], warnings: list[str]) -> None:
    fields: list[tuple[str, object]] = [
        ("Health", Coloured("unhealthy", "red") if problems else Coloured("healthy", "green"))
    ]
    for name, server in (("Redis", status.redis), ("Broker", status.broker)):
        about = ""
        if details := server.details:
            memory = output.amount("MEMORY_MB", details["used_memory"] / 2**20)
            about = f", version {details['version']}, {memory} used"
        fields.append(
            (name, Coloured(f"{server.address} is away", "red") if server.error else server.address + about)
        )
    if fleet := status.fleet:
        fields.append(("Hosts", ", ".join(f"{count} {state}" for state, count in fleet.hosts.items())))
        fields.append(("Pending claims", fleet.pending_claims))
        fields += [
            (name, output.usage(name, each.used, each.capacity)) for name, each in fleet.resources.items()
        ]
    print_fields(fields)
    if fleet and len(fleet.zones) > 1:
        print_fullest("Zone", fleet.zones)
    if fleet:
        print_shared_providers(fleet.shared_providers)
    if status.queues:
        say()
        print_table(
            ["Queue", ">Waiting", ">Consumers"], [(name, *queue) for name, queue in status.queues.items()]
        )
    if status.workers:
        say()
        rows = [
            (
                each.host,
                each.pid,
                each.release,
                each.policy,
                "yes" if each.consuming else "no",
                f"{each.feed_lag:.1f} s",
            )
            for each in status.workers
        ]
        print_table(["Worker on", ">PID", "Release", "Policy", "Consuming", ">Feed lag"], rows)
    if problems or warnings:
        say()
    for kind, texts in (("problem", problems), ("warning", warnings)):
        for text in texts:
            say(f"{kind}: {text}")
