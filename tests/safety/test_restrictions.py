"""What restricts placement is honoured or refused, whichever way it comes in."""

import json
import signal

import oslo_messaging
import pytest

from scheduler_daemon import api
from tests.builders import GB, fleet, instance, node, spec, uid
from tests.harness.processes import wait_for
from tests.service.wire import Wire

RESERVED = api.Aggregate(name="reserved", hosts=["big"], metadata={"filter_tenant_id": "owner"})
SMALL = {"vcpus": 1, "memory_mb": 512}


def host_of(client, name, request):
    return client.select_destinations(request, [uid(name)])[0][0].host


@pytest.fixture
def two_hosts(config):
    """Every weigher prefers `big`."""
    api.load_fleet(config, fleet(node("big", instance("old"), ram=64 * GB, vcpus=64), node("small")))


@pytest.fixture
def explain(deployment, schedctl, two_hosts):
    def run(status=0, **request):
        (path := deployment.folder / "request.json").write_text(json.dumps({"flavor": SMALL, **request}))
        result = schedctl("explain", "--request", path, status=status)
        return [choices[0] for choices in result["selections"]] if status == 0 else schedctl.errors

    return run


class TestTenants:
    def test_the_default_filters_keep_others_off_a_reserved_host(self, config, explain):
        api.load_fleet(config, fleet(aggregates=[RESERVED]))
        assert [explain(project_id=each) for each in ("owner", "other", None)] == [
            ["big"],
            ["small"],
            ["small"],
        ]

    @pytest.mark.parametrize(
        ("section", "key"),
        [
            ("filter_scheduler", "enabled_filter"),
            ("filter_scheduler", "Enabled-Filters"),
            ("filter_scheduler", "default_filters"),
            ("filter_schedular", "enabled_filters"),
            ("filters", "enabled_filters"),
            ("scheduler", "enabled_filters"),
            ("placement", "enabled_filters"),
            ("filters", "enabled_filter"),
            ("DEFAULT", "scheduler_enabled_filters"),
            ("scheduler", "limit_tenant_to_placement_aggregate"),
            ("scheduler", "json_config_locaton"),
        ],
    )
    def test_a_misspelt_restriction_is_an_error(self, deployment, schedctl, section, key):
        deployment.configure(**{section: {key: "x"}})
        (error,) = schedctl("config", "check", status=2)["errors"]
        assert f"{key} is ignored; did you mean" in error

    @pytest.mark.parametrize(
        ("section", "option"),
        [("filter_scheduler", {"enabled_filter": "x"}), ("scheduler", {"json_config_location": "/no/such"})],
    )
    def test_the_daemon_does_not_start_without_its_restrictions(self, deployment, section, option):
        deployment.configure(**{section: option})
        assert deployment.start("scheduler-daemon").popen.wait(30) == 2

    def test_an_option_that_only_resembles_a_restriction_draws_a_warning(self, deployment, schedctl):
        deployment.configure(filter_scheduler={"max_gpus_per_host": 4})
        assert len(schedctl("config", "check")["warnings"]) == 1

    def test_status_names_an_isolation_that_no_filter_reads(self, deployment, config, schedctl):
        deployment.configure(filter_scheduler={"enabled_filters": "ComputeFilter"})
        api.load_fleet(config, fleet(aggregates=[RESERVED]))
        assert "filter_tenant_id" in str(schedctl("status", status=1)["warnings"])

    @pytest.mark.parametrize("is_known", [True, False])
    def test_a_nodes_name_stands_for_its_host(self, config, schedctl, explain, is_known):
        newcomer = node("huge", node="huge.example.org", vcpus=99, ram=99 * GB)
        if is_known:
            api.load_fleet(config, fleet(newcomer))
        schedctl("aggregate", "set", "reserved", "filter_tenant_id=owner", "availability_zone=z")
        schedctl("aggregate", "add-host", "reserved", "huge.example.org")
        api.load_fleet(config, fleet(newcomer))
        assert (explain(project_id="other"), explain(project_id="owner", availability_zone="z")) == (
            ["big"],
            ["huge.example.org"],
        )
        assert schedctl("aggregate", "remove-host", "reserved", "huge")["hosts"] == []

    @pytest.mark.parametrize("name", ["BIG", "big.example.org", "n1"])
    def test_a_name_that_would_leave_the_host_outside_is_refused(self, config, schedctl, two_hosts, name):
        api.load_fleet(config, fleet(node("twin", node="n1"), node("twin", node="n2"), aggregates=[RESERVED]))
        schedctl("aggregate", "add-host", "reserved", name, status=2)
        assert api.dump_fleet(config).aggregates == [RESERVED]

    def test_a_retired_host_that_returns_is_disabled(self, deployment, schedctl):
        deployment.start_agent()
        schedctl("aggregate", "set", "reserved", "filter_tenant_id=owner")
        schedctl("aggregate", "add-host", "reserved", "test-host")
        schedctl("host", "retire", "test-host")
        assert schedctl("host", "list") == []
        deployment.start_agent()
        shown = schedctl("host", "show", "test-host")
        assert (shown["state"], shown["disabled_reason"]) == (
            "disabled",
            "It was retired, and has left reserved",
        )

    def test_enabling_a_retired_name_frees_it(self, config, schedctl, closing):
        closing(api.Reporter(config)).report(node("h1"))
        for command in ("retire", "retire", "enable"):
            schedctl("host", command, "h1")
        closing(api.Reporter(config)).report(node("h1"))
        assert schedctl("host", "show", "h1")["state"] == "up"

    def test_an_agent_cannot_enable_its_node_by_removing_it(self, config, schedctl, closing):
        (reporter := closing(api.Reporter(config))).report(node("h1"))
        schedctl("host", "disable", "h1", "--reason", "fans")
        reporter.remove("h1")
        reporter.report(node("h1"))
        assert schedctl("host", "show", "h1")["disabled_reason"] == "fans"


