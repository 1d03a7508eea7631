"""Measure the daemon beside servers that do no scheduling. A figure is a median of turns, with its range."""

import argparse
import logging
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tools.benchmark import chart, decisions, endurance, plans, preemption, race, serving, stalls
from tools.benchmark.bench import Bench
from tools.benchmark.report import row

_PARTS = ("serving", "decisions", "plans", "stalls", "race", "endurance")
_USUAL_HOSTS = 10_000


def parse_options():
    parser = argparse.ArgumentParser(
        "benchmark", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--only", nargs="*", choices=_PARTS, default=_PARTS, help="parts to run")
    parser.add_argument(
        "--hosts", nargs="+", type=int, default=[1000, _USUAL_HOSTS, 100_000], help="each with ten instances"
    )
    parser.add_argument("--workers", type=int, default=1, help="processes, on each side")
    parser.add_argument("--callers", type=int, default=8, help="threads")
    parser.add_argument("--calls", type=int, default=1000, help="in each turn")
    parser.add_argument("--repeats", type=int, default=7, help="turns, on each side")
    parser.add_argument(
        "--notifications", choices=("unversioned", "both"), default="unversioned", help="formats"
    )
    parser.add_argument("--endurance-requests", type=int, default=40_000, metavar="N", help="for that part")
    parser.add_argument(
        "--endurance-minutes",
        type=float,
        default=80,
        metavar="N",
        help="spread them out; some records last an hour",
    )
    parser.add_argument(
        "--nova", action="store_true", help="also run nova-scheduler, in turns of its own; needs MariaDB"
    )
    parser.add_argument("--chart", type=Path, help="draw latency against the fleet's size to this file")
    return parser.parse_args()


def main():
    options = parse_options()
    logging.disable()
    print(", ".join(f"{name} {value}" for name, value in vars(options).items()), flush=True)
    sizes, latencies = sorted(options.hosts), defaultdict(dict)
    usual = min(sizes, key=lambda size: abs(size - _USUAL_HOSTS))
    if "decisions" in options.only:
        decisions.measure(usual)
        preemption.measure(usual)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder, ExitStack() as cleanup:
        bench = Bench(options, Path(folder), cleanup)
        if "plans" in options.only:
            plans.measure(usual, Path(folder))
        if "stalls" in options.only:
            stalls.measure(bench, Path(folder))
        if "serving" in options.only:
            served = {
                size: serving.measure(bench, size, is_usual=size == usual, is_largest=size == sizes[-1])
                for size in sizes
            }
            start_up = np.divide(served[sizes[-1]].start_up_seconds, served[usual].start_up_seconds)
            row(f"Start-up at {sizes[-1]:,} hosts against {usual:,}", start_up, ".1f")
            for size, each in served.items():
                latencies["scheduler-daemon"][size] = each.milliseconds["daemon"]
                latencies["The floor"][size] = each.milliseconds["stock"]
        for name, part in (("race", race), ("endurance", endurance)):
            if name in options.only:
                part.measure(bench)
    if options.nova:
        from tools.nova_cloud import compare  # only the environment benchmark-nova has what it imports

        for size in (size for size in sizes if size <= _USUAL_HOSTS):
            load = compare.Load(options.workers, options.callers, options.notifications)
            compare.report(figures := compare.measure(size, load))
            latencies["nova-scheduler"][size] = statistics.median(figures.latency_ms["nova"])
    if options.chart:
        chart.draw(options.chart, latencies)


if __name__ == "__main__":
    main()
