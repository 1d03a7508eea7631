from collections.abc import Collection, Iterator

from scheduler_daemon.analysis.capacity import Progress
from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.evacuation import (
    Evacuation,
    evacuate,
    hardest_first,
    move_somewhere,
    one_by_one,
)
from scheduler_daemon.analysis.moves.exhaustive import Goal, Rank, improved
from scheduler_daemon.analysis.moves.making_way import Newcomer, Tactic, WayMaker, by_memory
from scheduler_daemon.analysis.moves.plan import MovePlan
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.moves.stuck import Proofs, Stuck, stuck, uuids_of, why_not
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.analysis.moves.waves import in_waves
from scheduler_daemon.fleet.column_cache import Mask

_STEPS = 2000
_ROUNDS = 3
_MOST_IN_THE_WAY = 8  # instances that may move for one that is stuck
_TACTICS = (Tactic(by_memory, tries=50), Tactic(by_memory, chains=True, tries=10, nodes=500))


def drain(planner: Planner, rows: Collection[int], progress: Progress) -> MovePlan:
    """Find the moves that empty these nodes."""
    start = Draft(planner)
    among, everything = ~start.fleet.mask_of(rows), [each for row in rows for each in planner.units_on(row)]
    units = [each for each in everything if not each.obstacle]
    proofs, kept = Proofs(start, units, among), dict[Unit, str]()
    while True:
        best = _search(start, [each for each in units if each not in kept], among, proofs, progress)
        if (followed := _followed_by_the_stuck(best)).keys() <= kept.keys():
            break
        kept |= followed
    waves, after = in_waves(planner, best.moves)
    left = []
    for unit in (each for each in everything if not after.has_moved(each)):
        proof = unit.obstacle or proofs.against(unit)
        reason = kept.get(unit) or proof or why_not(after, unit, among)
        left += stuck(uuids_of(unit), reason, impossible=bool(proof))
    left += _under_way(planner, rows, {uuid for unit in everything for uuid in uuids_of(unit)})
    return MovePlan(waves, after, not left, left)


def _search(start: Draft, units: list[Unit], among: Mask, proofs: Proofs, progress: Progress) -> Draft:
    best = None
    for attempt in _attempts(start, units, among, proofs):
        progress(1)
        best = attempt if best is None or attempt.rank < best.rank else best
        if not best.stuck and len(best.draft.moves) == len(units):
            break  # nothing moves less than just these
    assert best
    return improved(start, best.draft, _goal(units, among))


def _followed_by_the_stuck(draft: Draft) -> dict[Unit, str]:
    """Return the units whose moves would leave behind an instance that must be beside them, and why."""
    planner = draft.planner
    moves = {uuid: move for move in draft.moves for uuid in uuids_of(move.unit)}
    targets = {uuid: planner.view.records[move.row].host for uuid, move in moves.items()}
    return {
        moves[each.moved].unit: f"{each.owner} names it in the hint {each.hint}, and could not go with it"
        for each in planner.hints.broken_by(targets, planner.view)
    }


def _under_way(planner: Planner, rows: Collection[int], planned: set[str]) -> list[Stuck]:
    """Return the instances that are arriving at these nodes, or have not yet left them."""
    view = planner.view
    nodes = {view.records[row].node for row in rows}
    arriving = [uuid for uuid, claim in view.claims.items() if claim.node in nodes and uuid not in planned]
    running = {
        each.uuid for row in rows if view.records[row].is_alive for each in view.reported_instances(row)
    }
    leaving = sorted(running.difference(planned, arriving))
    return [
        *stuck(arriving, "it is still being built here, or moved here", impossible=True),
        *stuck(leaving, "it is being moved away, and that may yet fail", impossible=False),
    ]


def _attempts(start: Draft, units: list[Unit], among: Mask, proofs: Proofs) -> Iterator[Evacuation]:
    ordered = hardest_first(start, units, among)
    yield one_by_one(start, ordered, among, by_weight=True)
    yield (direct := evacuate(start, units, among, _STEPS))
    yield _with_others_moved(direct.draft, direct.stuck, among)
    first = direct.stuck
    for _ in range(_ROUNDS):
        # Those that were stuck go first, before the others have taken the room that making way needs.
        ordered = list(dict.fromkeys([*first, *ordered]))
        yield (latest := _with_others_moved(start, ordered, among))
        if not (first := latest.stuck) or all(map(proofs.against, first)):
            break


def _with_others_moved(start: Draft, units: list[Unit], among: Mask) -> Evacuation:
    draft, left, hopeless = start.fork(), [], set[object]()
    for unit in units:
        if unit.kind in hopeless or not (
            move_somewhere(draft, unit, among) or _make_way_for(draft, unit, among)
        ):
            left.append(unit)
            hopeless.add(unit.kind)
    return Evacuation(draft, left)


def _make_way_for(draft: Draft, unit: Unit, among: Mask) -> bool:
    for tactic in _TACTICS:
        if (
            row := WayMaker(draft, Newcomer.of(unit, among), among, tactic).make_way(_MOST_IN_THE_WAY)
        ) is not None:
            return draft.move(unit, row)
    return False


def _goal(units: list[Unit], among: Mask) -> Goal:
    def left(draft: Draft) -> list[Unit]:
        return [each for each in units if not draft.has_moved(each)]

    def rank(draft: Draft) -> Rank:
        return Evacuation(draft, left(draft)).rank

    def bound(draft: Draft) -> Rank:
        return (
            0,
            draft.moved_mb + sum(each.memory_mb for each in left(draft)),
            len(draft.moves) + len(left(draft)),
        )

    return Goal(rank, bound, among, must_move=units)
