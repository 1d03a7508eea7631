import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec import structs

from scheduler_daemon.fleet.accounts import Charge, added_charges, charges_in
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.groups import Occupancy, violation
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.table import decode_listings
from scheduler_daemon.fleet.usage import part_usage, shared_usage
from scheduler_daemon.model.layout import SHARED, cpu_pool, holdings, pages_pool
from scheduler_daemon.model.ledger import INSTANCE_POOL
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.sharing import Account
from scheduler_daemon.model.topology import SMALL_PAGE_KB
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import LOST
from scheduler_daemon.store.loss import has_lost_data
from scheduler_daemon.store.mirror import decode_claim, decode_state
from scheduler_daemon.store.quotas import read_accounts
from scheduler_daemon.store.snapshots import read_tables, snapshot_of

_SECOND_LOOK_SECONDS = 1.0  # workers sweep twice in this time
_BATCH = 200


@dataclass(frozen=True, order=True)
class Finding:
    kind: str  # drift, overcommitted, broken_group, expired_claim, dangling, two_zones or lost_data
    subject: str
    detail: str
    repairable: bool = False


class Audit:
    """`ratio_keys` are the policy's: by resource class, the aggregate key that overrides its ratio."""

    def __init__(self, store: Store, ratio_keys: Mapping[str, str]) -> None:
        self._store, self._ratio_keys = store, ratio_keys
        self._reading: _Reading | None = None

    def findings(self) -> list[Finding]:
        """Indexes cannot be read at one moment with the tables, so a fault in one must show twice."""
        self._reading = _Reading(self._store, self._ratio_keys)
        first = set(self._reading.findings())
        if not any(each.repairable for each in first):
            return sorted(first)
        time.sleep(_SECOND_LOOK_SECONDS)
        seen = {(each.kind, each.subject) for each in first}
        self._reading = _Reading(self._store, self._ratio_keys)
        again = set(self._reading.findings())
        return sorted(each for each in again if not each.repairable or (each.kind, each.subject) in seen)

    def repair(self) -> None:
        """Mend what `findings` called repairable. The script works from the store as it is by then."""
        assert self._reading
        instances, nodes = self._reading.suspects()
        for name, items in (("instances", instances), ("nodes", nodes)):
            for start in range(0, len(items), _BATCH):
                self._store.run("repair", int, **{name: items[start : start + _BATCH]})
        if self._reading.suspects_shared:
            self._store.run("repair", int, shared=True)
        if self._reading.suspects_accounts:
            self._store.run("repair", int, accounts=True)