class TestRequestsThatNoApiHasChecked:
    def test_different_host_and_same_host_are_honoured(self, explain):
        assert explain(hints={"different_host": uid("old")}) == ["small"]
        assert explain(hints={"same_host": uid("old")}, count=9) == ["big"] * 9

    @pytest.mark.parametrize(
        ("fields", "named"),
        [
            ({"hints": {"_nova_check_type": "rebuild"}}, "must name its host"),
            ({"hints": {"different_host": "a,b"}}, "different_host"),
            ({"hints": {"different_hosts": uid("old")}}, "different_host'?"),
            ({"hints": {"query": '["=", 1, 2]'}}, "JsonFilter"),
            ({"hints": {"group": uid("g")}}, "group"),
            ({"group": {"policy": "affinity", "rules": {"max_server_per_host": 1}}}, "anti-affinity"),
            ({"image": {"properties": {"trait:CUSTOM_A": "Required"}}}, "trait:CUSTOM_A"),
            ({"image": {"properties": {"hw_mem_encryption": "ture"}}}, "mem_encryption"),
            ({"image": {"properties": {"hw:cpu_policy": "dedicated"}}}, "hw_cpu_policy"),
            ({"image": {"properties": {"hw_architecure": "aarch64"}}}, "hw_architecture"),
        ],
        ids=str,
    )
    def test_what_would_be_ignored_is_refused(self, explain, fields, named):
        assert named in explain(2, **fields)

    @pytest.mark.parametrize(
        "extra_spec",
        [
            "trait:CUSTOM_A=Required",
            "trait:custom_a=forbidden",
            "Trait:CUSTOM_A=required",
            "resources:VGPU=1.0",
            "resources:VGPU=-1",
            "resources:vgpu=1",
            "resource:VGPU=1",
            "hw:cpu_polcy=dedicated",
            "hw:mem_encryption=ture",
            "capabilites:hypervisor_type=QEMU",
            "aggregate_instance_extra_specs:ssd=true",
        ],
    )
    def test_an_extra_spec_that_would_be_ignored_is_refused(self, explain, extra_spec):
        key, _, value = extra_spec.partition("=")
        assert key in explain(2, flavor=SMALL | {"extra_specs": {key: value}})

    def test_extra_specs_that_are_for_others_pass(self, explain):
        others = {"hw:cpu_threads": "2", "quota:cpu_shares": "1", "hw_rng:allowed": "true", "site:cards": "1"}
        assert explain(flavor=SMALL | {"extra_specs": others}, hints={"rack": "r1"}) == ["big"]

    def test_a_remote_managed_port_needs_its_trait(self, config, explain):
        tags = {"remote_managed": "true"}
        pools = [api.PciPool(vendor_id="15b3", product_id="101e", dev_type="type-VF", count=1, tags=tags)]
        able = node("able", pci_pools=pools, traits=["COMPUTE_REMOTE_MANAGED_PORTS"])
        api.load_fleet(config, fleet(node("unable", pci_pools=pools, ram=64 * GB), able))
        assert explain(pci_requests=[{"count": 1, "spec": [{"remote_managed": "True"}]}]) == ["able"]


