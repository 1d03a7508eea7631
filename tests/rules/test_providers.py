"""Which providers supply a request's groups, and how far the search for them goes."""

from collections import Counter
from itertools import product
from random import Random

import pytest

from scheduler_daemon.fit import providers
from scheduler_daemon.fit.providers import Allocation, Supplier, allocate
from scheduler_daemon.fit.request_groups import NumberedGroups, RequestGroup
from scheduler_daemon.model.topology import Inventory


def child(name, traits="", parent="", free=(), **stock):
    inventory = {key: Inventory(each) if isinstance(each, int) else each for key, each in stock.items()}
    left = {key: each.total for key, each in inventory.items()} | dict(free)
    return Supplier(name, parent, inventory, left, frozenset(traits.split()), False)


def node(traits="", **stock):
    return child("", traits, None, **{"VCPU": 8, **stock})


def pool(name, traits="", **stock):
    return child(name, traits, None, **stock)._replace(shared=True)


def group(suffix, traits="", **resources):
    forbidden = frozenset(each[1:] for each in traits.split() if each[0] == "!")
    required = frozenset(each for each in traits.split() if each[0] != "!")
    return RequestGroup(str(suffix), tuple(resources.items()), required, forbidden)


def ask(*groups, isolate=False, subtrees=()):
    """Each of `subtrees` is suffixes joined by spaces. The unnumbered group is 1 VCPU unless it is given."""
    unnumbered = next((each for each in groups if not each.suffix), group("", VCPU=1))
    numbered = tuple(each for each in groups if each.suffix)
    return unnumbered, NumberedGroups(numbered, isolate, tuple(tuple(each.split()) for each in subtrees))


def gpus(*sizes):
    return [node(), *(child(f"gpu{number}", VGPU=size) for number, size in enumerate(sizes))]


def vgpus(*amounts):
    return [group(number, VGPU=amount) for number, amount in enumerate(amounts, 1)]


