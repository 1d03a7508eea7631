"""Power cuts, restarts from older snapshots, and refills."""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler_daemon import api
from scheduler_daemon.formats.nova_objects import wrap
from scheduler_daemon.store.client import Store
from tests.builders import fleet, instance, node, spec, uid
from tests.faults.test_redis import Cloud
from tests.harness.processes import wait_for
from tests.service.wire import Wire
from tests.store.ledger import Ledger

AS_DEBIAN_SHIPS_IT = ("--save", "3600 1 300 100 60 10000")
RESERVED = api.Aggregate(name="reserved", hosts=["h1"], metadata={"filter_tenant_id": "owner"})
OTHER = api.Aggregate(name="other", hosts=["h2"])


def power_cut(redis):
    redis.stop()
    # What had been appended to a file but not synced is gone too.
    for path in redis.folder.glob("appendonlydir/*.incr.aof"):
        path.write_bytes(b"")
    redis.start()


def cast_aggregate(config, rabbit_server):
    data = {"name": "reserved", "uuid": RESERVED.uuid, "hosts": ["h1"], "metadata": RESERVED.metadata}
    with Wire(config, rabbit_server) as wire:
        wire.client(fanout=True).cast({}, "update_aggregates", aggregates=[wrap("Aggregate", "1.3", data)])


@pytest.mark.parametrize("options", [AS_DEBIAN_SHIPS_IT, (), ("--appendonly", "yes")], ids=str)
def test_an_acknowledged_change_survives_a_power_cut(deployment, new_redis, schedctl, options):
    deployment.configure(store={"url": (redis := new_redis(*options)).url})
    deployment.load({"hosts": [{"host": name, "inventory": {"VCPU": 8}} for name in ("h1", "h2", "h3")]})
    for command in (
        "host disable h2",
        "aggregate set reserved filter_tenant_id=owner",
        "aggregate add-host reserved h1",
        "host retire h3",
    ):
        schedctl(*command.split())
        before = schedctl("fleet", "dump")
        power_cut(redis)
        assert schedctl("fleet", "dump") == before, command


def test_a_change_that_cannot_be_saved_is_not_acknowledged(deployment, new_redis, schedctl):
    deployment.configure(store={"url": new_redis("--rename-command", "BGSAVE", "").url})
    schedctl("aggregate", "set", "z", status=3)
    assert "a power cut could undo it" in schedctl.errors
    assert any("has not saved" in each for each in schedctl("status", status=1)["problems"])
    deployment.configure(store={"save_changes": False})
    schedctl("aggregate", "set", "z")
    assert not any("has not saved" in each for each in schedctl("status", status=1)["problems"])


def test_a_cast_is_saved_too(deployment, new_redis, rabbit_server):
    deployment.configure(store={"url": (redis := new_redis(*AS_DEBIAN_SHIPS_IT)).url})
    daemon, config = deployment.start_daemon(), api.Config([deployment.config_file])
    cast_aggregate(config, rabbit_server)
    wait_for((redis.folder / "dump.rdb").exists, seconds=10)
    daemon.kill()
    power_cut(redis)
    assert api.dump_fleet(config).aggregates == [RESERVED]


def test_a_redis_that_may_evict_stops_start_up(deployment, new_redis):
    redis = new_redis("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru")
    deployment.configure(store={"url": redis.url})
    daemon = deployment.start("scheduler-daemon")
    assert (daemon.popen.wait(30), "noeviction" in daemon.log) == (2, True)


@pytest.mark.parametrize("case", ["the worker lives", "the worker restarts", "INFO is forbidden"])
def test_after_a_restart_from_an_older_snapshot_no_room_is_given_twice(new_redis, case):
    redis = new_redis(*("--rename-command", "INFO", "") * (case == "INFO is forbidden"))
    ledger = Ledger(redis.url)
    ledger.agent.report(node("h1"))
    ledger.worker.keep_up()
    redis.client.save()
    ledger.agent.report(node("h1", instance("running", 8)))
    ledger.worker.keep_up()
    power_cut(redis)
    worker = ledger.new_worker() if case == "the worker restarts" else ledger.worker
    with pytest.raises(api.SchedulerUnavailable, match="restarted"):
        ledger.place(spec(), "a", worker=worker)
    ledger.agent.heartbeat()
    with pytest.raises(api.NoValidHost, match="lack VCPU"):
        ledger.place(spec(), "a", worker=worker)


def test_a_node_that_is_not_heard_after_a_restart_goes_down(new_redis):
    ledger = Ledger((redis := new_redis()).url, store={"recovery_time": 0.3})
    api.Reporter(ledger.config).report(node("silent", vcpus=64))
    ledger.agent.report(node("h1"))
    ledger.worker.keep_up()
    redis.client.save()
    power_cut(redis)

    def placed():
        ledger.agent.heartbeat()
        try:
            return ledger.choices(spec(), "a")
        except api.SchedulerUnavailable:
            return None

    assert wait_for(placed) == [["h1"]]


