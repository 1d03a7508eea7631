import argparse
from collections.abc import Callable
from pathlib import Path

from scheduler_daemon.analysis.capacity import Progress
from scheduler_daemon.analysis.moves.balance import balance
from scheduler_daemon.analysis.moves.consolidate import consolidate
from scheduler_daemon.analysis.moves.drain import drain
from scheduler_daemon.analysis.moves.failover import failover, failure_domains
from scheduler_daemon.analysis.moves.make_room import make_room
from scheduler_daemon.analysis.moves.plan import MovePlan
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.cli import chart, inputs, output, plan_report
from scheduler_daemon.cli.subcommands import Run, Subcommands, amount_argument, label_argument
from scheduler_daemon.conf.config import Config
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput


def add_to(subcommands: Subcommands) -> None:
    group = subcommands.group("plan", "plan moves of instances, changing nothing", "plan drain compute-3")

    def add(name: str, run: Run, summary: str, example: str) -> argparse.ArgumentParser:
        parser = group.add(name, run, summary, f"plan {name} {example}")
        if name == "make-room":
            inputs.add_arguments(parser)
        else:
            parser.add_argument("--fleet", metavar="FILE", help="use this fleet file, and no server")
        if name not in ("drain", "failover"):
            parser.add_argument(
                "--max-moves", type=amount_argument, required=True, metavar="N", help="instances to move"
            )
        if name != "failover":
            parser.add_argument(
                "--commands", action="store_true", help="print the `openstack` commands for Nova"
            )
            parser.add_argument(
                "--chart", type=Path, metavar="FILE", help="draw the hosts' fill, as .png, .svg or .pdf"
            )
        return parser

    parser = add("drain", _drain, "find moves that empty these hosts", "compute-3 compute-4")
    parser.add_argument("hosts", nargs="+", metavar="HOST", help="a host, or a node's name or UUID")
    summary = "find moves after which the most instances of a request fit, or with --count that many"
    add("make-room", _make_room, summary, "--vcpus 32 --ram 128G --max-moves 20")
    add("consolidate", _consolidate, "find moves that empty the most hosts", "--max-moves 50")
    add("balance", _balance, "find moves that lower the load of the fullest hosts", "--max-moves 50")
    parser = add("failover", _failover, "check that the failure of any one host is survived", "--by rack")
    parser.add_argument(
        "--by", type=label_argument, metavar="KEY", help="fail each value of this aggregate key instead"
    )


def _planner(arguments: argparse.Namespace, config: Config) -> Planner:
    if getattr(arguments, "chart", None):
        chart.check_chart_path(arguments.chart)
    return Planner(inputs.read_policy(config), inputs.read_snapshot_for(arguments, config))


def _show(arguments: argparse.Namespace, planner: Planner, search: Callable[[Progress], MovePlan]) -> int:
    with output.progress("Searching") as advance:
        plan = search(advance)
    plan_report.show_plan(planner, plan, arguments.format, as_commands=arguments.commands)
    if arguments.chart:
        chart.draw_fill(arguments.chart, planner, plan)
    return int(not plan.complete)


def _drain(arguments: argparse.Namespace, config: Config) -> int:
    planner = _planner(arguments, config)
    rows = sorted({row for name in arguments.hosts for row in _rows_named(planner.view, name)})
    return _show(arguments, planner, lambda advance: drain(planner, rows, advance))


def _rows_named(table: FleetTable, name: str) -> list[int]:
    if rows := table.rows_named(name):
        return rows
    known = {each for record in table.records for each in (record.host, record.node)}
    raise InvalidInput(f"The fleet has no host or node {name!r}{suggestion(name, known)}")


def _make_room(arguments: argparse.Namespace, config: Config) -> int:
    if (wanted := arguments.count) is not None and wanted < 1:
        raise InvalidInput("--count: expected a whole number from 1")
    arguments.count = None  # here it may stand beside --request
    if len(calls := inputs.read_calls(arguments)) != 1:
        raise InvalidInput(f"--request: {arguments.request} has {len(calls)} requests, and must have one")
    planner = _planner(arguments, config)
    return _show(
        arguments,
        planner,
        lambda advance: make_room(planner, calls[0].spec, arguments.max_moves, wanted, advance),
    )


def _consolidate(arguments: argparse.Namespace, config: Config) -> int:
    planner = _planner(arguments, config)
    return _show(arguments, planner, lambda advance: consolidate(planner, arguments.max_moves, advance))


def _balance(arguments: argparse.Namespace, config: Config) -> int:
    planner = _planner(arguments, config)
    return _show(arguments, planner, lambda advance: balance(planner, arguments.max_moves, advance))


def _failover(arguments: argparse.Namespace, config: Config) -> int:
    planner, key = _planner(arguments, config), arguments.by
    domains = failure_domains(planner.view, key, config.settings.general.default_availability_zone)
    if key == "" or (key and not domains):
        raise InvalidInput(
            f"--by: no host's aggregate has the key {key!r}{suggestion(key, planner.view.aggregate_keys)}"
        )
    if outside := len(planner.view) - len({row for rows in domains.values() for row in rows}):
        output.warn(f"The failure of {output.counted(outside, 'node')} with no {key} is not checked")
    with output.progress("Failing each in turn", len(domains)) as advance:
        failures = failover(
            planner, {name: domains[name] for name in sorted(domains, key=output.natural)}, advance
        )
    plan_report.show_failover(planner, failures, len(domains), key or "host", arguments.format)
    return int(bool(failures))
