"""Whatever a plugin does, it affects nothing but its own verdict."""

import copy

import numpy as np
import pytest

from scheduler_daemon.api import (
    BaseHostFilter,
    BaseHostWeigher,
    Driver,
    Filter,
    HostManager,
    PluginError,
    SchedulerUnavailable,
    Weigher,
)
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.model.ledger import Claim
from tests.extending.offline import SMALL, chosen, decide, example_fleet, passed, policy, request
from tests.extending.plugins import spoil, spoil_fleet


class VandalFilter(Filter):
    def __init__(self, settings):
        super().__init__(settings)
        spoil(settings)

    def passes(self, fleet, request):
        spoil_fleet(fleet)
        spoil(request)


class VandalWithLimits(Filter):
    def passes(self, fleet, request):
        return None

    def limits(self, fleet, request, row):
        spoil_fleet(fleet)
        spoil(request)
        return {"VCPU": 10**9}


class VandalWeigher(Weigher):
    weigh = VandalFilter.passes


class VandalManager(HostManager):
    visible = VandalFilter.passes


class VandalView(HostManager):
    def view(self, fleet, request):
        view = fleet.replace()
        spoil_fleet(view)
        spoil(request)
        return view


class VandalDriver(Driver):
    def rank(self, hosts):
        hosts.apply_filters()
        hosts.apply_weighers()
        spoil([hosts.hosts(), hosts.totals()], 4)
        spoil(hosts)


class VandalNovaFilter(BaseHostFilter):
    def filter_all(self, hosts, spec):
        rows = [host.row for host in hosts]
        for host, row in zip(hosts, rows, strict=True):
            spoil(
                [host.stats, host.inventory, host.instances, host.aggregates, host.membership, host.service]
            )
            host.free_ram_mb, host.nodename, host.row = 0, "other", row
        spoil_fleet(hosts[0].fleet)
        spoil(spec)
        return hosts


class VandalNovaWeigher(BaseHostWeigher):
    def weigh_objects(self, weighed, spec):
        VandalNovaFilter().filter_all([each.obj for each in weighed], spec)
        return [0] * len(weighed)


def state_of(fleet):
    table, columns = fleet.table, Fleet(fleet.table)
    pool = columns.pool("VCPU")
    arrays = [columns.up, columns.disabled, columns.failed_builds, columns.num_io_ops, columns.free_ram_mb]
    arrays += [
        pool.limit,
        pool.used,
        pool.ratio,
        columns.metric("power.watts"),
        columns.has_metadata("rack", "r1"),
    ]
    return copy.deepcopy(([each.tolist() for each in arrays], table.aggregates, table.claims))


@pytest.mark.parametrize(
    "options",
    [
        {"filters": [VandalFilter]},
        {"filters": [VandalWithLimits]},
        {"filters": [VandalNovaFilter]},
        {"weighers": [VandalWeigher, "nova.scheduler.weights.all_weighers"]},
        {"weighers": [VandalNovaWeigher, "nova.scheduler.weights.all_weighers"]},
        {"host_manager": VandalManager},
        {"host_manager": VandalView},
        {"driver": VandalDriver},
    ],
    ids=lambda options: str(options).split("Vandal")[1].split("'")[0],
)
def test_a_plugin_cannot_alter_the_fleet_the_request_or_the_claim(options):
    fleet = example_fleet()
    call = request(
        flavor={**SMALL, "extra_specs": {"acme:tier": "gold"}},
        image={"properties": {"os_distro": "rhel"}},
        group={
            "policy": "anti-affinity",
            "hosts": ["b"],
            "members": ["1" * 8 + "-1111" * 3 + "-" + "1" * 12],
        },
        hints={"note": ["kept"]},
        count=3,
    )
    member = call.spec.instance(call.spec.instance_group.members[0], {"VCPU": 1})
    fleet.table.put_claim(member.uuid, Claim("b.example.org", member))
    before, honest = copy.deepcopy(call), decide(policy(), call, fleet)
    state, spoilt = state_of(fleet), policy(**options)
    for _ in range(2):
        decision = decide(spoilt, call, fleet)
        assert chosen(decision) == "acd"
        assert (decision.plan, decision.selections) == (honest.plan, honest.selections)
    assert (call, state_of(fleet)) == (before, state)
    assert spoilt.settings.filter_scheduler.enabled_filters


