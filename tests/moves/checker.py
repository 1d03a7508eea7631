"""A model of the rules that imports nothing of the product, and searches that try everything."""

import itertools
import random
import uuid
from collections import Counter

CLASSES = ("VCPU", "MEMORY_MB")


def uid(number):
    return str(uuid.UUID(int=number))


def random_fleet(seed, hosts, instances):
    """Return a valid fleet file's data, with zones, a tenant's hosts, traits, groups and pinned instances."""
    rng, names = random.Random(seed), [f"h{number}" for number in range(hosts)]
    data = {
        "aggregates": [
            {
                "name": "east",
                "metadata": {"availability_zone": "east"},
                "hosts": names[: rng.choice([0, 0, 2])],
            },
            {
                "name": "theirs",
                "metadata": {"filter_tenant_id": "them"},
                "hosts": names[-1:] * (rng.random() < 0.3),
            },
            *({"name": f"r{n}", "metadata": {"rack": f"r{n}"}, "hosts": names[n::3]} for n in range(3)),
        ],
        "groups": [{"uuid": uid(901), "policy": "anti-affinity"}, {"uuid": uid(902), "policy": "affinity"}],
        "hosts": [
            {
                "host": name,
                "inventory": {"VCPU": rng.choice([8, 8, 12]), "MEMORY_MB": 1024 * rng.choice([8, 12, 16])},
                "traits": ["CUSTOM_FAST"] * (rng.random() < 0.7),
                "disabled": rng.random() < 0.08,
                "instances": [],
            }
            for name in names
        ],
    }
    for number in range(1, instances + 1):
        resources = {"VCPU": rng.choice([1, 2, 3, 4, 6]), "MEMORY_MB": 1024 * rng.choice([1, 2, 3, 4, 6])}
        instance = {"uuid": uid(number), "resources": resources, "movable": rng.random() > 0.08}
        if rng.random() < 0.35:
            instance["group"] = uid(rng.choice([901, 902]))
        if rng.random() < 0.7:
            specs = {"trait:CUSTOM_FAST": "required"} if rng.random() < 0.25 else {}
            instance["request"] = {"flavor": {"extra_specs": specs}, "project_id": rng.choice(["us", "them"])}
        model = Model(data)
        for host in rng.sample(data["hosts"], hosts):
            others = [model.instances[each] for each, where in model.start.items() if where == host["host"]]
            apart = {model.start[each] for each in model.members(instance.get("group"))} - {host["host"]}
            if model.holds(host["host"], [*others, instance]) and not (
                instance.get("group") == uid(902) and apart
            ):
                host["instances"].append(instance)
                break
    return data


class Model:
    """A state maps each instance to its host."""

    def __init__(self, data):
        self.hosts = {each["host"]: each for each in data["hosts"]}
        self.instances = {each["uuid"]: each for host in data["hosts"] for each in host["instances"]}
        self.start = {each["uuid"]: host["host"] for host in data["hosts"] for each in host["instances"]}
        self._aggregates = data["aggregates"]

    def value(self, host, key):
        found = (each["metadata"].get(key) for each in self._aggregates if host in each["hosts"])
        return next(filter(None, found), None)

    def members(self, group):
        return [name for name, each in self.instances.items() if group and each.get("group") == group]

    def unit_of(self, name):
        return self.members(uid(902)) if self.instances[name].get("group") == uid(902) else [name]

    def holds(self, host, instances):
        return sum(each.get("group") == uid(901) for each in instances) <= 1 and all(
            sum(each["resources"][name] for each in instances) <= self.hosts[host]["inventory"][name]
            for name in CLASSES
        )

    def suits(self, name, host):
        instance, source = self.instances[name], self.start[name]
        request = instance.get("request")
        specs, project = (request["flavor"]["extra_specs"], request["project_id"]) if request else ({}, None)
        return (
            instance["movable"]
            and host != source
            and not self.hosts[host]["disabled"]
            and (not specs or self.hosts[host]["traits"])
            and self.value(host, "filter_tenant_id") in (None, project)
            and (request or self.value(host, "availability_zone") == self.value(source, "availability_zone"))
        )

    def allows(self, state, moves):
        """Return whether these moves can all be under way at once."""
        return all(self.suits(name, host) for name, host in moves.items()) and all(
            self.holds(
                host, [self.instances[each] for each in state if host in (state[each], moves.get(each))]
            )
            for host in set(moves.values())
        )

    def replay(self, plan):
        """Return the state after a plan. All of a wave at once is the worst of its orders."""
        state, moves = dict(self.start), sorted(plan["moves"], key=lambda each: each["wave"])
        assert max(Counter(each["instance"] for each in moves).values(), default=1) == 1
        for _, each in itertools.groupby(moves, lambda move: move["wave"]):
            wave = list(each)
            targets = {move["instance"]: move["to"] for move in wave}
            assert all(state[move["instance"]] == move["from"] for move in wave), wave
            assert all(
                targets.get(other) == host for name, host in targets.items() for other in self.unit_of(name)
            ), wave
            assert self.allows(state, targets), wave
            state |= targets
        return state

    def reachable(self, most=99, only=None, avoiding=()):
        """Yield every state that up to `most` moves reach, where no instance moves twice."""
        seen, waiting = set(), [self.start]
        while waiting:
            yield (state := waiting.pop())
            for name in self.instances if only is None else only:
                unit = self.unit_of(name)
                if state[name] == self.start[name] and len(self.moved(state)) + len(unit) <= most:
                    for host in self.hosts.keys() - avoiding:
                        after = state | (moves := dict.fromkeys(unit, host))
                        if (key := tuple(after.values())) not in seen and self.allows(state, moves):
                            seen.add(key)
                            waiting.append(after)

    def moved(self, state):
        return [name for name in state if state[name] != self.start[name]]

    def moved_mb(self, state):
        return sum(self.instances[name]["resources"]["MEMORY_MB"] for name in self.moved(state))

    def used(self, state, host, name):
        return sum(self.instances[each]["resources"][name] for each in state if state[each] == host)

    def fits(self, state, wanted):
        return sum(
            min((each["inventory"][name] - self.used(state, host, name)) // wanted[name] for name in CLASSES)
            for host, each in self.hosts.items()
            if not (each["disabled"] or self.value(host, "filter_tenant_id"))
        )

    def loads(self, state):
        return sorted(
            (
                max(self.used(state, host, name) / each["inventory"][name] for name in CLASSES)
                for host, each in self.hosts.items()
            ),
            reverse=True,
        )
