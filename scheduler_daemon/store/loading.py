import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec import structs

from scheduler_daemon.fleet.table import decode_node
from scheduler_daemon.model.aggregate_clashes import refuse_clashes, refuse_other_spellings
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.fields import derived_uuid
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.sharing import Owner
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry
from scheduler_daemon.model.text import first_few
from scheduler_daemon.store.aggregates import hosts_of_zoned_nodes, read_aggregates, stored_hosts, to_write
from scheduler_daemon.store.boot_records import PackedRequest, pack_request
from scheduler_daemon.store.changes import Change, LoadedRecord, QuotaChange, make_change
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.loaded_claims import LoadedClaims
from scheduler_daemon.store.loss import has_lost_data
from scheduler_daemon.store.mirror import decode_state
from scheduler_daemon.store.quotas import read_quotas
from scheduler_daemon.store.reports import pack_report
from scheduler_daemon.store.reservations import ReservationWrite, read_reservations
from scheduler_daemon.store.snapshots import read_snapshot
from scheduler_daemon.store.sync import has_leader

_FLAG_CHANGES = {
    ("disabled", True): "disable",
    ("disabled", False): "enable",
    ("forced_down", True): "force down",
    ("forced_down", False): "stop forcing down",
}


@dataclass
class LoadResult:
    aggregates: int = 0
    nodes: int = 0
    left_to_agents: int = 0
    changes: list[tuple[str, str]] = field(default_factory=list)  # each an action and a name
    left_out: list[str] = field(default_factory=list)
    resumed: bool = False  # scheduling had stopped after a loss, and goes on
    still_stopped: bool = False


def load_snapshot(store: Store, snapshot: FleetSnapshot, ratio_keys: Mapping[str, str]) -> LoadResult:
    """Write a fleet, whole or not at all. Nodes and aggregates that it does not name are left alone."""
    if has_leader(store) or (store.settings.in_nova_cloud and store.get("meta", "sync_done")):
        raise InvalidInput(
            "scheduler-nova-sync would undo a load into a Nova cloud; use `openstack aggregate` and"
            " `openstack compute service`"
        )
    had_stopped = has_lost_data(store)
    result = make_change(
        store, lambda change, stored: _Load(store, snapshot, change).plan(stored, ratio_keys)
    )
    result.still_stopped = has_lost_data(store)
    result.resumed = had_stopped and not result.still_stopped
    return result


def preview_load(store: Store, snapshot: FleetSnapshot, ratio_keys: Mapping[str, str]) -> LoadResult:
    return _Load(store, snapshot, Change()).plan(read_aggregates(store), ratio_keys)


