import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from scheduler_daemon.model.ledger import InstanceLocations
from scheduler_daemon.model.sharing import Account
from scheduler_daemon.store.changes import continue_change
from scheduler_daemon.store.client import Command, Store, StoreUnavailable

# In the order of a load: a node's facts come before what hangs on them, and its totals last.
TABLES = (
    "versions",
    "aggregates",
    "reservations",
    "victims",
    "nodes",
    "instances",
    "images",
    "claims",
    "states",
)

_SCAN_PAGE = 1000
_MOST_RELOADS = 4
LOST = (
    "Redis has lost data that only an operator can put back, such as aggregates. Restore all of it with"
    " `schedctl fleet load`, or go on with what the store holds now with `schedctl fleet resume`"
)
_HOLDS = {
    b"lost": LOST,
    b"refilling": "The store is new or has lost its data, and agents have not yet had time to report",
    b"restarted": "Redis has restarted, and agents have not yet confirmed the reports that it holds",
}


class StoreOnHold(StoreUnavailable):
    """Redis answers, but what it holds cannot be trusted yet."""


class Lookup(NamedTuple):
    instances: list[str] | None = None
    group: str | None = None
    request: str | None = None
    project: str | None = None  # whose quota and account to read
    draws: bool = False  # the account is needed even without a quota


_NOTHING = Lookup()


class Overdue(NamedTuple):
    claims: frozenset[str] = frozenset()  # the instances whose leases have ended
    nodes: frozenset[str] = frozenset()  # those that have fallen silent


class _Reply(NamedTuple):
    """The reply of catch_up.lua stays in bytes, which the copy takes as they are."""

    identity: bytes
    expired: int
    status: bytes
    entries: Sequence[Any]  # with the status "reload", the id and the token of the feed's last entry
    overdue: Sequence[Any] = ()
    reported: Sequence[tuple[bytes, bytes]] = ()
    members: Sequence[bytes] = ()
    settled: Sequence[tuple[bytes, bytes]] = ()
    now: int = 0
    quota: bytes = b""
    account: bytes = b""

    def locations(self, project: str) -> InstanceLocations:
        return InstanceLocations(
            {uuid.decode(): msgspec.json.decode(nodes) for uuid, nodes in self.reported},
            [uuid.decode() for uuid in self.members],
            {uuid.decode(): node.decode() for uuid, node in self.settled},
            self.now / 1000,
            {project: msgspec.json.decode(self.quota, type=dict[str, int], strict=False)}
            if self.quota
            else {},
            {project: msgspec.json.decode(self.account, type=Account, strict=False)} if self.account else {},
        )


class Copy(Protocol):
    def apply(self, table: str, key: str, value: bytes) -> None:
        """Set an absolute value; an empty one deletes."""


C = TypeVar("C", bound=Copy)


class FeedReader(Generic[C]):
    """The reader loads the tables in pages, then replays the feed from before the load so that they agree."""

    def __init__(
        self,
        store: Store,
        new_copy: Callable[[], C],
        *,
        read_only: bool = False,
        tables: Sequence[str] = TABLES,
    ) -> None:
        self.copy = new_copy()
        self._tables = tables
        self.reloads = 0
        self.expired = 0  # leases that its calls have ended
        self.caught_up_at = time.monotonic()
        self.silence_is_uncertain = False  # nodes may be down only because Redis was away
        self.hold: str | None = None  # why nothing may be scheduled now
        self.overdue = Overdue()  # for a read-only reader, as of the same moment as its copy
        self.is_in_a_change = False  # likewise: whether an operator's change has landed only in part
        self.ledger_position: int | None = None  # likewise: that of the last ledger event, if they are on
        self._store, self._new_copy, self._read_only = store, new_copy, read_only
        self._seen_id: str | None = None
        self._seen_token: str | None = None
        self._ahead: tuple[Lookup, Command] | None = None

    def ask_ahead(self, lookup: Lookup) -> Command:
        """Return a command to send behind another. The next `catch_up` for this lookup uses its reply."""
        self._ahead = lookup, self._command(lookup)
        return self._ahead[1]

    def catch_up(self, lookup: Lookup = _NOTHING) -> InstanceLocations:
        """Afterwards the copy holds every write that came before `lookup` was first passed to this reader."""
        first_reload, answer = self.reloads, self._answer_ahead(lookup)
        while self.reloads - first_reload <= _MOST_RELOADS:
            reply, answer = _Reply(*(answer or self._store.send(self._command(lookup)))), None
            self._store.remember(reply.identity)
            self.expired += reply.expired
            if reply.status == b"reload":
                self._reload(*map(bytes.decode, reply.entries))
                continue
            self._replay(reply.entries)
            if reply.status == b"full":
                raise StoreUnavailable(f"Redis at {self._store.address} is unavailable: it refuses writes")
            if reply.status == b"changing":
                continue_change(self._store)
            elif reply.status != b"more":
                self._note_caught_up(reply)
                return reply.locations(lookup.project or "")
        raise StoreUnavailable("The fleet changes faster than it can be loaded; raise [store] feed_length")

    def _note_caught_up(self, reply: _Reply) -> None:
        self.caught_up_at, self.hold = time.monotonic(), _HOLDS.get(reply.status)
        self.silence_is_uncertain = reply.status == b"doubtful"
        if self._read_only:
            *overdue, self.is_in_a_change, position = reply.overdue
            self.ledger_position = int(position) or None
            self.overdue = Overdue(*(frozenset(map(bytes.decode, names)) for names in overdue))
        elif self.hold:
            raise StoreOnHold(self.hold)

    def _command(self, lookup: Lookup) -> Command:
        return self._store.command(
            "catch_up",
            seen_id=self._seen_id,
            seen_token=self._seen_token,
            read_only=self._read_only,
            instances=lookup.instances,
            group=lookup.group,
            request=lookup.request,
            project=lookup.project,
            draws=lookup.draws or None,
        )

    def _answer_ahead(self, lookup: Lookup) -> Any:
        (asked, command), self._ahead = self._ahead or (None, None), None
        if not (command and command.reply):
            return None
        if asked is lookup:
            return command.reply
        self.expired += _Reply(*command.reply).expired  # its other news will come again
        return None

    def _reload(self, head_id: str, head_token: str) -> None:
        self.reloads += 1
        self._seen_id = self._seen_token = None
        self.copy = self._new_copy()  # the old one goes first, or a reload would need twice the memory
        with self._store.translating_errors():
            for table in self._tables:
                for key, value in self._store.redis.hscan_iter(self._store.key(table), count=_SCAN_PAGE):
                    self.copy.apply(table, key.decode(), value)
        self._seen_id, self._seen_token = head_id or None, head_token

    def _replay(self, entries: Sequence[Any]) -> None:
        for entry_id, (_, token, *changes) in entries:
            for place, value in zip(changes[::2], changes[1::2], strict=True):
                table, _, key = place.decode().partition(":")
                self.copy.apply(table, key, value)
            self._seen_id, self._seen_token = entry_id.decode(), token.decode()


def check_format(store: Store) -> None:
    """Raise unless Redis answers, and holds a format that this release reads."""
    store.remember(_Reply(*store.send(store.command("catch_up", read_only=True))).identity)
