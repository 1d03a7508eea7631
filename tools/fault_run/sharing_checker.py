"""Holds each claim in the feed to the promises of sharing. It trusts no total that the store keeps."""

import json
from collections import Counter, defaultdict

PROMISES = (
    QUOTA := "No project goes past its quota",
    RESERVED := "No lasting instance takes another's reserved room",
    VICTIMS := "Every victim is preemptible, and is named once",
    CAPACITY := "No node is past its capacity once victims have stopped",
    WITHIN := "A group with the rule `within` stays in one rack",
)


class SharingChecker:
    def __init__(self, capacity, quotas):
        self._capacity, self._quotas = capacity, quotas
        self._tables, self._doomed = defaultdict(dict), set()  # those are the victims of confirmed claims
        self.violations, self.counts = {each: [] for each in PROMISES}, Counter()

    def on_step(self, at, changes, unseen_since):
        before = dict(self._tables["claims"])
        if unseen_since is not None:
            self._tables, self._doomed, before = defaultdict(dict), set(), None
        for table, key, text in changes:
            self._tables[table].pop(key, None)
            if text and table != "versions":
                self._tables[table][key] = json.loads(text)
        if before is None:
            return
        claims = self._tables["claims"]
        for name, claim in before.items():
            if name not in claims and name in self._guests(claim["node"]):
                self._doomed.update(claim.get("evict", ()))
        for name, claim in claims.items():
            if name not in before:
                self._judge(at, claim)

    def _judge(self, at, claim):
        instance, node = claim["instance"], claim["node"]
        guests, claims = self._guests(node), self._tables["claims"].values()
        self.counts.update(
            claims=1, evicting="evict" in claim, drawing="reservation" in instance, racked="group" in instance
        )
        named = self._doomed.union(
            *(each.get("evict", ()) for each in claims if each["digest"] != claim["digest"])
        )
        own, lasting = (
            set(claim.get("evict", ())),
            [each for each in guests.values() if not each.get("preemptible")],
        )
        broken = {
            VICTIMS: own & named or not all(guests[each].get("preemptible") for each in own),
            CAPACITY: self._is_past_capacity(
                _sum(each for name, each in guests.items() if name not in named | own)
            ),
            WITHIN: "group" in instance and len(self._racks_of(instance["group"])) > 1,
        }
        if not instance.get("preemptible"):
            idle = self._idle(node, lasting, but=instance.get("reservation"))
            broken[RESERVED] = idle and self._is_past_capacity(_sum(lasting) + idle)
            held = _sum(
                each
                for each in self._everyone()
                if each.get("project_id") == instance["project_id"] and not each.get("preemptible")
            )
            broken[QUOTA] = any(
                held[name] > most for name, most in self._quotas.get(instance["project_id"], {}).items()
            )
        for promise in filter(broken.get, broken):
            self.violations[promise].append(f"{at:.3f}: the claim of {instance['uuid']} on {node}")

    def _guests(self, node):
        claimed = (each["instance"] for each in self._tables["claims"].values() if each["node"] == node)
        return {each["uuid"]: each for each in (*self._tables["instances"].get(node, ()), *claimed)}

    def _everyone(self):
        return (each for node in self._tables["states"] for each in self._guests(node).values())

    def _idle(self, node, guests, but):
        idle = Counter()
        for name, reservation in self._tables["reservations"].items():
            if name != but:
                places = (each for each in reservation.get("places", ()) if each["node"] == node)
                idle += _sum(places) - _sum(each for each in guests if each.get("reservation") == name)
        return idle

    def _racks_of(self, group):
        nodes = {
            node
            for node in self._tables["states"]
            if any(each.get("group") == group for each in self._guests(node).values())
        }
        return {
            each["metadata"]["rack"]
            for each in self._tables["aggregates"].values()
            if "rack" in each["metadata"] and nodes & {*each["hosts"]}
        }

    def _is_past_capacity(self, amounts):
        return any(amounts[name] > most for name, most in self._capacity.items())


def _sum(holders):
    return sum((Counter(each["resources"]) for each in holders), Counter())
