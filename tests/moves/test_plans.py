"""Plans on fleets whose answers can be seen by eye."""

import gzip
import json
import shlex

import pytest

from scheduler_daemon.cli import schedctl
from tests.moves.checker import uid

GPU = {"vendor_id": "10de", "product_id": "20b5"}


def vm(number, vcpus=1, gb=1, **fields):
    return {
        "uuid": uid(number),
        "resources": {"VCPU": vcpus, "MEMORY_MB": 1024 * gb} | fields.pop("more", {}),
        **fields,
    }


def host(name, *instances, vcpus=8, gb=64, **fields):
    inventory = {"VCPU": vcpus, "MEMORY_MB": 1024 * gb} | fields.pop("more", {})
    return {"host": name, "inventory": inventory, "instances": list(instances), **fields}


def many(*hosts, **rest):
    """Hosts that take nothing make the fleet too large to search whole."""
    return {
        "hosts": [*hosts, {"host": "off-{n}", "count": 20, "inventory": {"VCPU": 1}, "disabled": True}],
        **rest,
    }


def moves_of(plan):
    return [(int(each["instance"][-4:], 16), each["to"], each["wave"]) for each in plan["moves"]]


def test_others_make_way_by_the_least_memory_and_in_an_earlier_wave(offline):
    fleet = many(
        host("a", vm(1, 6)),
        host("b", vm(2, 2, 9), vm(3, 1, 1), vm(4, 1, 2)),
        host("c", vm(5, 5, movable=False)),
    )
    assert sorted(moves_of(offline(fleet, "plan", "drain", "a"))) == [(1, "b", 2), (3, "c", 1), (4, "c", 1)]


def test_way_is_made_for_one_that_makes_way(offline):
    pinned = {"movable": False}
    fleet = many(
        host("a", vm(1, 8)),
        host("b", vm(2, 4)),
        host("c", vm(3, 2), vm(4, 4, **pinned)),
        host("d", vm(5, 6, **pinned)),
    )
    assert moves_of(offline(fleet, "plan", "drain", "a")) == [(3, "d", 1), (2, "c", 2), (1, "b", 3)]


def test_a_packing_that_no_greedy_order_finds_is_found(offline):
    sizes = (5, 4, 3, 3, 3, 2)
    fleet = many(
        host("a", *(vm(n, each) for n, each in enumerate(sizes)), vcpus=20),
        host("b", vcpus=10),
        host("c", vcpus=10),
    )
    assert offline(fleet, "plan", "drain", "a")["complete"]
    assert "a" not in [each["name"] for each in offline(fleet, "plan", "failover")["failures"]]


@pytest.mark.parametrize(
    ("hosts", "words"),
    [
        ([host("a", vm(1, movable=False)), host("b")], "impossible: it is marked `movable: false`"),
        ([host("a", vm(1, pending=True)), host("b")], "impossible: it is still being built"),
        (
            [
                host("a", vm(1, request={"flavor": {"extra_specs": {"trait:CUSTOM_X": "required"}}})),
                host("b"),
            ],
            "1 lack trait CUSTOM_X",
        ),
        ([host("a", vm(1)), host("b", cell=uid(7))], "1 in another cell"),
        (
            [host("a", vm(1, 6)), host("b", vm(2, 4, movable=False)), host("c", vcpus=4)],
            "moving others would not help",
        ),
        (
            [host("a", vm(1, 6)), host("b", vm(2, 6)), host("c", vm(3, 6))],
            "need 6 VCPU, and the other hosts have 4 free",
        ),
        ([host("a", vm(1, group=uid(9))), host("b", vm(2, group=uid(9)))], "would have 2 members on 1 hosts"),
        (
            [host("a", vm(1, 6)), host("b", vm(2, 5)), host("c", vm(3, 5))],
            "none found: of the other hosts, 20 disabled, 2 lack VCPU",
        ),
    ],
)
def test_a_stuck_instance_says_why(offline, hosts, words):
    (stuck,) = offline(
        many(*hosts, groups=[{"uuid": uid(9), "policy": "anti-affinity"}]), "plan", "drain", "a"
    )["stuck"]
    assert (words in stuck["reason"], stuck["impossible"], offline.status) == (
        True,
        "none found" not in words,
        1,
    ), stuck


def test_without_a_request_an_instance_stays_in_its_zone_and_is_counted(offline):
    zone = {"name": "z", "metadata": {"availability_zone": "z"}, "hosts": ["a", "b"]}
    fleet = many(
        host("a", vm(1), vm(2, request={})), host("b", gb=8), host("c", gb=99, vcpus=99), aggregates=[zone]
    )
    plan = offline(fleet, "plan", "drain", "a")
    assert (sorted(moves_of(plan)), plan["without_request"]) == ([(1, "b", 1), (2, "c", 1)], 1)
    assert "1 of these 2 instances had no request" in offline.errors


