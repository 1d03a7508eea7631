import argparse
from typing import Any

import msgspec
import numpy as np

from scheduler_daemon.analysis.sequence import RequestSequence
from scheduler_daemon.cli import inputs
from scheduler_daemon.cli.move_advice import MoveAdvice, print_advice
from scheduler_daemon.cli.output import amounts, print_json, say
from scheduler_daemon.cli.parts import place_of
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.cli.tables import print_table
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import Decision, DecisionInputs
from scheduler_daemon.engine.explanation import Explanation, Passed
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.filters.shortages import parts_asked
from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidInput, NoValidHost
from scheduler_daemon.model.request import SelectCall

_INSTANCES_SHOWN = 20


def add_to(subcommands: Subcommands) -> None:
    summary = "show where a request would go and why, claiming nothing"
    parser = subcommands.add("explain", _explain, summary, "explain --vcpus 4 --ram 8G --host compute-3")
    inputs.add_arguments(parser)
    parser.add_argument(
        "--host", action="append", default=[], help="say why this host or node lost; may be repeated"
    )
    parser.add_argument(
        "--top", type=int, default=5, metavar="N", help="best hosts or nearest misses to show (5)"
    )


def explain(policy: Policy, fleet: OfflineFleet, call: SelectCall) -> Decision:
    spec = call.spec
    context = Context(project_id=spec.project_id, user_id=spec.user_id)
    given = DecisionInputs(context, np.random.default_rng(), explain=True)
    return decide(policy, fleet.view(spec.group_uuid), call, given)


def _explain(arguments: argparse.Namespace, config: Config) -> int:
    policy, calls = inputs.read_policy(config), inputs.read_calls(arguments)
    fleet = OfflineFleet(snapshot := inputs.read_snapshot_for(arguments, config))
    for name in arguments.host:
        if name not in fleet.table.row_of and not fleet.table.rows_of_host(name):
            raise InvalidInput(f"--host: the fleet has no {name!r}{suggestion(name, fleet.table.row_of)}")

    sequence, adviser = RequestSequence(policy), MoveAdvice(arguments, policy, snapshot, fleet, len(calls))

    def show(call: SelectCall) -> int:
        decision = explain(policy, fleet, call)
        assert decision.explanation
        fits = (
            sequence.add(fleet.view(call.spec.group_uuid), call) if len(calls) > 1 else not decision.failure
        )
        advice = adviser.on(call, len(call.instances)) if isinstance(decision.failure, NoValidHost) else None
        if arguments.format == "json":
            more = {"fits_after_earlier_requests": fits, "fits_after_moves": advice}
            print_json(_as_data(decision, decision.explanation) | more)
        else:
            shown = decision.failure_explanation or decision.explanation
            _print_needs(policy.demands.of(call.spec))
            if not (fits or decision.failure):
                say("It fits alone, as shown here, but not after the requests before it.")
            _print_for_a_person(fleet.table, decision, shown, arguments.host, max(arguments.top, 1))
            print_advice(advice)
        return decision.failure.exit_status if decision.failure else 0

    status = inputs.answer_each(
        calls, arguments.format, show, {"selections": None, "resources": {}, "hosts": []}
    )
    if len(calls) > 1 and arguments.format == "table":
        say()
        say(
            "Each request was judged alone, as if the others were never made."
            f" Placed one after another, {sum(sequence.fitted)} of the {len(calls)} fit."
        )
    return status


def _print_needs(demand: Demand) -> None:
    needs = ", ".join([*(f"{amount} {name}" for name, amount in demand.total.items()), *parts_asked(demand)])
    say(f"Each instance needs {needs}." if needs else "A rebuild needs no resources.")


def _as_data(decision: Decision, explanation: Explanation) -> dict[str, Any]:
    return {
        "selections": [[each.node for each in choices] for choices in decision.selections] or None,
        "resources": dict(decision.resources),
        "hosts": msgspec.to_builtins([*explanation.passed, *explanation.rejected]),
        "instances": [each.instance for each in decision.plan.placements] if decision.plan else [],
        "evict": [choices[0].evict for choices in decision.selections],
        "funnel": msgspec.to_builtins(explanation.funnel),
        "reason": decision.failure and str(decision.failure),
    }


def _print_for_a_person(
    table: FleetTable, decision: Decision, explanation: Explanation, named: list[str], top: int
) -> None:
    if decision.failure:
        say(str(decision.failure))
    for number, (primary, *alternates) in enumerate(decision.selections[:_INSTANCES_SHOWN], 1):
        others = f" (alternates: {', '.join(each.node for each in alternates)})" if alternates else ""
        say(f"Instance {number} goes to {primary.node}{others}.")
        if decision.plan and (place := place_of(decision.plan.placements[number - 1].instance)):
            say(f"  There it takes {place}.")
        for victim in primary.evict:
            say(f"  It evicts {_described(table, primary.node, victim)}.")
    if len(decision.selections) > _INSTANCES_SHOWN:
        say(f"… and {len(decision.selections) - _INSTANCES_SHOWN} more; -f json lists them all.")
    say()
    stages = [
        (each.rule, each.left, f"{each.milliseconds:.2f}") for each in explanation.funnel if each.checked
    ]
    print_table(["Rule", ">Hosts left", ">ms"], [("(the fleet)", explanation.hosts, ""), *stages])
    say()
    if explanation.passed:
        _print_best(explanation.passed[:top])
    elif explanation.rejected:
        rows = [
            (each.node, each.rejected_by, each.reason, ", ".join(each.also_fails))
            for each in explanation.rejected[:top]
        ]
        print_table(["Nearest miss", "Rejected by", "Because", "Also fails"], rows)
    for name in named:
        say()
        _print_fate(name, explanation)


def _described(table: FleetTable, node: str, uuid: str) -> str:
    instance = table.instances(table.row_of[node])[uuid]
    owner = f" of the project {instance.project_id}" if instance.project_id else ""
    return f"{uuid}{owner} ({amounts(instance.resources)})"


def _print_best(best: list[Passed]) -> None:
    weighers = [name for name in best[0].scores if any(each.scores[name] for each in best)]
    rows = [
        (each.node, f"{each.weight:.3f}", *(f"{each.scores[name]:.3f}" for name in weighers)) for each in best
    ]
    print_table(["Best host", ">Weight", *(f">{name.removesuffix('Weigher')}" for name in weighers)], rows)


def _print_fate(name: str, explanation: Explanation) -> None:
    for rejected in explanation.rejected:
        if name in (rejected.host, rejected.node):
            others = f" It also fails {', '.join(rejected.also_fails)}." if rejected.also_fails else ""
            say(f"{rejected.node} was rejected by {rejected.rejected_by}: {rejected.reason}.{others}")
    for place, host in enumerate(explanation.passed, 1):
        if name in (host.host, host.node):
            margin = _margin(host, explanation.passed[0])
            say(f"{host.node} passed and came {place} of {len(explanation.passed)}{margin}.")


def _margin(host: Passed, winner: Passed) -> str:
    if host is winner:
        return ""
    if host.weight == winner.weight:
        return f", level with {winner.node}, which comes first by name"
    gaps = sorted((score - winner.scores[name], name) for name, score in host.scores.items())
    details = ", ".join(f"{name} {gap:+.3f}" for gap, name in gaps if gap)
    return f", {winner.weight - host.weight:.3f} behind {winner.node}: {details}"
