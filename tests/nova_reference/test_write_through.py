"""A worker's claims, written to a real Placement. The tests do the sync's part by hand."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from scheduler_daemon import api
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.store.client import Store
from tests.builders import EXAMPLES, GB, claims_in, fleet, instance, node, spec, uid
from tests.harness.json_server import serving_json
from tests.nova_reference.placement_server import PlacementServer

OWNER = {"project_id": "p", "user_id": "u"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = PlacementServer(tmp_path_factory.mktemp("placement"))
    yield server
    server.stop()


class Cloud:
    """Placement and Redis both know h1 and the smaller h2."""

    def __init__(self, deployment, server, closing, aggregates=(), **sections):
        deployment.configure(placement={**server.conf, "timeout": 2}, scheduler={"request_deadline": 4})
        deployment.configure(**sections)
        self.config, self._prefix = api.Config([deployment.config_file]), deployment.prefix
        self.placement, self._store = PlacementClient(self.config), Store(self.config.settings)
        self.redis, self.key = self._store.redis, self._store.key
        self.nodes = {
            name: node(name, ram=ram, uuid=self.id(name)) for name, ram in (("h1", 8 * GB), ("h2", 6 * GB))
        }
        for each in self.nodes.values():
            self.placement.ask("POST", "/resource_providers", {"name": each.uuid, "uuid": each.uuid})
            totals = {name: {"total": inventory.total} for name, inventory in each.inventory.items()}
            path = f"/resource_providers/{each.uuid}/inventories"
            assert (
                self.placement.ask(
                    "PUT", path, {"resource_provider_generation": 0, "inventories": totals}
                ).status
                == 200
            )
        api.load_fleet(self.config, fleet(*self.nodes.values(), aggregates=aggregates))
        self.daemon = deployment.start_daemon()
        self.client = closing(api.SchedulerClient(self.config, timeout=30))

    def id(self, name):
        return uid((self._prefix, name))

    def place(self, *names, vcpus=1, **fields):
        request = spec(vcpus, **OWNER, **fields)
        return [each[0].host for each in self.client.select_destinations(request, map(self.id, names))]

    @contextmanager
    def refusing(self, cause):
        """The caller gets Nova's generic error, and only the log has the cause."""
        before = self.daemon.log.count(cause)
        with pytest.raises(api.NoValidHost) as caught:
            yield
        assert str(caught.value) == "No valid host was found. There are not enough hosts available."
        self.daemon.wait_for_log(cause, times=before + 1)

    def allocate(self, name, host, vcpus):
        body = {
            "allocations": {self.id(host): {"resources": {"VCPU": vcpus}}},
            "consumer_generation": None,
            **OWNER,
        }
        assert self.placement.ask("PUT", f"/allocations/{self.id(name)}", body).status == 204

    def held(self, name):
        """vCPUs by host."""
        found = self.placement.ask("GET", f"/allocations/{self.id(name)}").body["allocations"]
        return {
            host: found[self.id(host)]["resources"]["VCPU"] for host in self.nodes if self.id(host) in found
        }

    def claims(self):
        return sorted(claims_in(api.dump_fleet(self.config)).values())

    def pretend_to_sync(self):
        self._store.redis.set(self._store.key("sync_leader"), "test")
        self._store.redis.hset(self._store.key("meta"), "sync_done", 2**50)


@pytest.fixture
def cloud(deployment, server, closing):
    return Cloud(deployment, server, closing)


def test_a_claim_is_in_placement_before_the_reply_and_a_repeat_adds_nothing(cloud, rabbit_server):
    for _ in range(2):
        assert cloud.place("a", "b", vcpus=5) == ["h1", "h2"]
        assert (cloud.held("a"), cloud.held("b")) == ({"h1": 5}, {"h2": 5})
    assert cloud.daemon.stop() == 0
    assert rabbit_server.queue_state("notifications.info") is None


