import argparse

from scheduler_daemon.cli import output
from scheduler_daemon.cli.changes import log_change
from scheduler_daemon.cli.output import counted, say
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.cli.tables import print_table
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.configured_policy import ratio_keys
from scheduler_daemon.model.text import first_few
from scheduler_daemon.openstack.extra import require_extra
from scheduler_daemon.store.audit import Audit, Finding
from scheduler_daemon.store.client import Store


def add_to(subcommands: Subcommands) -> None:
    summary = "look for drift, overcommitted nodes, broken groups, expired claims and dangling names"
    parser = subcommands.add("audit", _audit, summary, "audit --repair")
    parser.add_argument("--repair", action="store_true", help="mend totals, indexes and ended claims")


def _audit(arguments: argparse.Namespace, config: Config) -> int:
    audit = Audit(store := Store(config.settings), ratio_keys(config.settings))
    repaired: list[Finding] = []
    with output.progress("Auditing"):
        findings = audit.findings()
        if arguments.repair and any(each.repairable for each in findings):
            audit.repair()
            before, findings = findings, audit.findings()
            repaired = sorted({each for each in before if each.repairable} - {*findings})
            subjects = first_few([f"{each.kind} of {each.subject}" for each in repaired])
            log_change(store, f"Repaired {subjects or 'nothing'}")
        if config.settings.in_nova_cloud:
            findings += _compare_with_nova(config)
    if arguments.format == "json":
        output.print_json({"findings": findings, "repaired": repaired})
    else:
        _print(findings, repaired)
    return 1 if findings else 0


def _compare_with_nova(config: Config) -> list[Finding]:
    require_extra()
    from scheduler_daemon.openstack.comparison import compare

    return compare(config)


def _print(findings: list[Finding], repaired: list[Finding]) -> None:
    for title, group in (("Repaired", repaired), ("Finding", findings)):
        if group:
            rows = [(each.kind.replace("_", " "), each.subject, each.detail) for each in group]
            print_table([title, "Subject", "Detail"], rows)
            say()
    mendable = sum(each.repairable for each in findings)
    hint = f" --repair mends {mendable}." * bool(mendable)
    say(f"{counted(len(findings), 'finding')}.{hint}" if findings else "No findings.")