@pytest.mark.parametrize("kind", ["pci", "vgpu"])
@pytest.mark.parametrize("is_new_agent", [False, True])
def test_after_a_refill_no_gpu_is_given_twice(new_redis, kind, is_new_agent):
    alias = '{"name": "gpu", "vendor_id": "10de", "product_id": "20b5"}'
    ledger = Ledger((redis := new_redis()).url, store={"recovery_time": 0.001}, pci={"alias": alias})
    gpus = [
        api.Provider(name=f"gpu{n}", inventory={"VGPU": api.Inventory(1)}, traits=[f"CUSTOM_{n}"])
        for n in "01"
    ]
    parts = {"pci_pools": [api.PciPool(vendor_id="10de", product_id="20b5", count=1)], "providers": gpus}
    asked = {
        "pci": {"pci_passthrough:alias": "gpu:1"},
        "vgpu": {"resources1:VGPU": "1", "trait1:CUSTOM_1": "required"},
    }
    request, agent = spec(extra_specs=asked[kind]), ledger.agent
    agent.report(node("h1", **parts))
    ledger.place(request, "a")
    running = node("h1", api.Instance(uid("a"), ledger.dump().nodes[0].pending[0].resources), **parts)
    agent.report(running)
    if is_new_agent:
        (agent := api.Reporter(ledger.config)).report(running)
    redis.client.flushall()
    agent.heartbeat()
    wait_for(lambda: redis.client.time()[0] * 1000 > int(redis.client.hget(ledger.store.key("meta"), "born")))
    with pytest.raises(api.NoValidHost):
        ledger.place(request, "b")


@pytest.mark.parametrize("is_noticed_first", [True, False])
def test_only_all_that_was_lost_resumes_scheduling(new_redis, is_noticed_first):
    ledger = Ledger((redis := new_redis()).url)
    repaired = api.NodeEntry(node("h2"), disabled=True)
    ledger.load(node("h1"), repaired, aggregates=[RESERVED, OTHER])
    ledger.worker.keep_up()
    redis.client.flushall()
    if is_noticed_first:
        with pytest.raises(api.SchedulerUnavailable):
            ledger.worker.keep_up()
    for nodes, aggregates in (([node("h1"), node("h2")], [OTHER]), ([], [RESERVED])):
        ledger.load(*nodes, aggregates=aggregates)
        with pytest.raises(api.SchedulerUnavailable, match="lost data"):
            ledger.place(spec(project_id="owner"), "a")
    ledger.load(repaired)
    assert ledger.choices(spec(project_id="owner"), "a") == [["h1"]]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_cast_taken_during_an_outage_outlives_its_worker(
    deployment, closing, new_redis, rabbit_server, how
):
    cloud = Cloud(deployment, closing, {"url": (redis := new_redis("--appendonly", "yes")).url})
    api.load_fleet(cloud.config, fleet(api.NodeEntry(node("h2"), disabled=True)))
    redis.stop()
    cast_aggregate(cloud.config, rabbit_server)
    cloud.daemon.wait_for_log("waits for Redis")
    cloud.daemon.stop() if how == signal.SIGTERM else cloud.daemon.kill()
    redis.start()
    deployment.start_daemon()
    with pytest.raises(api.NoValidHost, match="kept for other projects"):
        cloud.place_when_back("a", spec(project_id="other"))


def await_tries_for_a_lock(redis):
    """A worker tries with a SET, up to a hundred times a second, so this spans a few seconds of its wait."""

    def tries():
        return redis.client.info("commandstats").get("cmdstat_set", {}).get("calls", 0)

    before = tries()
    wait_for(lambda: tries() > before + 250)


def test_a_new_worker_is_ready_only_once_it_has_looked_for_parked_casts(deployment, new_redis):
    deployment.configure(store={"url": (redis := new_redis()).url})
    redis.client.set(lock := Store(api.Config([deployment.config_file]).settings).key("applying_casts"), "x")
    daemon = deployment.start("scheduler-daemon")
    await_tries_for_a_lock(redis)
    assert "Ready:" not in daemon.log
    redis.client.delete(lock)
    daemon.wait_for_log("Ready:")


def test_after_an_outage_requests_wait_while_others_look_for_parked_casts(deployment, new_redis, closing):
    redis = new_redis("--appendonly", "yes", "--appendfsync", "always")
    cloud = Cloud(deployment, closing, {"url": redis.url, "recovery_time": 0.001})
    redis.client.set(lock := Store(cloud.config.settings).key("applying_casts"), "another worker")
    redis.stop()
    cloud.daemon.wait_for_log("is unavailable")
    redis.start()
    cloud.daemon.wait_for_log("The store is in service")
    with ThreadPoolExecutor() as pool:
        hosts = pool.map(lambda name: cloud.place(name, spec()), "abc")
        await_tries_for_a_lock(redis)
        redis.client.delete(lock)
        assert len([*hosts]) == 3
    assert sum(len(entry.pending) for entry in api.dump_fleet(cloud.config).nodes) == 3


def test_casts_that_keep_coming_are_saved(deployment, new_redis, rabbit_server, closing):
    deployment.configure(store={"url": (redis := new_redis(*AS_DEBIAN_SHIPS_IT)).url})
    deployment.start_daemon()
    client = closing(Wire(api.Config([deployment.config_file]), rabbit_server)).client(fanout=True)

    def is_saved_after_one_more():
        client.cast(
            {}, "update_aggregates", aggregates=[wrap("Aggregate", "1.3", {"name": uuid.uuid4().hex})]
        )
        return (redis.folder / "dump.rdb").exists()

    wait_for(is_saved_after_one_more, seconds=10)


def test_other_nodes_do_not_make_up_for_lost_ones(new_redis):
    ledger = Ledger((redis := new_redis()).url)
    ledger.load(node("h1"))
    ledger.worker.keep_up()
    redis.client.flushall()
    for name in ("other", "another"):
        with pytest.raises(api.SchedulerUnavailable, match="has lost data"):
            ledger.place(spec(), "a")
        ledger.load(node(name))
