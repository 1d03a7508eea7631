import json

import pytest

from tools.fault_run import sharing, sharing_checker


@pytest.mark.slow
@pytest.mark.usefixtures("redis_server", "rabbit_server")
def test_the_promises_of_sharing_hold_through_faults(tmp_path):
    checker = sharing.run(tmp_path, requests=500, faults=4, seed=1)
    assert checker.violations == {promise: [] for promise in sharing_checker.PROMISES}
    assert all(checker.counts[each] for each in ("evicting", "drawing", "racked", "QuotaExceeded"))


def test_the_checker_finds_each_broken_promise():
    def claim(name, vcpus, node="a", **keys):
        evict = {"evict": keys.pop("evict")} if "evict" in keys else {}
        instance = {"uuid": name, "resources": {"VCPU": vcpus}, "project_id": "web", **keys}
        return "claims", name, json.dumps({"node": node, "digest": name, "instance": instance, **evict})

    places = [{"node": "a", "resources": {"VCPU": 2}}]
    start = [("states", each, "{}") for each in "ab"] + [
        ("reservations", "job", json.dumps({"places": places}))
    ]
    start += [
        ("aggregates", each, json.dumps({"metadata": {"rack": each}, "hosts": [each]})) for each in "ab"
    ]
    for promise, claims in {
        sharing_checker.QUOTA: [claim("x", 4, "b"), claim("y", 1)],
        sharing_checker.RESERVED: [claim("x", 3)],
        sharing_checker.VICTIMS: [
            claim("v", 4, preemptible=True),
            claim("x", 1, evict=["v"]),
            claim("y", 1, evict=["v"]),
        ],
        sharing_checker.CAPACITY: [claim("x", 5, preemptible=True)],
        sharing_checker.WITHIN: [claim("x", 1, group="g"), claim("y", 1, "b", group="g")],
    }.items():
        checker = sharing_checker.SharingChecker({"VCPU": 4}, {"web": {"VCPU": 4}})
        for changes in (start, *([each] for each in claims)):
            checker.on_step(0, changes, None)
        assert [each for each, found in checker.violations.items() if found] == [promise]
