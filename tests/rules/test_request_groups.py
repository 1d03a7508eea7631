"""How a request's numbered groups are read."""

import pytest

from scheduler_daemon.fit.request_groups import NumberedGroups, RequestGroup, numbered_groups_of
from scheduler_daemon.model.errors import InvalidRequest, UnsupportedRequest
from scheduler_daemon.model.request import RequestLevelParams
from tests.builders import spec

GPU = {"resources1:VGPU": "1"}
TWO_GPUS = {**GPU, "resources2:VGPU": "1"}
PORT = {"requester_id": "port", "resources": {"SRIOV_NET_VF": 1}}


def read(specs=(), ports=(), subtrees=()):
    params = RequestLevelParams(same_subtree=list(subtrees))
    asked = spec(extra_specs=dict(specs), requested_resources=list(ports), request_level_params=params)
    return numbered_groups_of(asked)


def test_groups_come_from_the_flavor_and_from_ports():
    specs = {"trait_top:CUSTOM_A": "required", "trait1:CUSTOM_B": "forbidden", "resources1:VCPU": "0", **GPU}
    idle = {"aggregates": [], "forbidden_aggregates": [], "use_same_provider": True, "provider_uuids": ["x"]}
    port = {**PORT, **idle, "required_traits": ["CUSTOM_C"]}
    found = read({**specs, "group_policy": "isolate"}, [port], [["port", "_top"], ["_top", "port"]])
    groups = (
        RequestGroup("1", (("VGPU", 1),), frozenset(), frozenset({"CUSTOM_B"})),
        RequestGroup("_top", (), frozenset({"CUSTOM_A"}), frozenset()),
        RequestGroup("port", (("SRIOV_NET_VF", 1),), frozenset({"CUSTOM_C"}), frozenset()),
    )
    assert {found} == {NumberedGroups(groups, True, (("_top", "port"),))}


@pytest.mark.parametrize(
    "specs",
    [
        {},
        {"resources:VGPU": "1", "trait:CUSTOM_A": "required"},
        {"resources1:VGPU": "0"},
        {"group_policy": "x"},
    ],
)
def test_no_groups(specs):
    assert read(specs) == NumberedGroups((), False, ())


def test_ports_need_no_group_policy():
    found = read(GPU, [PORT, {**PORT, "requester_id": "other"}])
    assert (len(found.groups), found.isolate) == (3, False)


INVALID = {
    "an amount in words": ({"specs": {"resources1:VGPU": "two"}}, "resources1:VGPU: expected a whole number"),
    "a negative amount": ({"specs": {"resources1:VGPU": "-1"}}, "resources1:VGPU: expected a whole number"),
    "a huge amount": ({"specs": {"resources1:VGPU": "9" * 5000}}, "resources1:VGPU: expected a whole number"),
    "an unknown class": ({"specs": {"resources1:VGPUS": "1"}}, "resources1:VGPUS: .*did you mean VGPU"),
    "a trait in small letters": ({"specs": {**GPU, "trait1:ssd": "required"}}, "trait1:ssd: expected a name"),
    "a preferred trait": (
        {"specs": {**GPU, "trait1:CUSTOM_A": "preferred"}},
        "trait1:CUSTOM_A: expected required",
    ),
    "traits alone": ({"specs": {"trait1:CUSTOM_A": "required"}}, "trait1: .*must be in same_subtree"),
    "no policy": ({"specs": TWO_GPUS}, "group_policy: a flavor with several"),
    "an unknown policy": (
        {"specs": {**GPU, "group_policy": "spread"}},
        "group_policy: expected none or isolate",
    ),
    "a nameless port": ({"ports": [{"resources": {"VGPU": 1}}]}, r"\[0\].requester_id: is required"),
    "a name with a space": (
        {"ports": [{**PORT, "requester_id": "a b"}]},
        r"\[0\].requester_id: expected 1 to 64",
    ),
    "a name twice": ({"ports": [PORT, PORT]}, r"\[1\].requester_id: another group"),
    "the flavor's name": (
        {"specs": GPU, "ports": [{**PORT, "requester_id": "1"}]},
        "requester_id: another group",
    ),
    "an empty port": ({"ports": [{"requester_id": "port"}]}, r"\[0\]: expected resources or traits"),
    "a list of resources": (
        {"ports": [{**PORT, "resources": ["VGPU"]}]},
        r"\[0\].resources: expected a mapping",
    ),
    "a port's unknown class": (
        {"ports": [{**PORT, "resources": {"GPU": 1}}]},
        "resources.GPU: expected a standard",
    ),
    "a trait both ways": (
        {"ports": [{**PORT, "required_traits": ["CUSTOM_A"], "forbidden_traits": ["CUSTOM_A"]}]},
        r"\[0\]: CUSTOM_A is both",
    ),
    "a subtree of nothing": ({"specs": GPU, "subtrees": [[]]}, r"same_subtree\[0\]: must not be empty"),
    "a subtree of no group": ({"subtrees": [["2"]]}, r"same_subtree\[0\]: no numbered group is called '2'"),
}
UNSUPPORTED = {
    **{
        key: ({"ports": [{**PORT, key: value}]}, rf"requested_resources\[0\].{key}")
        for key, value in {
            "aggregates": [["a"]],
            "forbidden_aggregates": ["a"],
            "in_tree": "a",
            "new": 1,
        }.items()
    },
    "many groups": (
        {"specs": {f"resources{n}:VGPU": "1" for n in range(65)}},
        "65 request groups; the limit is 64",
    ),
    "many subtrees": ({"specs": GPU, "subtrees": [["1"]] * 65}, "65 same_subtree lists"),
}


@pytest.mark.parametrize(("asked", "message"), INVALID.values(), ids=list(INVALID))
def test_a_bad_group_is_named(asked, message):
    with pytest.raises(InvalidRequest, match=f"^Invalid request: .*{message}"):
        read(**asked)


@pytest.mark.parametrize(("asked", "message"), UNSUPPORTED.values(), ids=list(UNSUPPORTED))
def test_what_cannot_be_checked_is_refused_by_name(asked, message):
    with pytest.raises(UnsupportedRequest, match=message):
        read(**asked)