def test_a_host_that_placement_refuses_gives_way_to_the_next_and_a_failure_leaves_nothing(cloud):
    cloud.allocate("outsider", "h1", 8)
    assert (cloud.place("a"), cloud.held("a"), cloud.claims()) == (["h2"], {"h2": 1}, ["h2"])
    with cloud.refusing("scheduler-nova-sync is not running"):
        cloud.place("b", "c", vcpus=5)
    cloud.pretend_to_sync()
    with cloud.refusing("1 refused by Placement"):
        cloud.place("b", "c", vcpus=5)
    assert (cloud.held("b"), cloud.held("c"), cloud.claims()) == ({}, {}, ["h2"])


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_provider_that_is_gone_does_not_spoil_the_instance(cloud, names):
    cloud.pretend_to_sync()
    assert cloud.placement.ask("DELETE", f"/resource_providers/{cloud.id('h1')}").status == 204
    assert cloud.place(*names) == ["h2"] * len(names)
    assert [cloud.held(name) for name in names] == [{"h2": 1}] * len(names)


def test_a_malformed_request_is_no_valid_host_too(cloud):
    with cloud.refusing("hw:cpu_policy"):
        cloud.place("a", extra_specs={"hw:cpu_policy": "odd"})


def test_a_redis_that_is_briefly_on_hold_is_waited_for(cloud):
    cloud.redis.hset(cloud.key("meta"), "lost", "aggregates")
    with ThreadPoolExecutor(1) as pool:
        placing = pool.submit(cloud.place, "a")
        cloud.daemon.wait_for_log("Redis has lost data")
        cloud.redis.hdel(cloud.key("meta"), "lost")
        assert placing.result() == ["h1"]


def test_an_evacuation_keeps_its_source(cloud):
    cloud.allocate("a", "h1", 3)
    assert (cloud.place("a", vcpus=3, ignore_hosts=["h1"]), cloud.held("a")) == (["h2"], {"h1": 3, "h2": 3})


def test_a_resize_in_place_needs_both_sizes(cloud):
    cloud.allocate("migration", "h1", 3)
    running = api.Instance(cloud.id("a"), instance("a", 3).resources)
    api.load_fleet(cloud.config, fleet(node("h1", running, uuid=cloud.id("h1"))))
    cloud.pretend_to_sync()
    with cloud.refusing("1 lack VCPU"):
        cloud.place("a", vcpus=6, ignore_hosts=["h2"])
    assert cloud.place("a", vcpus=5, ignore_hosts=["h2"]) == ["h1"]
    with cloud.refusing("1 lack VCPU"):
        cloud.place("b", ignore_hosts=["h2"])


def test_parallel_requests_fill_placement_exactly(cloud):
    cloud.pretend_to_sync()

    def is_placed(number):
        try:
            return bool(cloud.place(number, vcpus=2))
        except api.NoValidHost:
            return False

    with ThreadPoolExecutor(12) as pool:
        assert sum(pool.map(is_placed, range(12))) == 8
    assert sum(sum(cloud.held(number).values()) for number in range(12)) == 16


