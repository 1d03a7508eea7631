"""Legal inputs that are hard work, each beside an easier one of its kind."""

import gzip
import io
import itertools
import json
import statistics
import threading
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial

from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.analysis.capacity import room_for
from scheduler_daemon.cli import schedctl
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.summary import summarize
from scheduler_daemon.formats.trace_file import read_trace_file
from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.formats.wire_requests import parse_select_call, spec_object
from scheduler_daemon.model.ledger import NodeState
from tests.builders import fleet, instance, node, spec, uid
from tests.harness.servers import RedisServer
from tests.stalls import inputs
from tests.stalls.test_engine import churn, decided, peak_megabytes
from tests.store.ledger import Ledger
from tools.benchmark.decisions import Decider
from tools.benchmark.report import row

_POLICY = Policy(api.Config().settings)


def _milliseconds(work, *given):
    started = time.perf_counter()
    with suppress(api.InvalidInput, FieldError):
        work(*given)
    return 1000 * (time.perf_counter() - started)


def _ratio(title, hard, easy, unit="ms"):
    row(title, [hard / easy], ".2f", f"{hard:.2f} {unit} against {easy:.2f}")


def _longest_script(ledger, work, *given):
    ledger.store.redis.slowlog_reset()
    whole = _milliseconds(work, *given)
    return whole, max(entry["duration"] for entry in ledger.store.redis.slowlog_get(-1)) / 1000


def _spread(url):
    times = {}
    for count in (1000, 3000):
        api.load_fleet((ledger := Ledger(url)).config, inputs.racks(count, 1))
        ledger.worker.keep_up()
        times[count], script = _longest_script(ledger, ledger.place, inputs.spread_by_rack(), *range(count))
    _ratio("spread_by, 3,000 instances against 1,000", times[3000], times[1000])
    row("The longest script of the 3,000, ms", [script], ".0f")
    editor, done = (
        Ledger(url, store={"key_prefix": ledger.config.settings.store.key_prefix}),
        threading.Event(),
    )

    def edit():
        for number in itertools.takewhile(lambda _: not done.wait(0.05), itertools.count()):
            editor.load(aggregates=[api.Aggregate(name="unrelated", metadata={"edit": str(number)})])

    (thread := threading.Thread(target=edit)).start()
    edited = _milliseconds(ledger.place, inputs.spread_by_rack("other"), *range(3000, 6000))
    done.set()
    thread.join()
    _ratio("The 3,000 while another aggregate is edited, against none", edited, times[3000])


def _redis(url):
    ledger = Ledger(url)
    aggregates = [api.Aggregate(name=f"a{number}", hosts=[f"h{number}"]) for number in range(30_000)]
    row(
        "The longest script of a load of 30,000 aggregates, ms",
        [_longest_script(ledger, api.load_fleet, ledger.config, fleet(aggregates=aggregates))[1]],
        ".0f",
    )
    (ledger := Ledger(url)).load(node("h1", vcpus=1000, ram=2**20))
    ledger.place(inputs.large_image(), *range(1000))
    ledger.release(*range(1000))
    sizes = [ledger.store.redis.memory_usage(ledger.store.key("feed"), samples=0) / 1e6]
    row("The feed after a batch of 1,000 with 120 KB of image properties, MB", sizes, ".1f")
    reports = [node("h1", *(instance((turn, each)) for each in range(100))) for turn in range(2)]
    for number in range(6000):
        ledger.agent.report(reports[number % 2])
        if number % 100 == 0:
            sizes.append(ledger.store.redis.memory_usage(ledger.store.key("feed"), samples=0) / 1e6)
    row("The feed at its largest in 6,000 reports of 100 instances, MB", [max(sizes)], ".0f")


def _searches():
    hosts = inputs.unlike_gpu_hosts(500)
    hard, easy = (
        _milliseconds(decided, OfflineFleet(hosts), each)
        for each in (inputs.gpu_groups(), inputs.gpu_groups([1] * 16))
    )
    _ratio("16 VGPU groups that fit none of 500 unlike hosts, against 16 that fit all", hard, easy)
    flavors = itertools.cycle(range(1, 61))

    def in_turn(request):
        return spec(disk=next(flavors))

    deciders = {pools: Decider(inputs.pooled(10_000, pools)) for pools in (0, 50, 200)}
    turns = [
        {pools: each.milliseconds(_POLICY, in_turn, 120) for pools, each in deciders.items()}
        for _ in range(5)
    ]
    for pools in (50, 200):
        shared, local = (statistics.median(turn[each] for turn in turns) for each in (pools, 0))
        _ratio(
            f"{pools} shared pools and 60 flavors in turn against local disks, 10,000 hosts", shared, local
        )


