"""The rules of sharing in plain Python. It shares no code with the product, and never chooses a node."""

from collections import Counter
from typing import NamedTuple

CLASSES = ("VCPU", "MEMORY_MB")


class Guest(NamedTuple):
    size: tuple[int, int]
    project: str
    preemptible: bool = False
    reservation: str | None = None
    racked: bool = False  # it is in the group that must share a rack


def total(sizes):
    return tuple(map(sum, zip((0, 0), *sizes, strict=True)))


def within(size, limit):
    return all(amount <= most for amount, most in zip(size, limit, strict=True))


class SharingModel:
    def __init__(self, racks, capacity):
        self.racks, self.capacity = racks, capacity  # the racks are by node
        self.guests, self.node_of, self.pending = {}, {}, set()
        self.named_by = {}  # by victim, the claims that wait for it; none once one of them is built
        self.quotas, self.disabled = {}, set()
        self.places = {}  # by reservation: its project, and each place's node and size

    def on(self, node):
        return {name: guest for name, guest in self.guests.items() if self.node_of[name] == node}

    def use(self, project):
        return total(
            each.size for each in self.guests.values() if each.project == project and not each.preemptible
        )

    def is_over_quota(self, project, more=(0, 0)):
        return total([self.use(project), more])[0] > self.quotas.get(project, float("inf"))

    def staying(self, node):
        return total(each.size for name, each in self.on(node).items() if name not in self.named_by)

    def idle(self, node, reservation):
        project, places = self.places[reservation]
        held = total(size for on, size in places if on == node)
        drawn = total(
            each.size
            for each in self.on(node).values()
            if (each.reservation, each.project) == (reservation, project)
        )
        return tuple(max(amount - used, 0) for amount, used in zip(held, drawn, strict=True))

    def lasting(self, node, but=None):
        idle = [self.idle(node, each) for each in self.places if each != but]
        return total([*idle, *(each.size for each in self.on(node).values() if not each.preemptible)])

    def fits(self, node, guest, *, evicting):
        """Whether one more guest is sure to fit. While victims are stopping, their room is nobody's."""
        others = self.on(node).items()
        present = total(
            each.size for name, each in others if name in self.named_by or not (evicting and each.preemptible)
        )
        racks = {self.racks[self.node_of[name]] for name, each in self.guests.items() if each.racked}
        return (
            node not in self.disabled
            and not (guest.racked and racks - {self.racks[node]})
            and not (
                evicting
                and any(each.preemptible and (each.racked or self._evicts(name)) for name, each in others)
            )
            and within(total([present, guest.size]), self.capacity)
            and (
                guest.preemptible
                or within(total([self.lasting(node, guest.reservation), guest.size]), self.capacity)
            )
        )

    def claim(self, guest, placed):
        """`placed` has each new instance's name, node and victims."""
        for name, node, victims in placed:
            assert node not in self.disabled
            self.guests[name], self.node_of[name] = guest, node
            self.pending.add(name)
            for victim in victims:
                assert victim not in self.named_by, "a victim was named twice"
                assert self.guests[victim].preemptible
                assert self.node_of[victim] == node
                self.named_by[victim] = {each for each, on, _ in placed if on == node}
        assert guest.preemptible or not self.is_over_quota(guest.project)

    def confirm(self, name):
        self.pending.remove(name)
        self.named_by = {victim: set() if name in by else by for victim, by in self.named_by.items()}

    def remove(self, name):
        del self.guests[name], self.node_of[name]
        self.pending.discard(name)
        self.named_by = {
            victim: by - {name} for victim, by in self.named_by.items() if victim != name and by != {name}
        }

    def check(self):
        for node in self.racks:
            assert within(self.staying(node), self.capacity), f"{node} is past its capacity"
            assert within(self.lasting(node), self.capacity), f"reserved room on {node} is taken"
        racks = Counter(self.racks[self.node_of[name]] for name, each in self.guests.items() if each.racked)
        assert len(racks) <= 1

    def _evicts(self, name):
        return any(name in by for by in self.named_by.values())
