"""Every kind of plan is valid on seeded fleets, and on small ones it is the best there is."""

import pytest

from tests.moves.checker import Model, random_fleet

WANTED = {"VCPU": 5, "MEMORY_MB": 4096}
MAKE_ROOM = ("plan", "make-room", "--vcpus", 5, "--ram", 4096)


@pytest.fixture(params=range(25))
def small(request):
    return random_fleet(request.param, hosts=4, instances=8)


def test_drain(offline, small):
    model, plan = Model(small), offline(small, "plan", "drain", "h0")
    state = model.replay(plan)

    def rank(each):
        return list(each.values()).count("h0"), model.moved_mb(each)

    assert rank(state) == min(map(rank, model.reachable(avoiding={"h0"})))
    assert {each["instance"] for each in plan["stuck"]} == {name for name in state if state[name] == "h0"}
    assert (plan["complete"], offline.status) == ((False, 1) if plan["stuck"] else (True, 0))
    if any(each["impossible"] for each in plan["stuck"]):
        assert all("h0" in each.values() for each in model.reachable())


def test_make_room(offline, small):
    model, plan = Model(small), offline(small, *MAKE_ROOM, "--max-moves", 3)
    state, states = model.replay(plan), list(model.reachable(3))

    def rank(each):
        return -model.fits(each, WANTED), model.moved_mb(each)

    assert rank(state) == min(map(rank, states))
    assert (plan["before"]["fits"], plan["after"]["fits"]) == (
        model.fits(model.start, WANTED),
        model.fits(state, WANTED),
    )
    count = plan["before"]["fits"] + 1
    plan = offline(small, *MAKE_ROOM, "--max-moves", 3, "--count", count)
    enough = [len(model.moved(each)) for each in states if model.fits(each, WANTED) >= count]
    assert (plan["complete"], len(plan["moves"])) == (bool(enough), min(enough, default=0))
    assert (model.fits(model.replay(plan), WANTED) >= count) == (offline.status == 0)


def test_consolidate(offline, small):
    def rank(each):
        return len(set(each.values())), model.moved_mb(each)

    model = Model(small)
    state = model.replay(offline(small, "plan", "consolidate", "--max-moves", 3))
    assert rank(state) == min(map(rank, model.reachable(3)))


def test_balance(offline, small):
    model = Model(small)
    state = model.replay(offline(small, "plan", "balance", "--max-moves", 2))
    assert model.loads(state) == pytest.approx(min(map(model.loads, model.reachable(2))))


@pytest.mark.parametrize("key", [None, "rack"])
def test_failover(offline, small, key):
    model, expected = Model(small), set()
    for name in {model.value(host, key) or host for host in model.hosts}:
        failed = {host for host in model.hosts if (model.value(host, key) or host) == name}
        victims = [each for each, host in model.start.items() if host in failed]
        if not any(
            failed.isdisjoint(each.values()) for each in model.reachable(only=victims, avoiding=failed)
        ):
            expected.add(name)
    plan = offline(small, "plan", "failover", *["--by", key] * bool(key))
    assert ({each["name"] for each in plan["failures"]}, plan["complete"]) == (expected, not expected)


@pytest.mark.parametrize("seed", range(3, 7))
def test_plans_for_a_fleet_too_large_to_search_whole_are_valid_and_gain(offline, seed):
    model = Model(fleet := random_fleet(seed, hosts=30, instances=70 + 6 * seed))
    plan = offline(fleet, "plan", "drain", "h3", "h4", "h5")
    left = {name for name, host in model.replay(plan).items() if host in ("h3", "h4", "h5")}
    assert left == {each["instance"] for each in plan["stuck"]}
    for arguments, figure in (
        (MAKE_ROOM, lambda state: -model.fits(state, WANTED)),
        (("plan", "consolidate"), lambda state: len(set(state.values()))),
        (("plan", "balance"), model.loads),
    ):
        plan = offline(fleet, *arguments, "--max-moves", 12)
        assert len(plan["moves"]) <= 12
        assert figure(model.replay(plan)) < figure(model.start) or not plan["moves"], arguments
