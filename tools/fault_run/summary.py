"""A run's figures and its verdict, as text."""

import statistics
from collections import Counter

from tools.fault_run.history import Call, Fault, Report, Setup, Step
from tools.fault_run.timeline import Timeline

_SHOWN = 5


def summary(records, verdict):
    calls, faults, reports, steps, (setup,) = (
        [record for record in records if isinstance(record, kind)]
        for kind in (Call, Fault, Report, Step, Setup)
    )
    requests = Counter(method for method, _ in {(call.method, call.request) for call in calls})
    lines = [
        f"Requests: {_listing(requests)}",
        f"Calls, with repeats: {len(calls)} ({_listing(Counter(call.outcome for call in calls))})",
        f"Reports and heartbeats: {len(reports)} ({_listing(Counter(each.outcome for each in reports))})",
        f"Faults: {len(faults)} ({_listing(Counter(fault.kind for fault in faults))})",
        f"Median share of the fleet's vCPUs held: {_median_share(setup, steps):.0%}",
        *(f"{name[0].upper()}{name[1:]}: {count}" for name, count in sorted(verdict.counts.items())),
        "",
    ]
    for promise, found in verdict.violations.items():
        lines.append(f"{f'BROKEN {len(found)} times' if found else 'Kept'}: {promise.value}")
        lines += [f"    {text}" for text in found[:_SHOWN]]
    return "\n".join(lines)


def _listing(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _median_share(setup, steps):
    return statistics.median(
        statistics.mean(each.used[0] for each in state.totals.values()) / setup.capacity[0]
        for _, _, state in Timeline(steps)
        if state.totals
    )
