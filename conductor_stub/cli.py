import argparse
import logging
import queue
import signal
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

from conductor_stub import demo, records
from conductor_stub.applying import Applier
from conductor_stub.computes import Computes
from conductor_stub.conductor import Conductor, Outcome
from conductor_stub.printing import Printer, plain
from scheduler_daemon import api

NAME = "conductor-stub"

Run = Callable[[argparse.Namespace, Printer], bool]


def main(argv: list[str] | None = None) -> int:
    shared = argparse.ArgumentParser(NAME, add_help=False, allow_abbrev=False)
    shared.add_argument("--config-file", action="append", default=[], metavar="FILE", help="later files win")
    shared.add_argument(
        "--config-dir", action="append", default=[], metavar="DIR", help="read after the files"
    )
    shared.add_argument("-f", "--format", choices=("table", "json"), default="table", help="default: table")
    given, rest = shared.parse_known_args(argv)  # first, so that they may stand on either side of the command
    arguments = _parser(shared).parse_args(rest)
    vars(arguments).update(vars(given))
    logging.basicConfig(level=logging.CRITICAL, format="warning: %(message)s")
    logging.getLogger("scheduler_daemon.service.worker").setLevel(logging.WARNING)
    try:
        if sys.stdout is None:
            raise api.InvalidInput("Standard output is closed")
        return 0 if arguments.run(arguments, Printer(arguments.format)) else 1
    except (api.SchedulerError, OSError) as error:
        if not isinstance(error, BrokenPipeError):
            print(f"{NAME}: {plain(str(error))}", file=sys.stderr)
        return getattr(error, "exit_status", 2)
    except KeyboardInterrupt:
        return 130


def _parser(shared: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        NAME, description="A small conductor with simulated hosts.", parents=[shared]
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(name: str, run: Run, summary: str, example: str) -> argparse.ArgumentParser:
        epilog = f"example: {NAME} {name} {example}"
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, parents=[shared]
        )
        command.set_defaults(run=run, fail_on=[], fail_builds=0)
        return command

    tour = add("demo", _demo, "run everything in this process, with no server", "--fleet fleet.yaml")
    tour.add_argument(
        "--fleet", metavar="FILE", default=demo.EXAMPLES / "fleet.yaml", help="default: the example"
    )
    tour.add_argument("--request", metavar="FILE", help="default: a short tour")
    boot = add("boot", _boot, "schedule instances and build them", "--request web-tier.yaml --fail-builds 1")
    boot.add_argument(
        "--request",
        metavar="FILE",
        default=demo.EXAMPLES / "requests/small.yaml",
        help="default: one small instance",
    )
    move = add("move", _move, "move an instance to another host, or resize it", "UUID --to compute-2")
    move.add_argument("instance", type=_uuid, metavar="UUID")
    move.add_argument("--to", metavar="HOST", help="this host, which may be its own; default: any other")
    move.add_argument("--request", metavar="FILE", help="a new request for it, as for a resize")
    delete = add("delete", _delete, "delete instances and release their claims", "UUID")
    delete.add_argument("instances", type=_uuid, nargs="+", metavar="UUID")
    for command in (boot, move):
        command.add_argument(
            "--fail-on", action="append", metavar="HOST", help="builds fail here; may be repeated"
        )
        command.add_argument("--fail-builds", type=_count, metavar="N", help="the first N builds fail")
    for command in (boot, move, delete):
        command.add_argument(
            "--state-dir", type=Path, metavar="DIR", help="where requests are kept for moves"
        )
        command.add_argument(
            "--timeout", type=_count, metavar="SECONDS", help="default: rpc_response_timeout"
        )
    apply = add("apply", _apply, "carry out a plan of moves, wave by wave", "plan.json")
    apply.add_argument("plan", metavar="PLAN", help="what `schedctl plan … -f json` has printed")
    apply.add_argument("--timeout", type=_count, metavar="SECONDS", help="default: rpc_response_timeout")
    watch = add("watch", _watch, "print copies of new notifications", "--count 2")
    watch.add_argument("--count", type=_count, metavar="N", help="stop after this many")
    source = watch.add_mutually_exclusive_group()
    source.add_argument("--pool", metavar="NAME", help="keep the copies in a lasting queue of this name")
    source.add_argument(
        "--take", action="store_true", help="take them from the shared queue, and so from others"
    )
    return parser


