import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.failover import Failure
from scheduler_daemon.analysis.moves.plan import MovePlan, hosts_in_use, loads
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.moves.stuck import Stuck
from scheduler_daemon.cli import output
from scheduler_daemon.cli.output import counted, say
from scheduler_daemon.cli.tables import print_table
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.move_plan import PlannedMove
from scheduler_daemon.model.node import Instance

_MOST_SHOWN = 20  # failures, and stuck instances of each
_FIGURES = {
    "fits": "Instances that fit",
    "hosts_in_use": "Hosts in use",
    "highest_load": "Highest load of a host",
}


def show_plan(planner: Planner, plan: MovePlan, output_format: str, *, as_commands: bool) -> None:
    moves = list(_moves(planner, plan))
    before, after = _figures(Draft(planner)), _figures(plan.after)
    if plan.fits:
        before["fits"], after["fits"] = plan.fits
    concerned = [move.instance for move, _ in moves] + [each.instance for each in plan.stuck]
    unknown = _warn_of_the_unknown(planner, concerned, [instance for _, instance in moves])
    commands = list(_commands(planner, [move for move, _ in moves])) if as_commands else []
    if as_commands and any(len(move.unit.specs) > 1 for wave in plan.waves for move in wave):
        output.warn("The plan moves an affinity group, which Nova's compute service will refuse")
    if output_format == "json":
        data = {
            "complete": plan.complete,
            "moves": [{**msgspec.to_builtins(move), "resources": each.resources} for move, each in moves],
            "stuck": plan.stuck,
            "moved_memory_mb": plan.after.moved_mb,
            "before": before,
            "after": after,
            "without_request": unknown,
        }
        output.print_json(data | ({"commands": commands} if as_commands else {}))
    elif as_commands:
        print(*commands, sep="\n")
        for each in plan.stuck:
            output.warn(f"{each.instance} is stuck; {each.reason}")
    else:
        _print(plan, moves, before, after)


def _moves(planner: Planner, plan: MovePlan) -> Iterator[tuple[PlannedMove, Instance]]:
    records = planner.view.records
    for wave, moves in enumerate(plan.waves, 1):
        for unit, row, _ in moves:
            for each in unit.instances:
                yield PlannedMove(each.uuid, records[unit.row].node, records[row].node, wave), each


def _figures(draft: Draft) -> dict[str, Any]:
    highest = loads(draft.fleet)[draft.fleet.up].max(initial=0)
    return {"hosts_in_use": hosts_in_use(draft), "highest_load": round(float(highest), 4)}


def _warn_of_the_unknown(planner: Planner, uuids: list[str], moved: list[Instance]) -> int:
    """Return how many of these instances have no request, and warn of what that leaves unchecked."""
    if unknown := sum(planner.requests.booted_with(uuid) is None for uuid in uuids):
        output.warn(
            f"{unknown} of these {counted(len(uuids), 'instance')} had no request. They stay in their zones,"
            " but their extra specs, hints and projects could not be checked"
        )
    if groups := {each.group for each in moved if each.group and not planner.requests.group_of(each)}:
        output.warn(
            f"The policy of {counted(len(groups), 'group')} is not known, and was not held: {min(groups)}"
        )
    return unknown


def _commands(planner: Planner, moves: list[PlannedMove]) -> Iterator[str]:
    view, wave = planner.view, 0
    for move in moves:
        if move.wave != wave:
            yield f"# Wave {(wave := move.wave)}"
        source, target = (view.records[view.row_of[each]] for each in (move.source, move.target))
        if not target.host.isprintable():
            raise InvalidInput(
                f"--commands: the host {target.host!r} has a name that a shell cannot be given"
            )
        action = ["migrate", "--live-migration"] if source.is_alive else ["evacuate"]
        host = [f"--host={target.host}"] if target.host.startswith("-") else ["--host", target.host]
        yield shlex.join(
            [
                "openstack",
                "server",
                *action,
                *host,
                "--wait",
                "--os-compute-api-version",
                "2.30",
                move.instance,
            ]
        )


def _print(
    plan: MovePlan, moves: list[tuple[PlannedMove, Instance]], before: dict[str, Any], after: dict[str, Any]
) -> None:
    memory = output.amount("MEMORY_MB", plan.after.moved_mb)
    if moves:
        say(f"{counted(len(moves), 'move')} in {counted(len(plan.waves), 'wave')}, with {memory} of memory.")
        say()
        rows = [
            (move.wave, f"{move.instance} {each.name}".strip(), _size(each), move.source, move.target)
            for move, each in moves
        ]
        print_table([">Wave", "Instance", "Size", "From", "To"], rows)
    else:
        say("No moves.")
    say()
    rows_of_figures = [
        (title, *(f"{each[name]:.0%}" if name == "highest_load" else each[name] for each in (before, after)))
        for name, title in _FIGURES.items()
        if name in before
    ]
    print_table(["", ">Before", ">After"], rows_of_figures)
    if plan.stuck:
        say()
        say(f"{counted(len(plan.stuck), 'instance')} cannot be moved:")
        _print_stuck(plan.stuck, len(plan.stuck))
    elif not plan.complete:
        say()
        say("That is fewer than were wanted; no plan within --max-moves was found that makes room for them.")


def _size(instance: Instance) -> str:
    cpus = sum(instance.resources.get(name, 0) for name in ("VCPU", "PCPU"))
    return f"{cpus} CPU {output.amount('MEMORY_MB', instance.resources.get('MEMORY_MB', 0))}"


def _print_stuck(stuck: list[Stuck], most: int) -> None:
    for each in stuck[:most]:
        say(f"  {each.instance}  {each.reason}")
    if len(stuck) > most:
        say(f"  … and {len(stuck) - most} more; -f json lists them all.")


def show_failover(
    planner: Planner, failures: list[Failure], checked: int, kind: str, output_format: str
) -> None:
    units = (unit for row in range(len(planner.view)) for unit in planner.units_on(row))
    instances = [each for unit in units for each in unit.instances]
    unknown = _warn_of_the_unknown(planner, [each.uuid for each in instances], instances)
    if output_format == "json":
        output.print_json(
            {"complete": not failures, "failures": failures, "checked": checked, "without_request": unknown}
        )
        return
    if not failures:
        say(f"The failure of any one {kind} is survived; {checked} were checked.")
        return
    say(
        f"Of {checked} failures of one {kind}, {len(failures)} would leave instances with nowhere to restart."
    )
    for failure in failures[:_MOST_SHOWN]:
        say()
        say(f"{failure.name}:")
        _print_stuck(failure.stuck, _MOST_SHOWN)
    if len(failures) > _MOST_SHOWN:
        say()
        say(f"… and {len(failures) - _MOST_SHOWN} more; -f json lists them all.")
