"""The moves of a wave run together, so each must be accepted while all of them hold both their ends."""

from collections.abc import Sequence

from scheduler_daemon.analysis.moves.draft import Draft, Move
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.model.request import INSTANCE_HINTS


def in_waves(planner: Planner, moves: Sequence[Move]) -> tuple[list[list[Move]], Draft]:
    """Return a draft's moves in few waves, each asked of the rules again, and the fleet after the last."""
    draft, waves, waiting = Draft(planner), [], list(moves)
    while waiting and (wave := _next_wave(draft, waiting)):
        waves.append(wave)
        for move in wave:
            draft.apply(move)
        waiting = [each for each in waiting if not draft.has_moved(each.unit)]
    if not waiting:
        return waves, draft
    # A move that ran early has taken what a later one needs, as a plugin or a NUMA cell can bring about.
    draft = Draft(planner)
    return [draft.moves[-1:] for each in moves if draft.move(each.unit, each.row)], draft


def _next_wave(draft: Draft, waiting: list[Move]) -> list[Move]:
    pending, wave = draft.fork(), []
    closed: set[int] = set()  # the nodes of moves that must wait, which no later move may fill first
    blocked: set[tuple[str, str]] = set()  # the ties whose other moves must wait for the next wave
    touched: set[int] = set()  # both ends of each move in the wave
    reserved: set[int] = set()  # the nodes whose parts a move in the wave takes
    for unit, row, planned in waiting:
        ties = _ties(draft.planner, Move(unit, row, planned))
        # Where on a node an instance goes depends on what else is there, and so on the order within the wave.
        takes_parts = any(
            each.instance.numa or each.instance.pci_devices or _on_children(each.parts) for each in planned
        )
        is_free = not (
            row in closed or ties & blocked or {row, unit.row} & reserved or (takes_parts and row in touched)
        )
        if is_free and (claims := pending.claims_for(unit, row)):
            wave.append(Move(unit, row, claims))
            for claim in claims:
                pending.view.assume(claim)
            touched |= {row, unit.row}
            reserved |= {row} if takes_parts else set()
            blocked |= {each for each in ties if each[0] != "anti-affinity"}
        else:
            closed |= {row, unit.row}
            blocked |= ties
    return wave


def _on_children(parts: dict[str, int]) -> bool:
    return any(pool.startswith("child:") for pool in parts)


def _ties(planner: Planner, move: Move) -> set[tuple[str, str]]:
    """Return the groups and hints through which the order of this move and another can matter."""
    ties = set[tuple[str, str]]()
    for spec in move.unit.specs:
        if (group := spec.instance_group) and not group.policy.startswith("soft-"):
            ties.add((group.policy, group.uuid or ""))
        for hint in INSTANCE_HINTS:
            ties |= {("hint", each.lower()) for each in spec.scheduler_hints.get(hint, ())}
            ties |= {("hint", spec.instance_uuid or "")} if planner.hinting_at(move.unit, hint) else set()
    return ties
