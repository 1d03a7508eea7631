"""A daemon and its agents, while their Redis fails in one way at a time."""

import json
import signal
import time

import pytest

from scheduler_daemon import api
from tests.builders import claims_in, fleet, group, instance, node, spec, uid
from tests.harness.monitoring import Monitor
from tests.harness.processes import free_port, wait_for
from tests.harness.relay import Relay
from tests.harness.servers import SentinelServer

ZONE = api.Aggregate(name="z", hosts=["h1"], metadata={"availability_zone": "z"})


class Cloud:
    """Two 8-vCPU hosts with a live reporter; h1 runs a 6-vCPU instance."""

    def __init__(self, deployment, closing, store, **general):
        timing = {"report_interval": 0.2, **general}
        deployment.configure(store={"timeout": 1, "recovery_time": 2, **store}, DEFAULT=timing)
        self.deployment, self.monitor = deployment, Monitor(deployment)
        self.config = api.Config([deployment.config_file])
        self.agent = closing(api.Reporter(self.config))
        self.agent.report(node("h1", instance("old", 6, group="g")))
        self.agent.report(node("h2"))
        self.daemon = deployment.start_daemon()
        self.client = closing(api.SchedulerClient(self.config, timeout=30))

    def place(self, name, request):
        return self.client.select_destinations(request, [uid(name)])[0][0].host

    def place_when_back(self, name, request):
        def attempt():
            try:
                return self.place(name, request)
            except api.SchedulerUnavailable:
                return None

        return wait_for(attempt, "the scheduler to serve again", seconds=60)

    def refusal(self, request=None):
        with pytest.raises(api.SchedulerUnavailable) as caught:
            self.place("refused", request or spec())
        return str(caught.value)

    def claims(self):
        return claims_in(api.dump_fleet(self.config))

    def assert_sound(self):
        result = self.deployment.run("schedctl", "audit")
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def redis(new_redis):
    return new_redis("--appendonly", "yes", "--appendfsync", "always")


@pytest.fixture
def cloud(deployment, closing, redis):
    return Cloud(deployment, closing, {"url": redis.url})


def test_a_restart_with_its_data_keeps_the_claims(cloud, redis):
    assert cloud.place("a", spec(8)) == "h2"
    redis.stop()
    assert "is unavailable" in cloud.refusal()
    wait_for(lambda: cloud.monitor.health() == (503, "cannot use Redis"))
    redis.start()
    assert cloud.place_when_back("b", spec(2)) == "h1"
    assert cloud.claims() == {uid("a"): "h2", uid("b"): "h1"}
    wait_for(lambda: cloud.monitor.health() == (200, "ok"))
    cloud.assert_sound()


def test_after_a_restart_without_its_data_the_agents_bring_back_hosts_instances_and_groups(cloud, redis):
    redis.stop()
    redis.forget()
    redis.start()
    assert cloud.place_when_back("a", spec(1, instance_group=group("affinity"))) == "h1"
    assert cloud.place("b", spec(8)) == "h2"
    with pytest.raises(api.NoValidHost):
        cloud.place("c", spec(2))
    cloud.assert_sound()


@pytest.mark.parametrize("remedy", ["load", "resume"])
def test_a_loss_of_aggregates_stops_scheduling_until_an_operator_acts(cloud, redis, remedy, tmp_path):
    api.load_fleet(cloud.config, fleet(aggregates=[ZONE]))
    assert cloud.deployment.run("schedctl", "host", "disable", "h2", "--reason", "fans").returncode == 0
    assert cloud.place("a", spec(availability_zone="z", instance_group=group("affinity"))) == "h1"
    backup = cloud.deployment.dump()
    redis.client.flushall()
    wait_for(lambda: len(api.dump_fleet(cloud.config).nodes) == 2, "the agents")
    wait_for(
        lambda: (
            redis.client.time()[0] * 1000
            > int(redis.client.hget(f"{cloud.deployment.prefix}:meta", "born")) + 2000
        )
    )
    assert "schedctl fleet load" in cloud.refusal()
    assert cloud.monitor.health() == (503, "Redis has lost operators' data")
    status = cloud.deployment.run("schedctl", "status")
    assert (status.returncode, "problem: Redis has lost data" in status.stdout) == (1, True)

    kept = tmp_path / "backup.json"
    kept.write_text("the last good one")
    assert cloud.deployment.run("schedctl", "fleet", "dump", "--output", kept).returncode == 1
    assert (kept.read_text(), cloud.deployment.run("schedctl", "audit").returncode) == (
        "the last good one",
        1,
    )
    cloud.deployment.load({"hosts": backup["hosts"][:1]})
    assert "schedctl fleet load" in cloud.refusal()

    if remedy == "load":
        cloud.deployment.load(backup)
        cloud.deployment.run("schedctl", "fleet", "dump", "-f", "json", "--output", kept)
        assert json.loads(kept.read_text()) == backup
        assert cloud.place("b", spec(availability_zone="z")) == "h1"
    else:
        assert "goes on" in cloud.deployment.run("schedctl", "fleet", "resume").stdout
        assert cloud.place("b", spec(8)) == "h2"


def test_a_restart_from_an_old_copy_is_noticed(deployment, closing, new_redis):
    redis = new_redis()
    cloud = Cloud(deployment, closing, {"url": redis.url})
    redis.client.save()
    old_copy = (redis.folder / "dump.rdb").read_bytes()
    cloud.agent.report(node("h2", instance("new", 8)))
    api.load_fleet(cloud.config, fleet(aggregates=[ZONE]))
    assert cloud.place("a", spec()) == "h1"
    redis.stop()
    (redis.folder / "dump.rdb").write_bytes(old_copy)
    redis.start()
    wait_for(lambda: "only an operator" in cloud.refusal())
    wait_for(
        lambda: api.dump_fleet(cloud.config).nodes[1].report.instances, "a heartbeat to bring the report"
    )