@pytest.mark.parametrize("with_request", [True, False])
def test_pinned_cpus_and_devices_are_found_again(offline, with_request):
    def equipped(name, *instances, gpu_cell=0):
        cells = [{"id": n, "memory_mb": 8192, "dedicated_cpus": f"{2 * n}-{2 * n + 1}"} for n in range(2)]
        return host(
            name,
            *instances,
            more={"PCPU": 4},
            numa=cells,
            pci_pools=[{**GPU, "count": 1, "numa_node": gpu_cell}],
        )

    def pinned(number, **fields):
        place = {"numa": [{"cell": 0, "memory_mb": 1024, "pinned_cpus": "0-1"}]}
        return {"uuid": uid(number), "resources": {"PCPU": 2, "MEMORY_MB": 1024}, **place, **fields}

    specs = {"hw:cpu_policy": "dedicated", "pci_passthrough:alias": "gpu:1"}
    mover = pinned(
        1, pci_devices=[GPU], **({"request": {"flavor": {"extra_specs": specs}}} if with_request else {})
    )
    fleet = many(
        equipped("a", mover),
        host("plain"),
        equipped("far", pinned(2, movable=False)),
        equipped("near", pinned(3, movable=False), gpu_cell=1),
    )
    plan = offline(fleet, "plan", "drain", "a", config=f"[pci]\nalias = {json.dumps({'name': 'gpu', **GPU})}")
    assert moves_of(plan) == [(1, "near", 1)]


def test_a_move_holds_both_its_ends_in_a_shared_pool(offline):
    pool = {
        "name": "ceph",
        "hosts": ["a", "b"],
        "providers": [{"name": "pool", "inventory": {"DISK_GB": 30}}],
    }
    on_pool = {"more": {"DISK_GB": 10}, "allocations": {"pool": {"DISK_GB": 10}}}
    fleet = many(host("a", vm(1, **on_pool), vm(2, **on_pool)), host("b"), aggregates=[pool])
    assert [wave for *_, wave in moves_of(offline(fleet, "plan", "drain", "a"))] == [1, 2]


def test_hints_hold_whichever_of_the_two_moves(offline):
    avoids, follows = ({"request": {"hints": {hint: [uid(1)]}}} for hint in ("different_host", "same_host"))
    fleet = many(
        host("a", vm(1), vm(2, 2, **follows)), host("b", vm(3, **avoids), vcpus=99, gb=999), host("c")
    )
    assert moves_of(offline(fleet, "plan", "drain", "a")) == [(1, "c", 1), (2, "c", 2)]


def test_a_plugin_is_asked_about_every_move(offline):
    config = "[filter_scheduler]\nenabled_filters = tests.moves.test_plans.OneAHost"
    plan = offline(
        many(host("a", vm(1), vm(2), vm(3)), host("b"), host("c")), "plan", "drain", "a", config=config
    )
    assert (sorted(to for _, to, _ in moves_of(plan)), "fail OneAHost" in plan["stuck"][0]["reason"]) == (
        ["b", "c"],
        True,
    )


class OneAHost:
    def host_passes(self, host_state, spec_obj):
        return not host_state.instances


SCATTERED = {"hosts": [host("a b", vm(1, 4)), host("c", vm(2, 4, 2))]}


@pytest.mark.parametrize("command", ["explain", "capacity"])
def test_a_refusal_names_the_command_that_makes_room(offline, capsys, command):
    text = offline(SCATTERED, command, "--vcpus", 8, "--ram", "1G", table=True)
    assert "It would fit after 1 move" in text
    assert schedctl.main([*shlex.split(text.splitlines()[-1])[1:], "-f", "json"]) == 0
    assert moves_of(json.loads(capsys.readouterr().out)) == [(1, "c", 1)]
    assert offline(SCATTERED, command, "--vcpus", 9, "--ram", "1G")["fits_after_moves"] is None


def test_people_get_a_table_a_chart_and_quoted_commands(offline, tmp_path):
    text = offline(SCATTERED, "plan", "drain", "c", "--chart", tmp_path / "fill.svg", table=True)
    assert "1 move in 1 wave, with 2G of memory" in text
    assert ["Hosts", "in", "use", "2", "1"] in map(str.split, text.splitlines())
    assert "Memory in use" in (tmp_path / "fill.svg").read_text()
    comment, line = offline(SCATTERED, "plan", "drain", "c", "--commands", table=True).splitlines()
    words = shlex.split(line)
    assert (comment, words[:6], words[-1]) == (
        "# Wave 1",
        ["openstack", "server", "migrate", "--live-migration", "--host", "a b"],
        uid(2),
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["drain", "cc"], "did you mean c?"),
        (["failover", "--by", "rack"], "no host's aggregate has the key 'rack'"),
    ],
)
def test_a_wrong_name_is_refused(offline, arguments, words):
    offline(SCATTERED, "plan", *arguments)
    assert (offline.status, words in offline.errors) == (2, True)


