import itertools

from scheduler_daemon.analysis.capacity import Progress
from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.evacuation import evacuate
from scheduler_daemon.analysis.moves.exhaustive import Goal, Rank, improved
from scheduler_daemon.analysis.moves.failover import failure_domains
from scheduler_daemon.analysis.moves.plan import MovePlan, hosts_in_use
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.analysis.moves.waves import in_waves

_STEPS = 50
_MOST_FAILURES = 300  # hosts that are tried in vain


def consolidate(planner: Planner, most: int, progress: Progress) -> MovePlan:
    """Find up to `most` moves that empty the most hosts."""
    start, hosts = Draft(planner), failure_domains(planner.view, None, "").values()
    counts, candidates = start.fleet.num_instances, []
    for rows in (each for each in hosts if 0 < counts[each].sum() <= most):
        units = [each for row in rows for each in start.movable_on(row)]
        if _count(units) == counts[rows].sum():
            candidates.append((rows, units))

    def rank(draft: Draft) -> Rank:
        return hosts_in_use(draft), draft.moved_mb, draft.moved_instances

    drafts = [start]
    for by_memory, spares_the_next in itertools.product((False, True), repeat=2):
        candidates.sort(
            key=lambda each: (_count(each[1]) * (not by_memory), sum(unit.memory_mb for unit in each[1]))
        )
        drafts.append(_empty_in_turn(start, candidates, most, spares_the_next))
        progress(1)
    goal = Goal(rank, lambda draft: (0, draft.moved_instances), start.fleet.num_instances >= 0, most)
    return MovePlan(*in_waves(planner, improved(start, min(drafts, key=rank), goal).moves))


def _empty_in_turn(
    start: Draft, candidates: list[tuple[list[int], list[Unit]]], most: int, spares_the_next: bool
) -> Draft:
    """A host that takes an instance cannot be emptied, so `spares_the_next` avoids those next in turn."""
    draft, failures, fleet = start.fork(), 0, start.fleet
    in_use = fleet.is_host(start.view.records[row].host for row in fleet.num_instances.nonzero()[0].tolist())
    spent = itertools.accumulate(_count(units) for _, units in candidates)
    next_in_turn = fleet.mask_of(
        row
        for (rows, _), total in zip(candidates, spent, strict=True)
        if total <= most and spares_the_next
        for row in rows
    )
    for rows, units in candidates:
        if _count(units) > most - draft.moved_instances or any(each.row in rows for each in draft.moves):
            continue
        others = in_use & ~fleet.mask_of(rows)
        for among in [others & ~next_in_turn, others] if spares_the_next else [others]:
            if not (found := evacuate(draft, units, among, _STEPS)).stuck:
                draft.adopt(found.draft)
                in_use = others
                break
        else:
            if (failures := failures + 1) > _MOST_FAILURES:
                break
    return draft


def _count(units: list[Unit]) -> int:
    return sum(len(each.instances) for each in units)
