import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import NamedTuple

from scheduler_daemon.fleet.table import CELL_DISABLED_TRAIT, DISABLED_TRAIT
from scheduler_daemon.model.node import Node
from scheduler_daemon.model.text import printable
from scheduler_daemon.openstack.api_tables import Cell
from scheduler_daemon.openstack.cell_tables import CellTables, Changes, ComputeNode, utc_now
from scheduler_daemon.openstack.node_reader import NodeReader
from scheduler_daemon.openstack.pacer import POLLING_SHARE, Pacer
from scheduler_daemon.openstack.poller import Poller
from scheduler_daemon.openstack.providers import Listing, generations_of
from scheduler_daemon.store.sync import Lease, StoredNode, entry_of, followed_until

LOG = logging.getLogger(__name__)

# The nodes that are read between two looks at the services.
_BATCH, _BULK_BATCH = 20, 200
_LONGEST_GAP = timedelta(minutes=10)  # after which a new leader cannot carry on from the last
_SCHEDULING_SECONDS = 60.0  # after any scheduler's claim, for which the first pass gives way to requests
_CHANGES_SECONDS = 0.5
_MEMBERS_SECONDS = 5.0
_CLOCK_SLACK = timedelta(seconds=10)  # other machines stamp the rows, and commit them later
_RECENT_SECONDS = 10.0
_FOLLOW_UPS = 3  # the most in each round of changes
_LONGEST_FOLLOW_UP_SECONDS = 5.0


class CellInputs(NamedTuple):
    cell: Cell
    listing: Listing
    wanted: int  # when the latest pass began; the cell and the listing were read since
    is_small: bool  # whether a pass can afford to read every node