def _changing_names():
    many, few = (
        peak_megabytes(partial(churn, OfflineFleet(inputs.racks(10_000, 10)), range(count)))
        for count in (3000, 1000)
    )
    _ratio("Memory for 3,000 passing names of hosts and classes against 1,000", many, few, "MB")


def _large_fleet():
    offline = OfflineFleet(inputs.racks(100_000, 10))
    table, wanted = offline.table, spec(availability_zone="nova")
    cold = _milliseconds(decided, offline, wanted)

    def add_host():
        table.put_node("new", node("new").packed_facts())
        table.put_state("new", NodeState())
        decided(offline, wanted)

    def edit_aggregate():
        rack = next(iter(table.aggregates.values()))
        table.put_aggregate(rack.uuid, replace(rack, metadata={"rack": "moved"}))
        decided(offline, wanted)

    _ratio(
        "Adding a host and deciding against the first decision, 100,000 hosts", _milliseconds(add_host), cold
    )
    _ratio("Editing an aggregate and deciding against the same", _milliseconds(edit_aggregate), cold)
    row(
        "Counting the room on them, MB",
        [peak_megabytes(lambda: room_for(_POLICY, offline.view(), spec()))],
        ".0f",
    )
    times = []
    for hosts in (20_000, 2000):
        nodes = (node(f"h{at}", inventory={f"CUSTOM_{at}": api.Inventory(1)}) for at in range(hosts))
        times.append(_milliseconds(summarize, Fleet(OfflineFleet(fleet(*nodes)).table)))
    _ratio("A summary with a class for each host, 20,000 hosts against 2,000", *times)


def _limits(folder):
    (folder / "bomb.yaml").write_text(inputs.alias_bomb())
    (folder / "trace.gz").write_bytes(gzip.compress(b"1" * 2**20) * 900)
    large = {"spec_obj": spec_object(spec(extra_specs={"capabilities:x": "x" * 5_000_000}))}
    for title, work, given in (
        ("a 5 MB extra spec", parse_select_call, large),
        ("aliases that expand to 4 GB", api.read_fleet_file, folder / "bomb.yaml"),
        ("a gzipped line of 900 MB", read_trace_file, folder / "trace.gz"),
    ):
        row(f"Refusing {title}, ms", [_milliseconds(work, given)], ".1f")


def _beside_a_daemon(bench, folder):
    (folder / "flavors.yaml").write_text("flavor: {name: disk, vcpus: 1, memory_mb: 512, root_gb: 40}")
    watch = {"flavors": "disk=1", "request_file": folder / "flavors.yaml", "interval": 1}

    def slowest(cloud):
        requests = [(spec(disk=40), [uid(("call", number))]) for number in range(400)]
        return max(bench.measure(cloud.side, requests, 1).milliseconds[20:])

    def fill(hosts):
        return lambda cloud: api.load_fleet(cloud.config, inputs.pooled(hosts, 1))

    with bench.cloud(fill(2000), capacity=watch) as cloud:
        counting = slowest(cloud)
    with bench.cloud(fill(2000)) as cloud:
        _ratio(
            "The slowest call while the room on a shared pool is counted, against none",
            counting,
            slowest(cloud),
        )
        times = [_milliseconds(_call_behind, bench, cloud, queue) for queue in ("gone", None)]
        _ratio("A call behind 100 whose callers have gone, against behind 100 casts", *times)
    with bench.cloud(fill(10_000)) as cloud:
        times = []
        for names in ([f"new-{number}" for number in range(40)], [f"h{number}" for number in range(40)]):
            command = [
                "aggregate",
                "add-host",
                "p0",
                *names,
                "--config-file",
                str(cloud.deployment.config_file),
            ]
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                times.append(_milliseconds(schedctl.main, command))
        _ratio("aggregate add-host with 40 new names among 10,000 hosts, against 40 known", *times)


def _call_behind(bench, cloud, queue):
    call = {"method": "select_destinations", "version": "4.5", "args": {"spec_obj": spec_object(spec())}}
    with bench.rabbit.connection(cloud.side.vhost) as connection:
        for number in range(100):
            message = json.dumps(call | ({"_msg_id": "1", "_reply_q": f"{queue}-{number}"} if queue else {}))
            connection.Producer().publish(
                {"oslo.version": "2.0", "oslo.message": message}, exchange="nova", routing_key="scheduler"
            )
    cloud.side.client.select_destinations(spec(), None)


def measure(bench, folder):
    server = RedisServer(folder / "stalls", "--slowlog-max-len", "10000", "--slowlog-log-slower-than", "1000")
    try:
        _spread(server.url)
        _redis(server.url)
    finally:
        server.stop()
    _searches()
    _large_fleet()
    _changing_names()
    _limits(folder)
    _beside_a_daemon(bench, folder)
