from collections import deque

import msgspec

from scheduler_daemon.model.history import RecordedDecision, WorkerStatus
from scheduler_daemon.store.client import Store

_BATCH = 250
_MOST_WAITING = 20_000


class History:
    """Decisions wait here and are written in batches, so recording one costs a request no round trip."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.size = store.settings.store.history_size
        self._waiting: deque[tuple[str, RecordedDecision]] = deque(maxlen=_MOST_WAITING)

    def add(self, instance_uuid: str, decision: RecordedDecision) -> None:
        self._waiting.append((instance_uuid, decision))

    def write(self) -> None:
        """A batch that Redis does not take is given up."""
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH))]
            packed = [(uuid, msgspec.json.encode(decision).decode()) for uuid, decision in batch]
            self._store.run("history", int, decisions=packed, size=self.size)


def read_decisions(store: Store, instance_uuid: str) -> list[RecordedDecision]:
    lines = store.get("decisions", instance_uuid).encode().splitlines()
    decisions = {line: msgspec.json.decode(line, type=RecordedDecision) for line in lines}
    return sorted(decisions.values(), key=lambda each: -each.time)


def recorded_instances(store: Store, start: str) -> list[str]:
    """Return the recorded or running instances whose UUIDs begin with these hexadecimal digits and dashes."""
    with store.translating_errors():
        decided = store.redis.zscan_iter(store.key("decided"), f"{start}*", 1000)
        running = store.redis.hscan_iter(store.key("where"), f"{start}*", 1000)
        return sorted({uuid.decode() for uuid, _ in (*decided, *running)})


def announce_worker(store: Store, name: str, status: WorkerStatus) -> None:
    store.run("workers", list[str], name=name, packed=msgspec.json.encode(status).decode())


def forget_worker(store: Store, name: str) -> None:
    store.run("workers", list[str], name=name, stopped=True)


def live_workers(store: Store) -> list[WorkerStatus]:
    workers = (
        msgspec.json.decode(each, type=WorkerStatus)
        for each in store.run("workers", list[str], read_only=True)
    )
    return sorted(workers, key=lambda worker: (worker.host, worker.pid))