class _Load:
    def __init__(self, store: Store, snapshot: FleetSnapshot, change: Change) -> None:
        self._store, self._snapshot, self._change = store, snapshot, change
        self._result = LoadResult(aggregates=len(snapshot.aggregates))
        self._packed: dict[int, PackedRequest] = {}
        names = [entry.report.node for entry in snapshot.nodes]
        members = {member for aggregate in snapshot.aggregates for member in aggregate.hosts}
        named = [*members.union(names, (each.node for each in snapshot.retired))]
        self._states = {
            node: decode_state(packed) for node, packed in store.get_many("states", named).items()
        }
        self._reported = {
            node
            for node in store.get_many("agents", names)
            if node in self._states and self._states[node].agent
        }
        self._facts, self._instances = store.get_many("nodes", names), store.get_many("instances", names)

    def plan(self, stored: dict[str, Aggregate], ratio_keys: Mapping[str, str]) -> LoadResult:
        snapshot = self._snapshot
        # Aggregates go first, so that no node is ever offered without the isolation that they give it.
        aggregates = self._add_aggregates(stored)
        written = {entry.report.node: entry for entry in snapshot.nodes if self._writes(entry)}
        self._check_uuids(written)
        claims = None
        if any(entry.pending for entry in snapshot.nodes):
            zone = self._store.settings.general.default_availability_zone
            claims = LoadedClaims(read_snapshot(self._store), snapshot, written, aggregates, ratio_keys, zone)
        for entry in snapshot.nodes:
            self._add_node(entry, entry.report.node in written, claims)
            self._add_boot_records(entry, entry.report.node in written)
        for retired in snapshot.retired:
            self._change.batch_for(3).retired_earlier.append(retired)
            if not ((state := self._states.get(retired.node)) and state.disabled):
                self._result.changes.append(("disable" if state else "note as retired", retired.node))
        for group in snapshot.groups:
            self._change.batch_for(1).policies[group.uuid] = msgspec.json.encode(group).decode()
        self._add_quotas()
        self._add_reservations(written)
        return self._result

    def _add_quotas(self) -> None:
        stored = read_quotas(self._store) if self._snapshot.quotas else {}
        for project, limits in self._snapshot.quotas.items():
            if limits != stored.get(project, {}):
                self._change.batch_for(1).quotas.append(QuotaChange(project, limits, replaces=True))
                self._result.changes.append(("set the quota of", project))
                if lost := sorted(stored.get(project, {}).keys() - limits.keys()):
                    self._result.left_out.append(f"The file's quota of {project} lacks {first_few(lost)}")

    def _add_reservations(self, written: Mapping[str, NodeEntry]) -> None:
        """A daemon gives up any place that has since been taken, and finds those that are missing."""
        stored = {each.name: each for each in read_reservations(self._store)}
        for each in self._snapshot.reservations:
            old = stored.get(each.name)
            if each.has_ended(time.time()):
                self._result.left_out.append(f"The reservation {each.name} is left out: it has ended")
            elif not old or structs.replace(old, places=each.places) != each:
                facts = self._store.get_many("nodes", [place.node for place in each.places])
                nodes = {name: decode_node(packed) for name, packed in facts.items()}
                nodes |= {
                    place.node: written[place.node].report for place in each.places if place.node in written
                }
                layouts = {name: Layout.of(node) for name, node in nodes.items()}
                self._change.batch_for(1 + len(layouts)).reservations.append(
                    ReservationWrite.of(each, layouts.get)
                )
                self._result.changes.append(
                    ("replace the reservation" if old else "add the reservation", each.name)
                )

    def _add_aggregates(self, stored: dict[str, Aggregate]) -> list[Aggregate]:
        """Return all the aggregates that the store will have."""
        # An aggregate written without a UUID keeps the one that it has, which requests may name.
        loaded = [
            structs.replace(each, uuid=stored[each.name].uuid)
            if each.name in stored and each.uuid == derived_uuid("aggregate", each.name)
            else each
            for each in self._snapshot.aggregates
        ]
        names, uuids = {each.name for each in loaded}, {each.uuid for each in loaded}
        others = [each for each in stored.values() if each.name not in names and each.uuid not in uuids]
        host_of = hosts_of_zoned_nodes(self._store, [*others, *loaded] if loaded else ())
        host_of |= {entry.report.node: entry.report.host for entry in self._snapshot.nodes}
        unknown = {member for each in loaded for member in each.hosts}.difference(host_of, self._states)
        if unknown and not self._snapshot.is_dump:
            refuse_other_spellings(unknown, stored_hosts(self._store).union(host_of.values()))
        refuse_clashes(
            [*others, *loaded], [stored.values(), loaded if self._snapshot.is_dump else ()], host_of
        )
        for each in loaded:
            if each != stored.get(each.name):
                self._change.write_aggregate(to_write(each))
                action = "replace the aggregate" if each.name in stored else "add the aggregate"
                self._result.changes.append((action, each.name))
                if (old := stored.get(each.name)) and (
                    lost := sorted({*old.hosts} - {*each.hosts} | old.metadata.keys() - each.metadata.keys())
                ):
                    self._result.left_out.append(f"The file's aggregate {old.name} lacks {first_few(lost)}")
        return [*others, *loaded]

    def _is_retired(self, node: str) -> bool:
        return node in self._states and not self._states[node].uuid

    def _writes(self, entry: NodeEntry) -> bool:
        """Decide as load_node in changes.lua does, which looks again at the moment of writing."""
        node = entry.report.node
        if self._is_retired(node):
            return not (entry.agent or entry.down or self._snapshot.is_dump)
        return node not in self._reported

    def _check_uuids(self, written: Mapping[str, NodeEntry]) -> None:
        owners = self._store.get_many("uuids", [entry.report.uuid for entry in written.values()])
        for node, entry in written.items():
            if (owner := owners.get(entry.report.uuid, node.encode()).decode()) != node:
                raise InvalidInput(f"The UUID of the node {node!r} belongs to {owner!r}; retire that first")

    def _add_node(self, entry: NodeEntry, is_written: bool, claims: LoadedClaims | None) -> None:
        node, result = entry.report.node, self._result
        if self._is_retired(node) and not is_written:
            result.left_out.append(f"The node {node} is left out: it has been retired")
            return
        batch = self._change.batch_for(3 + len(entry.report.instances) * is_written + len(entry.pending))
        if is_written:
            report, has_agent = pack_report(entry.report), entry.agent or entry.down
            batch.nodes.append({"report": report, "agent": has_agent, "failed_at": entry.last_failed_build})
            stored = (self._facts.get(node, b"").decode(), self._instances.get(node, b"").decode())
            if stored != (report["facts"], report["instances"]) or self._states[node].agent != has_agent:
                result.changes.append(("replace the node" if node in self._facts else "add the node", node))
        else:
            self._add_owners(entry)
        result.nodes += is_written
        result.left_to_agents += not is_written
        if flags := self._stated_flags(entry):
            batch.flags[node] = flags
        # A victim may be a pending claim too, which must be there first.
        for instance in sorted(entry.pending, key=lambda each: each.uuid in entry.evicting):
            assert claims
            evict = entry.evicting.get(instance.uuid, [])
            if isinstance(
                outcome := claims.add(node, instance, evict, adds=instance.uuid in entry.adding), str
            ):
                result.left_out.append(f"The claim of {instance.uuid} on {node} is left out: {outcome}")
            elif outcome:
                batch.claims.append(outcome)
                result.changes.append((f"claim room on {node} for", instance.uuid))

    def _add_owners(self, entry: NodeEntry) -> None:
        for each in (*entry.report.instances, *entry.pending):
            if owner := {key: value for key in Owner._fields if (value := getattr(each, key))}:
                self._change.batch_for(1).owners[each.uuid] = owner

    def _add_boot_records(self, entry: NodeEntry, is_written: bool) -> None:
        """A dump brings back what instances were booted with, even on a node that is left to its agent."""
        for instance in (*entry.report.instances, *entry.pending):
            if record := self._snapshot.boot_records.get(instance.uuid):
                loaded, texts = (
                    LoadedRecord(placed=record.placed, replaces=is_written and not entry.agent),
                    {},
                )
                if record.request:
                    if id(record.request) not in self._packed:
                        self._packed[id(record.request)] = pack_request(record.request)
                    packed = self._packed[id(record.request)]
                    loaded.request, loaded.basis, texts = (
                        packed.digest,
                        packed.basis,
                        {packed.digest: packed.text},
                    )
                batch = self._change.batch_for(1)
                if not texts.keys() <= batch.requests.keys():
                    batch = self._change.batch_for(sum(map(len, texts.values())) // 1000)
                batch.boot_records[instance.uuid] = loaded
                batch.requests.update(texts)

    def _stated_flags(self, entry: NodeEntry) -> dict[str, bool | str]:
        node, flags = entry.report.node, dict[str, bool | str]()
        for name in ("disabled", "forced_down"):
            if (value := getattr(entry, name)) or name in entry.stated_false:
                flags[name] = value
                if value != (node in self._facts and getattr(self._states[node], name)):
                    self._result.changes.append((_FLAG_CHANGES[name, value], node))
        if entry.disabled_reason or flags.get("disabled") is False:
            flags["reason"] = entry.disabled_reason
        return flags