def test_while_it_is_paused_callers_are_told_and_no_host_is_taken_for_dead(deployment, closing, redis):
    cloud = Cloud(deployment, closing, {"url": redis.url}, service_down_time=1.5)
    redis.process.signal(signal.SIGSTOP)
    paused = time.monotonic()
    wait_for(lambda: "is unavailable" in cloud.refusal(spec(9)) and time.monotonic() > paused + 2)
    redis.process.signal(signal.SIGCONT)
    assert cloud.place_when_back("a", spec(8)) == "h2"
    cloud.assert_sound()


def test_out_of_memory_is_unavailable_and_never_no_valid_host(deployment, closing, redis):
    cloud = Cloud(deployment, closing, {"url": redis.url}, service_down_time=1)
    assert cloud.place("a", spec(4)) == "h2"
    redis.client.config_set("maxmemory", 1)
    full = time.monotonic()
    wait_for(lambda: cloud.refusal() and time.monotonic() > full + 1.5, "the heartbeats to be overdue")
    wait_for(lambda: cloud.monitor.health() == (503, "cannot use Redis"))
    assert "problem: Redis is at its maxmemory" in deployment.run("schedctl", "status").stdout
    cloud.client.release([uid("a")])
    redis.client.config_set("maxmemory", 0)
    assert cloud.place_when_back("b", spec(8)) == "h2"
    assert cloud.claims() == {uid("b"): "h2"}
    cloud.assert_sound()


def test_flushed_scripts_and_a_trimmed_feed_go_unnoticed(cloud, redis):
    (worker,) = cloud.daemon.children
    worker.suspend()
    for vcpus in range(1, 8):
        cloud.agent.report(node("h2", instance("new", vcpus)))
    redis.client.xtrim(f"{cloud.deployment.prefix}:feed", maxlen=1, approximate=False)
    redis.client.script_flush()
    worker.resume()
    assert cloud.place_when_back("a", spec(2)) == "h1"
    wait_for(lambda: cloud.monitor.value("fleet_loads_total") == 2)


@pytest.mark.parametrize("hang_up", [True, False], ids=["hang-up", "silence"])
def test_a_reply_that_is_lost_after_the_claim_ran_claims_once(deployment, closing, redis, hang_up):
    relay = closing(Relay(redis.port))
    cloud = Cloud(deployment, closing, {"url": f"redis://127.0.0.1:{relay.port}/0"})
    relay.lose_the_reply_to(b'"placements"', hang_up=hang_up)
    assert cloud.place_when_back("a", spec(8)) == "h2"
    assert relay.lost.is_set()
    assert cloud.claims() == {uid("a"): "h2"}
    cloud.assert_sound()


@pytest.mark.parametrize("how", ["crash", "planned"])
def test_a_sentinel_failover(deployment, closing, new_redis, tmp_path, request, how):
    secured = ("--requirepass", "hunter2", "--masterauth", "hunter2", "--repl-diskless-sync-delay", "0")
    primary = new_redis(*secured)
    replica = new_redis(*secured, "--replicaof", "127.0.0.1", primary.port)
    replica.process.wait_for_log("Finished with success")
    sentinel = SentinelServer(tmp_path / "sentinel", primary.port, "sentinel auth-pass scheduler hunter2")
    request.addfinalizer(sentinel.stop)
    wait_for(
        lambda: [
            each
            for each in sentinel.client.sentinel_slaves("scheduler")
            if each.get("master-link-status") == "ok"
        ]
    )
    store = {
        "password": "hunter2",
        "sentinels": f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}",
        "sentinel_password": "watch",
    }
    cloud = Cloud(deployment, closing, {"url": "redis://", **store})
    assert cloud.place("a", spec(8)) == "h2"
    behind = api.Config(
        overrides={"store": {"url": replica.url, "password": "hunter2", "key_prefix": deployment.prefix}}
    )
    wait_for(lambda: claims_in(api.dump_fleet(behind)), "the replica to have the claim")

    if how == "crash":
        primary.stop()
    else:
        sentinel.client.sentinel_failover("scheduler")
    sentinel.process.wait_for_log("+switch-master")
    wait_for(
        lambda: cloud.place_when_back("b", spec(2)) == "h1" and len(claims_in(api.dump_fleet(behind))) == 2
    )
    assert cloud.claims() == {uid("a"): "h2", uid("b"): "h1"}
    assert "hunter2" not in cloud.daemon.log
    assert "watch" not in cloud.daemon.log
    cloud.assert_sound()


def test_start_up_warns_of_eviction_and_of_no_persistence(deployment, new_redis, redis):
    deployment.configure(store={"url": new_redis("--maxmemory-policy", "allkeys-lru").url})
    careless = deployment.start_daemon().log
    deployment.configure(store={"url": redis.url})
    careful = deployment.start_daemon().log
    assert [text in log for log in (careless, careful) for text in ("allkeys-lru", "appendonly")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "command", [["scheduler-daemon"], ["scheduler-agent"], ["schedctl", "audit"], ["schedctl", "status"]]
)
def test_a_newer_stored_format_is_refused_and_left_alone(deployment, redis_server, command):
    redis_server.client.hset(f"{deployment.prefix}:meta", "format", 2)
    result = deployment.run(*command)
    assert (result.returncode, "upgrade scheduler-daemon" in result.stderr) == (2, True)
    assert redis_server.client.keys(f"{deployment.prefix}:*") == [f"{deployment.prefix}:meta".encode()]