class TestOneParser:
    @pytest.fixture
    def plain(self, deployment, config, rabbit_server, closing, two_hosts):
        deployment.start_daemon()
        wire = closing(Wire(config, rabbit_server))

        def call(name, **fields):
            args = {
                "spec_obj": {"flavor": SMALL, **fields},
                "instance_uuids": [uid(name)],
                "return_objects": True,
            }
            return wire.call(args)[0][0]["nova_object.data"]["service_host"]

        return call

    def test_a_plain_spec_takes_a_request_files_keys(self, plain, client):
        apart = {"policy": "anti-affinity", "uuid": uid("g")}
        assert [plain(name, group=apart) for name in "ab"] == ["big", "small"]
        assert plain("c", destination={"host": "small"}) == "small"
        assert plain("d", hints={"different_host": uid("old")}) == "small"
        assert plain("e", availability_zone="nova:small") == "small"
        assert plain("f", boot_from_volume=True, flavor=SMALL | {"root_gb": 999}, from_the_future=1) == "big"
        assert host_of(client, "g", spec(availability_zone=":small")) == "small"
        for fields, named in (
            ({"availabilty_zone": "z"}, "availability_zone?"),
            ({"group": {"policy": "anti-affinity", "rules": {"max_servers_per_host": 2}}}, "group.rules"),
            ({"group": apart, "instance_group": apart}, "beside"),
            ({"count": 2}, "instance_uuids"),
            ({"zone": "az9"}, "zone: would be ignored"),
            ({"extra_specs": {"trait:CUSTOM_X": "required"}}, "extra_specs: would be ignored"),
            ({"destination": {"hostname": "small"}}, "destination.hostname"),
            ({"image": {"hw_architecture": "aarch64"}}, "image.hw_architecture"),
            ({"group": {"policy": "anti-affinity", "id": uid("g")}}, "group.id"),
        ):
            with pytest.raises(oslo_messaging.RemoteError, match="InvalidRequest") as caught:
                plain("refused", **fields)
            assert named in str(caught.value)

    def test_image_properties_mean_the_same_at_every_entrance(
        self, deployment, config, client, request, explain
    ):
        deployment.configure(filter_scheduler={"enabled_filters": "AggregateImagePropertiesIsolation"})
        metadata = {"os_type": "windows", "hw_architecture": "x86_64", "hw_qemu_guest_agent": "True"}
        api.load_fleet(config, fleet(aggregates=[api.Aggregate(name="w", hosts=["big"], metadata=metadata)]))
        plain = request.getfixturevalue("plain")
        for properties, host in (
            ({"os_type": "Windows"}, "big"),
            ({"architecture": "amd64"}, "big"),
            ({"hw_qemu_guest_agent": "yes"}, "big"),
            ({"architecture": "aarch64"}, "small"),
        ):
            image = {"properties": properties}
            hosts = [
                *explain(image=image),
                plain("a", image=image),
                host_of(client, "b", spec(image=api.Image(**image))),
            ]
            assert hosts == [host] * 3, properties


class TestInANovaCloud:
    @pytest.mark.parametrize(
        ("command", "instead"),
        [
            ("aggregate set reserved a=b", "aggregate set"),
            ("aggregate add-host reserved small", "aggregate add host"),
            ("aggregate remove-host reserved big", "aggregate remove host"),
            ("aggregate delete reserved", "aggregate delete"),
            ("host disable big", "compute service set --disable"),
            ("host enable big", "compute service set --enable"),
            ("host retire big --yes", "compute service delete"),
        ],
    )
    def test_a_change_that_would_not_last_is_refused(
        self, deployment, config, schedctl, two_hosts, command, instead
    ):
        api.load_fleet(config, fleet(aggregates=[RESERVED]))
        before = api.dump_fleet(config)
        deployment.configure(placement={"auth_type": "password"})
        schedctl(*command.split(), status=2)
        assert (f"openstack {instead}" in schedctl.errors, api.dump_fleet(config)) == (True, before)

    def test_a_running_sync_shows_that_it_is_one(self, deployment, config, redis_server, schedctl, two_hosts):
        redis_server.client.set(f"{deployment.prefix}:sync_leader", "a sync")
        schedctl("host", "disable", "big", status=2)
        with pytest.raises(api.InvalidInput, match="openstack aggregate"):
            api.load_fleet(config, fleet(aggregates=[RESERVED]))


class TestPolicies:
    def test_status_is_unhealthy_while_a_policy_is_rejected_or_differs(self, deployment, schedctl, two_hosts):
        def problems():
            return json.loads(deployment.run("schedctl", "status", "-f", "json").stdout)["problems"]

        (policy := deployment.folder / "policy.json").write_text("{}")
        deployment.configure(scheduler={"json_config_location": policy})
        first = deployment.start_daemon()
        policy.write_text("{")
        assert "policy.json" in wait_for(problems)[0]
        policy.write_text("{}")
        wait_for(lambda: not problems())
        deployment.configure(DEFAULT={"default_availability_zone": "other"})
        deployment.start_daemon()
        assert problems() == ["The workers do not all have the same policy"]
        first.signal(signal.SIGHUP)
        wait_for(lambda: not problems())

    def test_a_sighup_during_a_reload_is_not_lost(self, deployment, client, two_hosts):
        deployment.configure(filter_scheduler={"enabled_filters": "tests.safety.slow_plugin.SlowToLoad"})
        daemon = deployment.start_daemon(env={"GATES": str(deployment.folder)})
        (worker,) = daemon.children
        (gate := deployment.folder / f"closed-{worker.pid}").touch()
        daemon.signal(signal.SIGHUP)
        daemon.wait_for_log("Held while loading")
        deployment.configure(filter_scheduler={"ram_weight_multiplier": -9})
        daemon.signal(signal.SIGHUP)
        daemon.wait_for_log("is in force", times=2)
        gate.unlink()
        wait_for(lambda: client.select_destinations(spec(), None)[0][0].host == "small", seconds=10)