def test_a_bad_request_in_a_fleet_file_is_named(offline):
    offline({"hosts": [host("a", vm(1, request={"zone": "z"}))]}, "plan", "drain", "a")
    assert (offline.status, "hosts[0].instances[0].request.zone" in offline.errors) == (2, True)


def test_a_fleet_file_may_be_gzipped(tmp_path):
    (path := tmp_path / "fleet.json.gz").write_bytes(gzip.compress(json.dumps(SCATTERED).encode()))
    assert schedctl.main(["plan", "drain", "c", "--fleet", str(path)]) == 0


def test_a_simulation_moves_instances_before_it_rejects(offline, tmp_path):
    (trace := tmp_path / "trace.csv").write_text(
        "start,end,vcpus,memory_mb\n0,9,2,1\n1,9,2,1\n2,,8,1\n10,,8,1\n"
    )
    fleet = {"hosts": [host("a"), host("b")]}
    outcomes = (offline(fleet, "simulate", "--trace", trace, "--max-moves", most) for most in (0, 1))
    assert [(each["rejected"], each["moves"]) for each in outcomes] == [(1, 0), (0, 1)]


def follows(number, **fields):
    return {"request": {"hints": {"same_host": uid(number)}}, **fields}


@pytest.mark.parametrize("follower", [vm(2, **follows(1, movable=False)), vm(2, 6, **follows(1))])
def test_an_instance_stays_if_its_follower_cannot_go_with_it(offline, follower):
    plan = offline(many(host("a", vm(1), follower, vm(3)), host("b", vcpus=2)), "plan", "drain", "a")
    assert (moves_of(plan), len(plan["stuck"])) == ([(3, "b", 1)], 2)
    assert f"{uid(2)} names it in the hint same_host" in plan["stuck"][0]["reason"]


def test_followers_restart_after_those_that_they_follow(offline):
    chain = host("a", vm(1), vm(2, 1, 2, **follows(1)), vm(3, 1, 4, **follows(2)))
    pair = host("c", vm(4, group=uid(99)), vm(5, group=uid(99), **follows(4)))
    fleet = many(chain, host("b"), pair, groups=[{"uuid": uid(99), "policy": "affinity"}])
    assert offline(fleet, "plan", "failover")["failures"] == []


def test_a_group_on_two_nodes_is_not_called_impossible(offline):
    nodes = [host("a", vm(number, group=uid(99)), node=f"a{number}") for number in (1, 2)]
    fleet = many(*nodes, host("b"), groups=[{"uuid": uid(99), "policy": "affinity"}])
    (failure,) = offline(fleet, "plan", "failover")["failures"]
    assert [each["impossible"] for each in failure["stuck"]] == [False, False]


def test_a_request_that_the_config_now_refuses_holds_up_only_its_instance(offline):
    odd = vm(1, 4, request={"hints": {"query": '["=", "$vcpus_total", 8]'}})
    fleet = many(host("a", odd, vm(2, request={"hints": {"group": uid(99)}})), host("b", vm(3, 4)))
    plan = offline(fleet, "plan", "drain", "a")
    assert (moves_of(plan), "JsonFilter" in plan["stuck"][0]["reason"]) == ([(2, "b", 1)], True)
    assert offline(fleet, "explain", "--vcpus", 8, "--ram", 1024)["selections"] is None


def test_a_request_without_an_image_keeps_the_reported_properties(offline):
    arm = vm(1, image_properties={"hw_architecture": "aarch64"}, request={"project_id": "p"})
    fleet = many(host("a", arm), host("b", supported_instances=[["x86_64", "kvm", "hvm"]]))
    assert offline(fleet, "plan", "drain", "a")["moves"] == []


def test_a_group_may_be_named_only_by_the_request(offline):
    member = {"request": {"group": {"uuid": uid(99), "policy": "anti-affinity"}}}
    fleet = many(host("a", vm(1, **member)), host("b", vm(2, **member)))
    assert (offline(fleet, "plan", "drain", "a")["moves"], offline.status) == ([], 1)
    offline(many(host("a", vm(1, group=uid(98), **member))), "plan", "drain", "a")
    assert (offline.status, "is not the instance's group" in offline.errors) == (2, True)


def test_a_host_is_not_empty_until_a_move_away_has_ended(offline):
    plan = offline(many(host("a", vm(1)), host("b", vm(1, pending=True))), "plan", "drain", "a")
    assert (plan["complete"], [each["instance"] for each in plan["stuck"]]) == (False, [uid(1)])


def test_failover_warns_of_a_group_whose_policy_is_unknown(offline):
    offline(many(host("a", vm(1, group=uid(99))), host("b")), "plan", "failover")
    assert "The policy of 1 group is not known" in offline.errors
