import numpy as np

from scheduler_daemon.analysis.capacity import Progress
from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.exhaustive import Goal, Rank, improved
from scheduler_daemon.analysis.moves.plan import MovePlan, loads
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.analysis.moves.waves import in_waves
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import in_service

_MOST_FAILURES = 100  # nodes that no move relieves


def balance(planner: Planner, most: int, progress: Progress) -> MovePlan:
    """Find up to `most` moves that lower the load of the fullest node, then of the next, and so on."""
    start = Draft(planner)
    draft, everywhere, failures = start.fork(), np.ones(len(start.view), bool), 0
    serving, hopeful = in_service(start.fleet), start.fleet.up.copy()
    while draft.moved_instances < most and failures < _MOST_FAILURES and hopeful.any() and serving.any():
        load = loads(draft.fleet)
        if load[source := int(np.where(hopeful, load, -1).argmax())] <= load[serving].mean():
            break
        if _relieve(draft, source, most - draft.moved_instances, everywhere):
            progress(1)
        else:
            hopeful[source], failures = False, failures + 1

    def rank(each: Draft) -> Rank:
        return *sorted(loads(each.fleet).tolist(), reverse=True), each.moved_mb, each.moved_instances

    goal = Goal(rank, lambda each: (-1, each.moved_instances), everywhere, most)
    return MovePlan(*in_waves(planner, improved(start, draft, goal).moves))


def _relieve(draft: Draft, source: int, most: int, among: Mask) -> bool:
    """Make the move that leaves the fuller of its two nodes the least full, if that is a gain."""
    fleet, options = draft.fleet, list[tuple[float, float, int, int, Unit, int]]()
    now = loads(fleet)[source]
    for unit in {each.kind: each for each in draft.movable_on(source) if len(each.specs) <= most}.values():
        left = loads(fleet, {name: -amount for name, amount in unit.resources.items()})[source]
        there = loads(fleet, unit.resources)
        if len(rows := (draft.targets(unit, among) & (np.maximum(there, left) < now)).nonzero()[0]):
            row = rows.item(np.lexsort((draft.view.name_order[rows], there[rows]))[0])
            options.append(
                (max(left, there[row]), min(left, there[row]), unit.memory_mb, len(options), unit, row)
            )
    return any(draft.move(unit, row) for *_, unit, row in sorted(options))