def _uuid(text: str) -> str:
    try:
        return str(uuid.UUID(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a UUID, got {text!r}") from None


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _config(arguments: argparse.Namespace) -> api.Config:
    return api.Config(arguments.config_file, arguments.config_dir)


@contextmanager
def _conducting(arguments: argparse.Namespace, config: api.Config) -> Iterator[Conductor]:
    kept = records.Records(arguments.state_dir or records.default_directory())
    with (
        api.SchedulerClient(config, timeout=arguments.timeout) as client,
        api.Reporter(config, stand_in=True) as reporter,
    ):
        yield Conductor(client, Computes(config, reporter, arguments.fail_on, arguments.fail_builds), kept)


def _show(printer: Printer, work: Callable[[], list[Outcome]]) -> bool:
    try:
        outcomes = work()
    except (api.NoValidHost, api.QuotaExceeded) as error:
        printer.refusal(error)
        return False
    for outcome in outcomes:
        printer.outcome(outcome)
    return all(outcome.state not in ("failed", "kept") for outcome in outcomes)


def _demo(arguments: argparse.Namespace, printer: Printer) -> bool:
    config = api.Config(arguments.config_file, arguments.config_dir, demo.IN_MEMORY)
    config.make_global()
    fleet = api.read_fleet_file(arguments.fleet)
    if arguments.request:
        scenes = [demo.Scene("Your request", call) for call in api.read_request_file(arguments.request)]
        return demo.run(config, fleet, scenes, printer)
    demo.run(config, fleet, demo.tour(), printer)
    return True  # the tour ends in a refusal on purpose


def _boot(arguments: argparse.Namespace, printer: Printer) -> bool:
    calls = api.read_request_file(arguments.request)
    with _conducting(arguments, _config(arguments)) as conductor:
        results = [_show(printer, partial(conductor.boot, call)) for call in calls]
    return all(results)


def _move(arguments: argparse.Namespace, printer: Printer) -> bool:
    config = _config(arguments)
    spec = api.read_request_file(arguments.request)[0].spec if arguments.request else None
    fleet = api.dump_fleet(config)
    with _conducting(arguments, config) as conductor:
        return _show(printer, lambda: [conductor.move(fleet, arguments.instance, spec, arguments.to)])


def _delete(arguments: argparse.Namespace, printer: Printer) -> bool:
    config = _config(arguments)
    fleet = api.dump_fleet(config)
    with _conducting(arguments, config) as conductor:
        results = []
        for instance in dict.fromkeys(arguments.instances):
            printer.outcome(outcome := conductor.delete(fleet, instance))
            results.append(outcome.state == "deleted")
    return all(results)


def _apply(arguments: argparse.Namespace, printer: Printer) -> bool:
    moves, config = api.read_plan_file(arguments.plan), _config(arguments)
    config.make_global()
    with (
        api.SchedulerClient(config, timeout=arguments.timeout) as client,
        api.Reporter(config, stand_in=True) as reporter,
    ):
        for outcome in Applier(config, client, Computes(config, reporter)).apply(moves):
            printer.outcome(outcome)
    printer.note(f"Made every move of the plan, {len(moves)} in all. Any that it lists as stuck have stayed.")
    return True


def _watch(arguments: argparse.Namespace, printer: Printer) -> bool:
    heard: queue.Queue[api.Notification] = queue.Queue()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    copies = not (arguments.pool or arguments.take)
    with (
        api.NotificationListener(_config(arguments), heard.put, pool=arguments.pool, copies=copies),
        suppress(KeyboardInterrupt),
    ):
        print("Watching for notifications; Ctrl-C stops.", file=sys.stderr)
        for notification in islice(iter(heard.get, None), arguments.count):
            printer.notification(notification)
    return True