def test_a_write_that_a_stuck_placement_makes_too_late_is_taken_back(cloud, server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        with cloud.refusing("Placement is unavailable"):
            cloud.place("a")
    finally:
        os.kill(server.pid, signal.SIGCONT)
    cloud.daemon.wait_for_log("Took back the allocation")
    assert (cloud.held("a"), cloud.claims()) == ({}, [])
    assert (cloud.place("a", ignore_hosts=["h1"]), cloud.held("a")) == (["h2"], {"h2": 1})


def test_writes_overlap_and_wait_for_a_silent_placement_while_the_rest_of_a_burst_is_refused(
    deployment, server, closing
):
    options = {
        "placement": {"timeout": ""},
        "DEFAULT": {"rpc_response_timeout": 2, "executor_thread_pool_size": 4},
    }
    cloud = Cloud(deployment, server, closing, **options)
    os.kill(server.pid, signal.SIGSTOP)
    with ThreadPoolExecutor(8) as pool:
        try:
            calls = [pool.submit(cloud.place, number) for number in range(8)]
            cloud.daemon.wait_for_log("has been answered for 1 seconds", times=5)
        finally:
            os.kill(server.pid, signal.SIGCONT)
    assert sorted(type(each.exception()).__name__ for each in calls) == ["NoValidHost"] * 5 + ["NoneType"] * 3
    assert (sum(bool(cloud.held(number)) for number in range(8)), len(cloud.claims())) == (3, 3)


def test_an_instance_goes_only_where_its_routed_networks_reach(deployment, server, closing):
    segments = {name: uid((deployment.prefix, name)) for name in ("near h1", "near h2", "unknown")}
    for name in ("near h1", "near h2"):
        server.call("POST", "/resource_providers", {"name": segments[name], "uuid": segments[name]})
        body = {"aggregates": [uid(name)], "resource_provider_generation": 0}
        server.call("PUT", f"/resource_providers/{segments[name]}/aggregates", body)
    subnets = {name: {"segment_id": segment} for name, segment in segments.items()}
    networks = {
        "wide": ["near h1", "near h2"],
        "far": ["near h2"],
        "close": ["near h1"],
        "broken": ["unknown"],
    }
    answers = {
        **{
            f"/v2.0/subnets?network_id={name}&fields=segment_id": {"subnets": [subnets[each] for each in own]}
            for name, own in networks.items()
        },
        "/v2.0/subnets?network_id=flat&fields=segment_id": {"subnets": [{"segment_id": None}, {}]},
        "/v2.0/subnets/s2": {"subnet": subnets["near h2"]},
        "/v2.0/ports/bound": {"port": {"network_id": "wide", "fixed_ips": [{"subnet_id": "s2"}]}},
        "/v2.0/ports/deferred": {"port": {"network_id": "far", "fixed_ips": []}},
    }
    cloud = Cloud(
        deployment,
        server,
        closing,
        [api.Aggregate(name="Nova's", uuid=uid("near h1"), hosts=["h1"])],
        neutron={"auth_type": "none", "endpoint_override": closing(serving_json(answers))},
        scheduler={"query_placement_for_routed_network_aggregates": True},
    )
    cloud.pretend_to_sync()
    body = {"aggregates": [uid("near h2")], "resource_provider_generation": 1}
    server.call("PUT", f"/resource_providers/{cloud.id('h2')}/aggregates", body)  # which only Placement has

    def offered(*asked):
        wanted = [
            {"port_id" if name in ("bound", "deferred", "gone") else "network_id": name} for name in asked
        ]
        (choices,) = cloud.client.select_destinations(
            spec(ram=1, **OWNER, requested_networks=wanted), [cloud.id(asked)]
        )
        return {each.host for each in choices}

    assert offered("wide") == offered("flat") == offered("none") == {"h1", "h2"}
    assert offered("far") == offered("wide", "far") == offered("bound") == offered("deferred") == {"h2"}
    for asked, cause in (
        (["far", "close"], "2 outside the requested aggregates"),
        (["broken"], "Placement has no aggregate for the network segment"),
        (["gone"], "Neutron does not show the port gone"),
    ):
        with cloud.refusing(cause):
            offered(*asked)


@pytest.mark.parametrize(
    ("section", "option", "value"),
    [
        ("filter_scheduler", "enabled_filters", "AggregateCoreFilter"),
        ("scheduler", "query_placement_for_routed_network_aggregates", "true"),
    ],
)
def test_what_cannot_be_honoured_stops_start_up_by_name(deployment, server, section, option, value):
    deployment.configure(placement=server.conf, **{section: {option: value}})
    result = deployment.run("scheduler-daemon")
    assert (result.returncode, option in result.stderr or value in result.stderr) == (2, True)


def test_a_command_on_a_fleet_file_ignores_placement(deployment, server):
    deployment.configure(placement=server.conf, filter_scheduler={"enabled_filters": "AggregateCoreFilter"})
    result = deployment.run(
        "schedctl", "explain", "--fleet", EXAMPLES / "fleet.yaml", "--vcpus", "1", "--ram", "1G"
    )
    assert result.returncode == 0, result.stderr