SOCKETS = [
    node(),
    child("s0", "SOCKET"),
    child("s1", "SOCKET"),
    child("gpu0", parent="s0", VGPU=1),
    child("gpu1", parent="s1", VGPU=1),
    child("nic1", parent="s1", VF=1),
]
# The providers of each group; the unnumbered one has the node unless it is named.
FITS = {
    "a child supplies an unnumbered class": (gpus(1), ask(group("", VCPU=1, VGPU=1)), {"": ["", "gpu0"]}),
    "the node supplies a numbered group": ([node()], ask(group(1, VCPU=7)), {"1": [""]}),
    "unnumbered traits count across its providers": (
        [node("A"), child("a", VGPU=1), child("b", "B", VGPU=1)],
        ask(group("", "A B", VCPU=1, VGPU=1)),
        {"": ["", "b"]},
    ),
    "an unnumbered forbidden trait spares the other groups": (
        [node(), child("a", "A", VGPU=1), child("b", VGPU=1)],
        ask(group("", "!A", VCPU=1, VGPU=1), group(1, VGPU=1)),
        {"": ["", "b"], "1": ["a"]},
    ),
    "a numbered group has its traits": (
        [node(), child("a", VGPU=1), child("b", "A B", VGPU=1), child("c", "A", VGPU=1)],
        ask(group(1, "A !B", VGPU=1)),
        {"1": ["c"]},
    ),
    "groups share a provider": (gpus(2, 2), ask(*vgpus(1, 1)), {"1": ["gpu0"], "2": ["gpu0"]}),
    "isolate parts them": (gpus(2, 2), ask(*vgpus(1, 1), isolate=True), {"1": ["gpu0"], "2": ["gpu1"]}),
    "isolate leaves the unnumbered group out": ([node()], ask(group(1, VCPU=1), isolate=True), {"1": [""]}),
    "max_unit holds for the sum": (
        gpus(Inventory(4, max_unit=1), 4),
        ask(*vgpus(1, 1)),
        {"1": ["gpu0"], "2": ["gpu1"]},
    ),
    "a first choice is taken back": (
        gpus(4, 3),
        ask(*vgpus(3, 2, 2)),
        {"1": ["gpu1"], "2": ["gpu0"], "3": ["gpu0"]},
    ),
    "the unnumbered group gives way": (
        [node(), child("a", "A", VGPU=1), child("b", VGPU=1)],
        ask(group("", VGPU=1), group(1, "A", VGPU=1)),
        {"": ["b"], "1": ["a"]},
    ),
    "a group with no resources holds a subtree together": (
        SOCKETS,
        ask(group(1, VGPU=1), group(2, VF=1), group(3, "SOCKET"), subtrees=["1 2 3"]),
        {"1": ["gpu1"], "2": ["nic1"], "3": ["s1"]},
    ),
    "a group may have only a forbidden trait": (
        SOCKETS,
        ask(group(1, VGPU=1), group(2, "!SOCKET"), subtrees=["1 2"]),
        {"1": ["gpu0"], "2": [""]},
    ),
    "the node is above its grandchildren": (
        SOCKETS,
        ask(group(1, VCPU=1), group(2, VF=1), subtrees=["1 2"]),
        {"1": [""], "2": ["nic1"]},
    ),
    "the node's disk comes before a shared one": (
        [pool("ceph", DISK_GB=9), node(DISK_GB=9)],
        ask(group("", VCPU=1, DISK_GB=9)),
        {},
    ),
    "a child's disk comes before a shared one": (
        [pool("ceph", DISK_GB=9), node(), child("nvme", DISK_GB=9)],
        ask(group(1, DISK_GB=9)),
        {"1": ["nvme"]},
    ),
    "a shared disk stands in for a small one": (
        [pool("ceph", DISK_GB=9), node(DISK_GB=8)],
        ask(group("", VCPU=1, DISK_GB=9)),
        {"": ["", "ceph"]},
    ),
    "a shared disk brings a trait": (
        [pool("ceph", "SSD", DISK_GB=9), node(DISK_GB=9)],
        ask(group("", "SSD", VCPU=1, DISK_GB=9)),
        {"": ["", "ceph"]},
    ),
}
NO_VGPU = "no provider has 1 VGPU for group 1"
MISFITS = {
    "no such class": ([node()], ask(*vgpus(1)), NO_VGPU),
    "all in use": ([node(), child("a", free={"VGPU": 0}, VGPU=4)], ask(*vgpus(1)), NO_VGPU),
    "overcommitted": ([node(), child("a", free={"VGPU": -1}, VGPU=4)], ask(*vgpus(1)), NO_VGPU),
    "below min_unit": (gpus(Inventory(4, min_unit=2)), ask(*vgpus(1)), NO_VGPU),
    "off step_size": (gpus(Inventory(4, step_size=2)), ask(*vgpus(1)), NO_VGPU),
    "max_unit is the total unless it is set": (
        [node(), child("a", free={"VGPU": 8}, VGPU=2)],
        ask(*vgpus(3)),
        "no provider has 3 VGPU for group 1",
    ),
    "a class is never split": (gpus(1, 1), ask(group("", VGPU=2)), "no provider has 2 VGPU"),
    "a numbered group is never split": (
        SOCKETS,
        ask(group(1, VGPU=1, VF=1)),
        "no provider has 1 VGPU and 1 VF for group 1",
    ),
    "a parent's trait is not its child's": (
        SOCKETS,
        ask(group(2, "SOCKET !B", VGPU=1)),
        "no provider has 1 VGPU with SOCKET and without B for group 2",
    ),
    "a trait counts only on a provider that supplies": (
        SOCKETS,
        ask(group("", "SOCKET", VCPU=1, VGPU=1)),
        "no provider of the ungrouped resources has SOCKET",
    ),
    "an unnumbered forbidden trait": (
        [node("A")],
        ask(group("", "!A", VCPU=1)),
        "no provider has 1 VCPU without A",
    ),
    "one class cannot bring two providers' traits": (
        [node(), child("a", "A", VGPU=1), child("b", "B", VGPU=1)],
        ask(group("", "A B", VGPU=1)),
        "the providers cannot supply VGPU for the ungrouped resources at once with A, B",
    ),
    "the unnumbered group adds to the sum": (
        [node()],
        ask(group(1, VCPU=8)),
        "the providers cannot supply VCPU for the ungrouped resources and group 1 at once",
    ),
    "too few to isolate": (
        gpus(8),
        ask(*vgpus(1, 1), isolate=True),
        "the providers cannot supply VGPU for groups 1, 2 at once with group_policy=isolate",
    ),
    "a group with no resources is isolated too": (
        [node(), child("a", "A", VGPU=1)],
        ask(group(1, VGPU=1), group(2, "A"), isolate=True, subtrees=["1 2"]),
        "the providers cannot supply VGPU for groups 1, 2 at once with group_policy=isolate and same_subtree",
    ),
    "siblings are no subtree": (
        SOCKETS,
        ask(group(1, VGPU=1), group(2, VF=1), subtrees=["1 2"]),
        "the providers cannot supply VF, VGPU for groups 1, 2 at once with same_subtree",
    ),
    "a shared provider is not under the node": (
        [node(), pool("ceph", DISK_GB=9)],
        ask(group(""), group(1, VCPU=1), group(2, DISK_GB=1), subtrees=["1 2"]),
        "the providers cannot supply DISK_GB, VCPU for groups 1, 2 at once with same_subtree",
    ),
}


def cases(table):
    return pytest.mark.parametrize(("suppliers", "asked", "expected"), table.values(), ids=list(table))


@cases(FITS)
def test_fits_in_whatever_order_the_suppliers_come(suppliers, asked, expected):
    assert allocate(*asked, suppliers).mappings == {"": [""], **expected}
    assert allocate(*asked, suppliers[::-1]) == allocate(*asked, suppliers)


@cases(MISFITS)
def test_does_not_fit(suppliers, asked, expected):
    assert allocate(*asked, suppliers) == expected


