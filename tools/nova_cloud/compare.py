"""Measure nova-scheduler and our daemon in turns, on one seeded fleet with the same requests."""

import argparse
import logging
import sys
from dataclasses import dataclass, field

from tests.harness.servers import MissingServer
from tools.benchmark import workload
from tools.benchmark.report import row, spread
from tools.nova_cloud import seeding
from tools.nova_cloud.contenders import Load, NovaScheduler, Standalone, WriteThrough
from tools.nova_cloud.control_plane import control_plane, exit_on_sigterm

_TITLES = {"write_through": "Ours with Placement written through", "standalone": "Ours standalone"}


@dataclass
class Figures:
    """Rates and latencies are by side ("nova", "write_through", "standalone"), with a value for each turn."""

    hosts: int
    load: Load
    calls_a_second: dict[str, list[float]] = field(default_factory=dict)
    latency_ms: dict[str, list[float]] = field(default_factory=dict)  # the median, with one caller
    sync_first_pass_seconds: float | None = None  # from the start of its process
    sync_idle_share: float | None = None  # of one core

    def ratios(self, side):
        """Its calls a second over nova-scheduler's, in each turn."""
        rates = self.calls_a_second
        return [own / novas for own, novas in zip(rates[side], rates["nova"], strict=True)]


def measure(hosts, load, write_through=True, turns=3, seconds=6):
    """Starts every server that it needs, and stops them."""
    fleet = workload.fleet(hosts)
    _say("Starting MariaDB, Redis, RabbitMQ and Placement.")
    with control_plane() as plane:
        _say(f"Seeding {hosts:,} hosts.")
        seeding.seed(plane.database, fleet)
        plane.cleanup.callback(seeding.Heartbeats(plane.database).close)
        return _compete(plane, load, fleet, write_through, turns, seconds)


def _compete(plane, load, fleet, write_through, turns, seconds):
    # Before the sync, whose reads of the instances would look like those of a cold cache.
    _say("Starting nova-scheduler, and warming its cache.")
    figures, sides = Figures(len(fleet.nodes), load), [NovaScheduler(plane, load, fleet)]
    if write_through:
        _say("Starting the sync, and watching it idle.")
        sides.append(ours := WriteThrough(plane, load, fleet))
        figures.sync_first_pass_seconds, figures.sync_idle_share = ours.first_pass_seconds, ours.idle_share()
    sides.append(Standalone(plane, load, fleet))
    for side in sides[1:]:  # Nova's has served while its cache was checked
        side.turn(0, load.callers, seconds / 4)
    for turn in range(1, turns + 1):
        for side in sides[:: 1 if turn % 2 else -1]:
            figures.calls_a_second.setdefault(side.name, []).append(side.turn(turn, load.callers, seconds)[0])
            figures.latency_ms.setdefault(side.name, []).append(side.turn(turn, 1, seconds / 2)[1])
        _say(f"Turn {turn} of {turns} is done.")
    return figures


def _say(text):
    print(text, file=sys.stderr, flush=True)


def report(figures):
    def detail(side):
        rate, latency = spread(figures.calls_a_second[side], ".2f"), spread(figures.latency_ms[side], ".1f")
        return f"{rate} calls a second; {latency} ms with one caller"

    print(f"{figures.hosts:,} hosts, workers {figures.load.workers}, callers {figures.load.callers}.")
    print(f"nova-scheduler, with its instance cache warm\n    {detail('nova')}")
    for side, title in _TITLES.items():
        if side in figures.calls_a_second:
            row(f"{title}, times nova-scheduler's calls a second", figures.ratios(side), ".1f", detail(side))
    if figures.sync_idle_share is not None:
        first_pass = f"its start and first pass took {figures.sync_first_pass_seconds:.1f} s"
        row("The idle sync's share of a core", [figures.sync_idle_share], ".1%", first_pass)


def _positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def main():
    parser = argparse.ArgumentParser(
        "compare", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--hosts", type=_positive, default=1000, help="each with ten instances")
    parser.add_argument("--workers", type=_positive, default=1, help="processes, on each side")
    parser.add_argument("--callers", type=_positive, default=8, help="threads")
    parser.add_argument("--turns", type=_positive, default=3, help="on each side")
    parser.add_argument("--seconds", type=_positive, default=6, help="for which a turn starts calls")
    parser.add_argument(
        "--write-through", action=argparse.BooleanOptionalAction, default=True, help="measure that side too"
    )
    options = parser.parse_args()
    logging.disable()
    exit_on_sigterm()
    try:
        report(
            measure(
                options.hosts,
                Load(options.workers, options.callers),
                options.write_through,
                options.turns,
                options.seconds,
            )
        )
    except MissingServer as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