def test_one_plugin_does_not_see_anothers_changes():
    class Wants(BaseHostFilter):
        def host_passes(self, host, spec):
            return host.free_ram_mb and host.aggregates and spec.flavor.name == "small"

    assert passed(decide(policy(filters=[VandalFilter, VandalNovaFilter, Wants]))) == "abcd"


def test_plugins_do_not_share_remembered_results():
    def in_rack(rack):
        class InRack(Filter):
            def passes(self, fleet, request):
                return fleet.by_aggregates("rack", lambda member: rack in member.metadata["rack"])

        return policy(filters=[InRack])

    fleet = example_fleet()
    assert [passed(decide(in_rack(rack), fleet=fleet)) for rack in ("r1", "r2")] == ["ab", "cd"]


def test_a_host_manager_cannot_make_room():
    class Generous(HostManager):
        def view(self, fleet, request):
            return fleet.replace(free_ram_mb=10**9, vcpus_used=0, up=True)

    assert decide(policy(host_manager=Generous), request(count=57)).failure
    assert len(chosen(decide(policy(host_manager=Generous), request(count=56)))) == 56


def test_per_host_plugins_see_the_host_managers_view(installed):
    class Roomy(BaseHostFilter):
        def host_passes(self, host, spec):
            return host.free_ram_mb > 30000

    assert passed(decide(policy(host_manager="measured", filters=[Roomy]))) == "cd"


def test_a_driver_may_narrow_the_list_and_is_named_for_it():
    class Picky(Driver):
        def rank(self, hosts):
            hosts.narrow("late", [host.host > "b" for host in hosts.hosts()])
            hosts.apply_weighers()

    assert chosen(decide(policy(driver=Picky))) == "c"
    assert (
        decide(policy(driver=Picky), request(availability_zone="east")).failure.rejections["Picky.late"] == 2
    )
    assert decide(policy(driver=Picky), request(availability_zone="none")).failure


def test_the_random_driver_uses_every_host_that_passes_the_filters(installed):
    random, fleet = policy(driver="random_scheduler", filters=["cool_hosts"]), example_fleet()
    assert {chosen(decide(random, fleet=fleet)) for _ in range(80)} == set("bcd")


def raising(error):
    def method(*arguments):
        raise error

    return method


@pytest.mark.parametrize(
    ("option", "base", "method", "body", "problem"),
    [
        ("filters", BaseHostFilter, "host_passes", raising(KeyError("x")), "KeyError: 'x'"),
        (
            "filters",
            BaseHostFilter,
            "host_passes",
            raising(SchedulerUnavailable("x")),
            "SchedulerUnavailable",
        ),
        ("filters", BaseHostFilter, "host_passes", raising(BaseException()), "BaseException"),
        ("filters", BaseHostFilter, "filter_all", lambda *_: ["a"], "AttributeError"),
        ("filters", Filter, "passes", lambda *_: True, "TypeError: passes must return"),
        ("filters", Filter, "passes", lambda _, fleet, __: fleet.up.fill(0), "ValueError: .*read-only"),
        ("weighers", Weigher, "weigh", lambda *_: np.zeros(2), "TypeError: weigh must return"),
        ("weighers", BaseHostWeigher, "_weigh_object", lambda *_: None, "TypeError"),
        ("weighers", BaseHostWeigher, "weigh_objects", lambda *_: [1], "ValueError: .*1 weights for 4 hosts"),
        ("driver", Driver, "rank", raising(SystemExit()), "SystemExit"),
        ("driver", Driver, "rank", lambda _, hosts: hosts.hosts(), "TypeError: rank must return nothing"),
        ("driver", Driver, "rank", lambda _, hosts: hosts.add_score("x", [np.nan] * 4), "ValueError"),
        ("host_manager", HostManager, "visible", raising(OSError()), "OSError"),
        ("host_manager", HostManager, "view", lambda *_: None, "TypeError: view must return"),
        ("host_manager", HostManager, "view", lambda _, f, __: f.replace(free_ram_mb="x"), "TypeError"),
    ],
)
def test_a_faulty_plugin_fails_the_request_by_name(option, base, method, body, problem):
    faulty, fleet = type("Faulty", (base,), {method: body}), example_fleet()
    state = state_of(fleet)
    with pytest.raises(PluginError, match=f"^Faulty failed: {problem}"):
        decide(policy(**{option: [faulty] if option.endswith("s") else faulty}), request(count=2), fleet)
    assert state_of(fleet) == state
