from collections import Counter

import numpy as np
from msgspec import Struct

from scheduler_daemon.engine.rule_errors import RuleErrors
from scheduler_daemon.engine.shortlist import Funnel, Shortlist
from scheduler_daemon.filters.resources import CapacityFilter
from scheduler_daemon.filters.shortages import shortages
from scheduler_daemon.fleet.column_cache import Column
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.fleet.usage import COMMON_CLASSES
from scheduler_daemon.model.errors import NoValidHost
from scheduler_daemon.model.history import DecisionRecord
from scheduler_daemon.model.text import printable
from scheduler_daemon.rules.request import Request

GENERIC_FAILURE = "No valid host was found. There are not enough hosts available."


class Stage(Struct):
    rule: str
    left: int
    milliseconds: float
    checked: bool  # False where the request gave the rule nothing to do


class Passed(Struct):
    host: str
    node: str
    weight: float
    scores: dict[str, float]


class Rejected(Struct):
    host: str
    node: str
    rejected_by: str
    reason: str
    also_fails: list[str]


class Explanation(Struct):
    hosts: int
    funnel: list[Stage]
    passed: list[Passed]
    rejected: list[Rejected]


def no_valid_host(funnel: Funnel, request: Request, instances: int) -> NoValidHost:
    causes: Counter[str] = Counter()
    by_rule = {}
    for name, step in funnel.steps.items():
        if (rejected := step.rejected) is not None and (count := int(np.count_nonzero(rejected))):
            by_rule[name] = count
            with RuleErrors(name):
                causes.update(step.rule.causes(step.fleet, request, rejected))
    counts = ", ".join(f"{count} {printable(cause[:300])}" for cause, count in causes.most_common() if count)
    text = f"No valid host was found. 0 of {len(funnel.left)} hosts fit: {counts or 'none has reported yet'}."
    if request.index:
        text += f" There was room for only {request.index} of the {instances} instances."
    return NoValidHost(text, by_rule)


def explain(funnel: Funnel, hosts: Shortlist) -> Explanation:
    truth = next(
        iter(funnel.steps.values())
    ).fleet  # the first rule is a hard one, which no host manager misleads
    table, left, stages = table_of(truth), len(truth), []
    for name, step in funnel.steps.items():
        left -= 0 if step.rejected is None else int(np.count_nonzero(step.rejected))
        stages.append(Stage(name, left, round(step.seconds * 1000, 3), step.passes is not None))
    totals, scores = hosts.totals(), hosts.scores
    passed = []
    for index in np.lexsort((table.name_order[hosts.rows], -totals)).tolist():
        record = table.records[hosts.rows[index]]
        shares = {name: column.item(index) + 0.0 for name, column in scores.items()}  # no negative zero
        passed.append(Passed(record.host, record.node, totals.item(index), shares))
    return Explanation(len(truth), stages, passed, _rejected(funnel, hosts.request, truth))


def _rejected(funnel: Funnel, request: Request, truth: Fleet) -> list[Rejected]:
    checked = {name: step.passes for name, step in funnel.steps.items() if step.passes is not None}
    shortfall, found = _shortfall(truth, request), []
    scarce = [each for each in shortages(truth, request) if each.name not in COMMON_CLASSES]
    for name, step in funnel.steps.items():
        with RuleErrors(name):
            for row in [] if step.rejected is None else np.flatnonzero(step.rejected).tolist():
                host = HostState(step.fleet, row)
                others = [other for other, passes in checked.items() if other != name and not passes[row]]
                reason = str(step.rule.reason(host, request))
                if isinstance(step.rule, CapacityFilter):
                    lacking = (
                        each.reason for each in scarce if not each.has_room[row] and each.name not in reason
                    )
                    reason = "; ".join([*lacking, reason])
                # A host with none of the hardware is no near miss, however much else it has.
                distance = sum(not each.equipped[row] for each in scarce), len(others), shortfall[row]
                found.append(
                    (distance, host.nodename, Rejected(host.host, host.nodename, name, reason, others))
                )
    return [verdict for *_, verdict in sorted(found, key=lambda item: item[:2])]


def _shortfall(fleet: Fleet, request: Request) -> Column:
    """Return the shares of the asked amounts that each host lacks, summed."""
    total = np.zeros(len(fleet))
    for name, asked in request.demand.resources.items():
        if name not in table_of(fleet).provided_classes:
            total += (1 - fleet.pool(name).free / asked).clip(0, 1)
    return total


def hosts_left(funnel: Funnel) -> list[tuple[str, int]]:
    """Count the fleet, and then the hosts that were left after each rule that checked anything."""
    stages = [("", len(funnel.left))]
    is_first = all(step.dropped is None for step in funnel.steps.values())
    for name, step in funnel.steps.items():
        # After the first instance, a rule is no longer offered the hosts that later rules have dropped.
        if is_first and step.kept is not None:
            stages.append((name, int(np.count_nonzero(step.kept))))
        elif (rejected := step.rejected) is not None:
            stages.append((name, stages[-1][1] - int(np.count_nonzero(rejected))))
    return stages


def record_of(stages: list[tuple[str, int]], scores: dict[str, float]) -> DecisionRecord:
    return DecisionRecord(
        stages, {name: round(each, 4) + 0.0 for name, each in scores.items()}
    )  # no negative zero