class CellSync(Poller):
    def __init__(
        self,
        lease: Lease,
        tables: CellTables,
        reader: NodeReader,
        inputs: CellInputs,
        stored: Mapping[str, StoredNode],
        read_requests: Callable[[Iterable[str]], None],
    ) -> None:
        super().__init__(f"the cell {inputs.cell.uuid}")
        self._lease, self._tables, self._reader = lease, tables, reader
        self._settings, self._read_requests = lease.store.settings, read_requests
        self.inputs, self.done = inputs, 0
        self.members: dict[str, ComputeNode] = {}
        self._requests: deque[Sequence[str]] = deque()
        self._stored = set(stored)
        self._seen: CellInputs | None = None
        self._fingerprint: object = None
        self._changes, self._changes_since = Changes(), utc_now()
        # A new leader carries on from the last, or requests would wait for it to read the whole cell.
        self._inherited: dict[str, StoredNode] = {}
        until = datetime.fromtimestamp(followed_until(lease.store, inputs.cell.uuid), UTC).replace(
            tzinfo=None
        )
        if not inputs.is_small and timedelta() <= self._changes_since - until < _LONGEST_GAP:
            self._inherited, self._changes_since = dict(stored), until
        self._members_due = self._changes_due = self._beat_due = 0.0
        self._swept_at, self._sweep_credit = time.monotonic(), 0.0
        # Dictionaries, as sets that keep their order.
        self._urgent: dict[str, None] = {}
        self._backlog: dict[str, None] = {}
        self._sweeping: dict[str, None] = {}  # nothing says that these have changed
        self._sweep: deque[str] = deque()
        self._to_write: set[str] = set()
        self._owed: set[str] = set()  # to the pass in hand
        self._unreadable: set[str] = set()
        self._begun: dict[str, int] = {}
        self._changed_at: dict[str, float] = {}
        self._follow_up_at: dict[str, float] = {}  # of each node that is not settled
        self._claimed_at = -math.inf
        self._roots: dict[str, str] = {}
        self._service_polls, self._change_polls = (Pacer(POLLING_SHARE, longest_pause=1) for _ in range(2))
        self._member_polls = Pacer(POLLING_SHARE / 2, longest_pause=30)

    @property
    def is_slow(self) -> bool:
        return self._tables.database.is_slow

    def request_refresh(self, subjects: Sequence[str]) -> None:
        self._requests.append(subjects)
        self.wake()

    def close(self) -> None:
        self._tables.database.close()

    def step(self) -> bool:
        inputs = self.inputs
        self._look(inputs)
        self._write(inputs.cell)  # a disabled service must not wait for Placement
        self._beat()
        self._read(inputs)
        self._write(inputs.cell)
        if not self._owed:
            self.done = inputs.wanted
        may_go_on = not self._is_paced or self._reader.providers.pacer.is_due
        return bool(self._urgent or ((self._backlog or self._sweeping) and may_go_on))

    @property
    def _is_paced(self) -> bool:
        """Return whether the backlog must leave Placement to the scheduler, since no request waits for it."""
        if self._reader.providers.is_bulk:
            return False
        if not (self.done or self._inherited):
            return time.monotonic() - self._claimed_at < _SCHEDULING_SECONDS
        return not self._owed

    def _look(self, inputs: CellInputs) -> None:
        seen, now = self._seen, time.monotonic()
        is_new_pass = not seen or seen.wanted != inputs.wanted
        self._take_requests()
        fingerprint = self._fingerprint
        if is_new_pass or self._service_polls.is_due:
            with self._service_polls.working():
                fingerprint = self._tables.fingerprint()
        is_stale = not seen or seen.cell != inputs.cell or fingerprint != self._fingerprint
        if not seen or seen.listing is not inputs.listing:
            before, self._roots = self._roots, inputs.listing.roots_by_name()
            is_stale |= before != self._roots
            self._claimed_at = now if seen else self._claimed_at
        if is_new_pass or is_stale or (now >= self._members_due and self._member_polls.is_due):
            self._fingerprint = None  # until this has succeeded
            with self._member_polls.working():
                self._look_at_members(inputs.cell)
            self._fingerprint, self._members_due = fingerprint, now + _MEMBERS_SECONDS
        if is_new_pass or (now >= self._changes_due and self._change_polls.is_due):
            with self._change_polls.working():
                self._look_at_changes()
            self._plan_rereads(now)
            self._changes_due = now + _CHANGES_SECONDS
        if seen and seen.cell.disabled != inputs.cell.disabled:
            self._to_write.update(self.members)
        if not seen or seen.listing is not inputs.listing:
            self._compare_generations(inputs.listing)
        if is_new_pass:
            recent = [name for name, at in self._changed_at.items() if now - at < _RECENT_SECONDS]
            self._backlog |= dict.fromkeys(
                self.members if inputs.is_small else [*recent, *self._follow_up_at]
            )
            self._owed = {*self._urgent, *self._backlog}
        self._seen = inputs

    def _take_requests(self) -> None:
        subjects = [
            each.partition(":") for _ in range(len(self._requests)) for each in self._requests.popleft()
        ]
        if claimed := [name for kind, _, name in subjects if kind == "node"]:
            self._mark_changed(claimed)
            self._claimed_at = time.monotonic()
        if hosts := {name for kind, _, name in subjects if kind == "host"}:
            self._mark_changed(name for name, member in self.members.items() if member.host in hosts)

    def _mark_changed(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.members:
                self._urgent[name], self._changed_at[name] = None, time.monotonic()

    def _look_at_members(self, cell: Cell) -> None:
        members = self._tables.members(cell.hosts, self._roots)
        self._lease.remove_nodes(cell.uuid, sorted(self._stored - members.keys()))
        self._stored = set(members)
        for name, old in self.members.items():
            if name not in members or members[name].uuid != old.uuid:
                self._forget(name)
        for name, member in members.items():
            if name in self._reader.held:
                if member != self.members[name]:
                    self._to_write.add(name)
            elif self._is_as_stored(name, member, cell):
                self._sweeping[name] = None
            else:
                (self._urgent if name in self._inherited else self._backlog)[name] = None
        if members != self.members:
            self.members = members

    def _is_as_stored(self, name: str, member: ComputeNode, cell: Cell) -> bool:
        """Return whether the last leader's report of a node still stands, as far as its service shows."""
        stored = self._inherited.get(name)
        takes_only_moves = cell.disabled or not member.is_mapped
        return bool(
            stored
            and (stored.uuid, stored.host) == (member.uuid, member.host)
            and (DISABLED_TRAIT in stored.traits, CELL_DISABLED_TRAIT in stored.traits)
            == (member.disabled or takes_only_moves, takes_only_moves and not member.disabled)
            and member.up
        )

    def _forget(self, name: str) -> None:
        for each in (self._urgent, self._backlog, self._sweeping):
            each.pop(name, None)
        for records in (
            self._reader.held,
            self._inherited,
            self._begun,
            self._changed_at,
            self._follow_up_at,
        ):
            records.pop(name, None)
        for names in (self._owed, self._to_write, self._unreadable):
            names.discard(name)

    def _look_at_changes(self) -> None:
        started, before = utc_now(), self._changes
        changes = self._tables.changes(self._changes_since - _CLOCK_SLACK)
        instances, migrations = changes.instances - before.instances, changes.migrations - before.migrations
        self._mark_changed(row.node for row in instances)
        self._mark_changed(name for row in migrations for name in (row.source_node, row.dest_node))
        if uuids := {row.uuid for row in instances} | {row.instance_uuid for row in migrations}:
            self._mark_changed(
                name for name, held in self._reader.held.items() if not held.guests.keys().isdisjoint(uuids)
            )
        self._to_write.update(row.hypervisor_hostname for row in changes.nodes - before.nodes)
        self._changes, self._changes_since = changes, started

    def _compare_generations(self, listing: Listing) -> None:
        for name, held in self._reader.held.items():
            if not held.is_as_listed(listing):
                self._backlog[name], self._changed_at[name] = None, time.monotonic()
        for name in self._inherited.keys() & self.members.keys():
            if self._inherited[name].generations != generations_of(
                listing.trees.get(self.members[name].uuid, {})
            ):
                self._backlog[name] = None

    def _plan_rereads(self, now: float) -> None:
        """Placement gives no sign of a deleted allocation, so look again, within a budget."""
        due = sorted((at, name) for name, at in self._follow_up_at.items() if at <= now)
        due.sort(key=lambda each: now - self._changed_at.get(each[1], 0) > _RECENT_SECONDS)
        self._backlog |= dict.fromkeys(name for _, name in due[:_FOLLOW_UPS])
        share = (now - self._swept_at) / self._settings.nova_sync.sweep_interval
        self._swept_at, self._sweep_credit = now, min(self._sweep_credit + share * len(self.members), _BATCH)
        is_behind = len(self._sweeping) >= _BATCH
        while self._sweep_credit >= 1 and self.members and not is_behind:
            self._sweep = self._sweep or deque(self.members)
            self._sweep_credit -= 1
            if (name := self._sweep.popleft()) in self.members:
                self._sweeping[name] = None

    def _read(self, inputs: CellInputs) -> None:
        providers = self._reader.providers
        if self._is_paced:
            self._read_nodes(list(islice(self._urgent, _BATCH)), inputs)
            if providers.pacer.is_due and (names := list(islice(self._backlog or self._sweeping, 1))):
                with providers.pacer.working():
                    self._read_nodes(names, inputs)
            return
        # The backlog keeps a share, or a stream of requests would starve a pass.
        size = _BULK_BATCH if providers.is_bulk else _BATCH
        urgent = islice(self._urgent, size - min(len(self._backlog), size // 2))
        swept = islice(self._sweeping, size * (providers.is_bulk and not self._owed))
        names = list(islice(dict.fromkeys(chain(urgent, islice(self._backlog, size), swept)), size))
        self._read_nodes(names, inputs)

    def _read_nodes(self, names: list[str], inputs: CellInputs) -> None:
        if not names:
            return
        begun = self._lease.now()
        before = {
            uuid: each.server
            for name in names
            if name in self._reader.held
            for uuid, each in self._reader.held[name].guests.items()
        }
        self._reader.read({name: self.members[name] for name in names}, inputs.listing, self._sweeping)
        guests = (each for name in names for each in self._reader.held[name].guests.items())
        self._read_requests(
            uuid
            for uuid, each in guests
            if each.server and not each.server.deleted and each.server != before.get(uuid)
        )
        now = time.monotonic()
        for name in names:
            for each in (self._urgent, self._backlog, self._sweeping, self._inherited):
                each.pop(name, None)
            self._begun[name] = begun
            if self._reader.held[name].is_settled:
                self._follow_up_at.pop(name, None)
            else:
                quiet = now - self._changed_at.get(name, 0)
                self._follow_up_at[name] = now + min(quiet / 2, _LONGEST_FOLLOW_UP_SECONDS)
        self._to_write.update(names)
        self._owed.difference_update(names)

    def _write(self, cell: Cell) -> None:
        members = {name: self.members[name] for name in self._to_write if name in self._reader.held}
        entries = []
        for name, report in self._reader.reports(members, cell):
            generations = generations_of(self._reader.held[name].tree)
            try:
                if not isinstance(report, Node):
                    raise ValueError(f"{type(report).__name__}: {report}")
                entries.append(entry_of(report, self._begun[name], members[name].up, generations))
                self._unreadable.discard(name)
            except ValueError as error:
                if name not in self._unreadable:
                    LOG.warning(
                        "Cannot report %s, so it will be down: %s", *map(printable, (name, str(error)))
                    )
                self._unreadable.add(name)
        self._lease.write_nodes(entries)
        self._to_write.clear()

    def _beat(self) -> None:
        if (now := time.monotonic()) >= self._beat_due:
            well = [name for name, each in self.members.items() if each.up and name not in self._unreadable]
            self._to_write.update(refused := self._lease.beat(well))
            self._backlog |= dict.fromkeys(self._inherited.keys() & refused)
            if self.done and not (self._urgent or self._to_write):
                self._lease.note_followed(
                    self.inputs.cell.uuid, self._changes_since.replace(tzinfo=UTC).timestamp()
                )
            self._beat_due = now + min(self._settings.general.service_down_time / 6, _MEMBERS_SECONDS)