def test_amounts_are_summed_by_supplier_and_leave_out_those_that_give_nothing():
    asked = ask(group(1, VCPU=2), group(2, VF=1), group(3, "SOCKET"), subtrees=["2 3"])
    assert allocate(*asked, SOCKETS).amounts == {"": {"VCPU": 3}, "nic1": {"VF": 1}}


BRANCHES = [
    node(),
    *(child(f"s{number}", "SOCKET") for number in range(8)),
    *(child(f"gpu{number}", parent=f"s{number // 3}", VGPU=1) for number in range(24)),
]
# The most steps that each may take, and whether it fits.
BOUNDS = {
    "4 of 8 like GPUs": (gpus(*[1] * 8), ask(*vgpus(*[1] * 4)), (4, True)),
    "9 of 8 like GPUs": (gpus(*[1] * 8), ask(*vgpus(*[1] * 9)), (8, False)),
    "9 isolated on 8 unlike GPUs": (gpus(*range(1, 9)), ask(*vgpus(*[1] * 9), isolate=True), (8, False)),
    "64 of 64": (gpus(*[1] * 64), ask(*vgpus(*[1] * 64)), (64, True)),
    "pieces that counting does not rule out": (gpus(*[5] * 8), ask(*vgpus(*[4] * 7, 2, 2, 2)), (50, False)),
    "4 under one of 8 like branches of 3": (
        BRANCHES,
        ask(*vgpus(1, 1, 1, 1), group(5, "SOCKET"), subtrees=["1 2 3 4 5"]),
        (100, False),
    ),
    "a port's failure is not retried for each choice of GPUs": (
        [*gpus(*range(1, 9)), *(child(f"nic{number}", VF=1) for number in range(9))],
        ask(*vgpus(1, 1, 1, 1), group("a", VF=1), group("b", VF=1), isolate=True, subtrees=["a b"]),
        (15, False),
    ),
}


@cases(BOUNDS)
def test_the_search_takes_few_steps(suppliers, asked, expected, monkeypatch):
    steps, fits = expected
    monkeypatch.setattr(providers, "MAX_STEPS", steps)
    result = allocate(*asked, suppliers)
    assert isinstance(result, Allocation) if fits else result.startswith("the providers cannot supply")
    monkeypatch.setattr(providers, "MAX_STEPS", 3)
    assert allocate(*asked, suppliers).startswith("gave up after 3 steps")


def test_a_hard_packing_is_given_up_and_says_so():
    # Even pieces leave 1 over in each odd provider, which counting does not see among such large amounts.
    sizes, pieces = range(10_101, 11_701, 200), [*range(2000, 6400, 200)]
    pieces[-1] -= sum(pieces) - sum(sizes) + 2
    assert allocate(*ask(*vgpus(*pieces)), gpus(*sizes)) == (
        "gave up after 2000 steps of searching for providers for groups 1, 2, 3, 4 and 18 more"
    )


def obeys(choice, numbered, suppliers):
    """The rules for numbered groups, with no shortcut. `choice` has a supplier for each group."""
    parents = {each.name: each.parent for each in suppliers}

    def line(name):
        return set() if name is None else {name} | line(parents[name])

    taken, names = Counter(), {}
    for asked, supplier in zip(numbered.groups, choice, strict=True):
        names[asked.suffix] = supplier.name
        for name, amount in asked.resources:
            taken[supplier.name, name] += amount
            if taken[supplier.name, name] > supplier.free.get(name, 0):
                return False
    if numbered.isolate and len(set(names.values())) < len(names):
        return False
    subtrees = [{names[suffix] for suffix in each} for each in numbered.same_subtree]
    return all(each.intersection(*map(line, each)) for each in subtrees)


def test_skipping_mirrored_states_loses_no_answer():
    fits = Counter()
    for seed in range(600):
        random, suppliers = Random(seed), [node()]
        for number in range(6):
            parent = random.choice(suppliers[:3]).name
            suppliers.append(child(f"p{number}", random.choice("AAB"), parent, VGPU=random.choice([2, 2, 3])))
        groups = [
            group(each, random.choice(["", "A", "A", "B"]), VGPU=random.randint(1, 2)) for each in "abcd"
        ]
        subtrees = [
            " ".join(random.sample("abcd", random.randint(2, 3))) for _ in range(random.randint(0, 2))
        ]
        unnumbered, numbered = ask(*groups, isolate=random.random() < 0.4, subtrees=subtrees)
        able = [[each for each in suppliers if asked.required <= each.traits] for asked in groups]
        ways = ([each.name for each in way] for way in product(*able) if obeys(way, numbered, suppliers))
        result = allocate(unnumbered, numbered, suppliers)
        if isinstance(result, str):
            assert next(ways, None) is None, seed
        else:
            assert [result.mappings[suffix][0] for suffix in "abcd"] in ways, seed
        fits[isinstance(result, Allocation)] += 1
    assert min(fits[True], fits[False]) > 150