class _Reading:
    def __init__(self, store: Store, ratio_keys: Mapping[str, str]) -> None:
        self._store, self._ratio_keys = store, ratio_keys
        reader = read_tables(store)
        tables, self._overdue = reader.copy.tables, reader.overdue
        self._snapshot = snapshot_of(store, tables, self._overdue)
        # Reserved room is no overcommit: a daemon finds a place again if its node has grown too full.
        self._table = OfflineFleet(structs.replace(self._snapshot, reservations=[])).table
        self._states = {node: decode_state(packed) for node, packed in tables["states"].items()}
        self._claims = {uuid: decode_claim(packed) for uuid, packed in tables["claims"].items()}
        self._listings: dict[str, dict[str, Instance]] = defaultdict(dict)  # by instance, then by node
        for entry in self._snapshot.nodes:
            for instance in entry.report.instances:
                self._listings[instance.uuid][entry.report.node] = instance
        self._held = {
            node: {
                each.uuid: Counter(holdings(each.resources, each.parts)) for each in decode_listings(packed)
            }
            for node, packed in tables["instances"].items()
        }
        self.suspects_shared = self.suspects_accounts = False
        self._suspect_nodes: set[str] = set()
        self._suspect_groups: dict[str, set[str]] = defaultdict(set)  # by instance

    def findings(self) -> Iterator[Finding]:
        yield from self._totals()
        yield from self._overcommitted()
        yield from self._parts()
        yield from self._groups()
        yield from self._leases()
        yield from self._listings_index()
        yield from self._set_indexes()
        yield from self._aggregates()
        yield from self._accounts()
        if has_lost_data(self._store):
            yield Finding("lost_data", "the store", LOST)

    def suspects(self) -> tuple[list[dict[str, Any]], list[str]]:
        instances, nodes = [], set(self._suspect_nodes)
        for uuid, groups in self._suspect_groups.items():
            instances.append(
                {"uuid": uuid, "nodes": list(self._listings.get(uuid, ())), "groups": list(groups)}
            )
            nodes.update([claim.node] if (claim := self._claims.get(uuid)) else [])
        return instances, sorted(nodes)

    def _about_instance(self, kind: str, uuid: str, detail: str, *groups: str) -> Finding:
        self._suspect_groups[uuid].update(groups)
        return Finding(kind, uuid, detail, repairable=True)

    def _about_node(self, kind: str, node: str, detail: str) -> Finding:
        self._suspect_nodes.add(node)
        return Finding(kind, node, detail, repairable=True)

    def _totals(self) -> Iterator[Finding]:
        pending: dict[str, Counter[str]] = defaultdict(Counter)
        claims = Counter(claim.node for claim in self._claims.values())
        for uuid, claim in self._claims.items():
            listed = Counter[str]() if claim.adds else self._held.get(claim.node, {}).get(uuid, Counter())
            pending[claim.node] += Counter(holdings(claim.instance.resources, claim.parts)) - listed
        for entry in self._snapshot.nodes:
            node, reported = entry.report.node, Counter[str]()
            for held in self._held.get(node, {}).values():
                reported.update(held)
            state = self._states[node]
            for what, stored, true in (
                ("reported", state.reported, reported),
                ("pending", state.pending, pending[node]),
                ("pending", {"claims": state.claims}, {"claims": claims[node]}),
            ):
                for pool in sorted(stored.keys() | true.keys()):
                    if (counted := stored.get(pool, 0)) != (actual := true.get(pool, 0)):
                        yield self._about_node(
                            "drift", node, f"{what} {pool} is stored as {counted}, but is {actual}"
                        )

    def _overcommitted(self) -> Iterator[Finding]:
        table = self._table
        fleet = Fleet(table, self._ratio_keys)
        for row, record in enumerate(table.records):
            inventory, providers = table.inventories[row], [*table.layouts[row].providers.values()]
            providers += table.memberships[row].providers.values()
            for name in {*record.reported, *record.pending} - {INSTANCE_POOL}:
                if name not in inventory and any(name in each.inventory for each in providers):
                    continue  # it is judged with the providers
                limit = inventory[name].limit if name in inventory else 0
                if (used := record.used(name)) > (
                    limit := fleet.pool(name).limit[row] if name in self._ratio_keys else limit
                ):
                    yield Finding(
                        "overcommitted", record.node, f"holds {used} {name}, and has room for {limit}"
                    )

    def _parts(self) -> Iterator[Finding]:
        table, fleet = self._table, Fleet(self._table, self._ratio_keys)
        for row, record in enumerate(table.records):
            layout = table.layouts[row]
            if not (record.parts or layout.providers):
                continue
            usage, reported = part_usage(fleet, row), self._states[record.node].reported
            for cell in layout.cells:
                # A claim's guess at a CPU may well meet another instance's real one.
                usage |= {cpu_pool(cpu): (reported.get(cpu_pool(cpu), 0), 1) for cpu in cell.dedicated_cpus}
                usage[pages_pool(cell.id, SMALL_PAGE_KB)] = (0, 0)  # the cell's memory bounds these
            for pool, (used, most) in usage.items():
                if used > most:
                    yield Finding(
                        "overcommitted", record.node, f"holds {used} in {pool}, and has room for {most}"
                    )
            for pool in record.parts.keys() - usage.keys():
                if record.parts[pool] and not pool.startswith(SHARED):
                    yield Finding(
                        "dangling", record.node, f"holds {record.parts[pool]} in {pool}, which it lacks"
                    )
        shared = shared_usage(
            table, (each for aggregate in self._snapshot.aggregates for each in aggregate.providers)
        )
        for pool, (used, most) in shared.items():
            if used > most:
                yield Finding("overcommitted", pool, f"holds {used}, and has room for {most}")
        for pool in table.shared_use.keys() - shared.keys():
            yield Finding(
                "dangling", pool, f"holds {table.shared_use[pool]}, but no aggregate has such a provider"
            )
        sums: Counter[str] = Counter()
        idle = (room.shared for state in self._states.values() for room in state.reserved.values())
        for totals in (
            *idle,
            *(each for state in self._states.values() for each in (state.reported, state.pending)),
        ):
            sums.update({pool: amount for pool, amount in totals.items() if pool.startswith(SHARED)})
        stored = {pool: int(amount) for pool, amount in self._store.scan("shared").items()}
        for pool in stored.keys() | sums.keys():
            if stored.get(pool, 0) != sums[pool]:
                self.suspects_shared = True
                yield Finding(
                    "drift", pool, f"is stored as {stored.get(pool, 0)}, but is {sums[pool]}", repairable=True
                )

    def _groups(self) -> Iterator[Finding]:
        occupancy, table = Occupancy(self._snapshot), self._table
        default_zone = self._store.settings.general.default_availability_zone
        domains_of = partial(table.domains_of, default_zone=default_zone)
        for group in self._snapshot.groups:
            if detail := violation(group, occupancy, domains_of):
                yield Finding("broken_group", group.uuid, detail)

    def _accounts(self) -> Iterator[Finding]:
        stored = {
            uuid: msgspec.json.decode(packed, type=Charge, strict=False)
            for uuid, packed in self._store.scan("owners").items()
        }
        true = charges_in(self._snapshot)
        for uuid in (stored.keys() | true.keys()) - self._overdue.claims:
            counted, actual = stored.get(uuid, Charge()), true.get(uuid, Charge())
            if (counted.project_id or actual.project_id) and counted != actual:
                yield self._about_instance("drift", uuid, "is miscounted in its project's account")
        sums, accounts = added_charges(stored.values()), read_accounts(self._store)
        for project in sums.keys() | accounts.keys():
            if sums.get(project, Account()) != accounts.get(project, Account()):
                self.suspects_accounts = True
                yield Finding(
                    "drift", project, "its account is not the sum of its instances", repairable=True
                )

    def _leases(self) -> Iterator[Finding]:
        with self._store.translating_errors():
            leased = {
                uuid.decode()
                for uuid, _ in self._store.redis.zscan_iter(self._store.key("leases"), count=1000)
            }
        for uuid in self._overdue.claims & self._claims.keys():
            detail = f"its claim on {self._claims[uuid].node} has ended, and no daemon has swept it"
            yield self._about_instance("expired_claim", uuid, detail)
        for uuid in leased - self._claims.keys():
            yield self._about_instance("dangling", uuid, "has a lease but no claim")
        for uuid, claim in self._claims.items():
            if claim.node not in self._states:
                yield self._about_instance(
                    "dangling", uuid, f"is claimed on {claim.node}, which does not exist"
                )
            elif uuid not in leased:
                yield self._about_instance(
                    "drift", uuid, f"its claim on {claim.node} has no lease, so would never end"
                )

    def _listings_index(self) -> Iterator[Finding]:
        indexed = self._store.scan("where")
        for uuid in indexed.keys() | self._listings.keys():
            stored = sorted(msgspec.json.decode(indexed.get(uuid, b"[]")))
            if stored != (true := sorted(self._listings.get(uuid, ()))):
                indexed_on, reported_by = (", ".join(nodes) or "no node" for nodes in (stored, true))
                detail = f"is indexed on {indexed_on}, but reported by {reported_by}"
                yield self._about_instance("drift" if true else "dangling", uuid, detail)

    def _set_indexes(self) -> Iterator[Finding]:
        members: Counter[tuple[str, str]] = Counter()
        reported = (each for by_node in self._listings.values() for each in by_node.values())
        for instance in (*reported, *(claim.instance for claim in self._claims.values())):
            if instance.group:
                members[instance.group, instance.uuid] += 1
        stored = {
            (group, uuid.decode()): int(count)
            for group, counts in self._store.scan_family("group", "hgetall")
            for uuid, count in counts.items()
        }
        for group, uuid in stored.keys() | members.keys():
            if stored.get((group, uuid), 0) != members[group, uuid]:
                kind = "drift" if members[group, uuid] else "dangling"
                yield self._about_instance(
                    kind, uuid, f"is miscounted as a member of the group {group}", group
                )
        claimed = {
            (node, uuid.decode())
            for node, uuids in self._store.scan_family("claimed", "smembers")
            for uuid in uuids
        }
        true = {(claim.node, uuid) for uuid, claim in self._claims.items()}
        for node, uuid in true - claimed:
            yield self._about_instance("drift", uuid, f"its claim is missing from the index of {node}")
        for node, uuid in claimed - true:
            yield self._about_node(
                "dangling", node, f"its index lists a claim for {uuid}, which has none there"
            )

    def _aggregates(self) -> Iterator[Finding]:
        hosts = {entry.report.host for entry in self._snapshot.nodes}
        likely = {
            spelling.lower(): entry.report.host
            for entry in self._snapshot.nodes
            for spelling in (entry.report.node, entry.report.host.partition(".")[0], entry.report.host)
        }
        for host in hosts:
            membership = self._table.memberships[self._table.rows_of_host(host)[0]]
            if len(zones := membership.whole_values("availability_zone") - {""}) > 1:
                yield Finding("two_zones", host, f"is in the zones {', '.join(sorted(zones))}")
        for aggregate in self._snapshot.aggregates:
            for member in set(map(self._table.host_of, aggregate.hosts)) - hosts:
                near = likely.get(member.lower()) or likely.get(member.lower().partition(".")[0])
                detail = f"the aggregate lists {member}, which matches no host" + (
                    f"; did you mean {near}?" if near else ""
                )
                yield Finding("dangling", aggregate.name, detail)
