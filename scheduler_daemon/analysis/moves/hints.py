"""The daemon checks a hint only when its own instance moves. A move of the one it names must keep it too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.boot_record import BootRecord

_FILTERS = {"same_host": "SameHostFilter", "different_host": "DifferentHostFilter"}


class BrokenHint(NamedTuple):
    hint: str
    owner: str  # the instance that was booted with it
    moved: str  # the instance that it names


class InstanceHints:
    def __init__(self, policy: Policy, records: Mapping[str, BootRecord]) -> None:
        enabled = {each.name for each in policy.filters}
        honoured = [hint for hint, name in _FILTERS.items() if name in enabled]
        self._named: dict[tuple[str, str], list[str]] = {}
        self._owners: dict[tuple[str, str], list[str]] = defaultdict(list)
        for uuid, record in records.items():
            hints = record.request.scheduler_hints if record.request else {}
            for hint in hints.keys() & honoured:
                self._named[hint, uuid] = [each.lower() for each in hints[hint]]
                for other in self._named[hint, uuid]:
                    self._owners[hint, other].append(uuid)

    def owners(self, hint: str, uuid: str) -> Sequence[str]:
        """Return the instances whose hint names this one."""
        return self._owners.get((hint, uuid), ())

    def turn_of(self, uuid: str) -> int:
        """Count the instances that this one follows by `same_host`, directly or not. They must move first."""
        followed, waiting = set[str](), [uuid]
        while waiting:
            new = set(self._named.get(("same_host", waiting.pop()), ())) - followed
            followed |= new
            waiting += new
        return len(followed)

    def broken_by(self, targets: Mapping[str, str], view: PlanningView) -> Iterator[BrokenHint]:
        """Yield the hints that hold now, and would not if each of these instances were on its target host."""

        def holds(hint: str, owner: str, moved: Mapping[str, str]) -> bool:
            def hosts(uuid: str) -> set[str]:
                return {moved[uuid]} if uuid in moved else {each.host for each in view.nodes_of(uuid)}

            is_together = any(hosts(owner) & hosts(each) for each in self._named[hint, owner])
            return is_together == (hint == "same_host")

        for uuid in targets:
            for hint in _FILTERS:
                for owner in self.owners(hint, uuid):
                    if holds(hint, owner, {}) and not holds(hint, owner, targets):
                        yield BrokenHint(hint, owner, uuid)
