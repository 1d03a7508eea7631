import argparse
from typing import Any

from msgspec import structs

from scheduler_daemon.cli import output
from scheduler_daemon.cli.command import config_sources
from scheduler_daemon.cli.output import counted, say
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.cli.tables import print_fields, print_table
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.service.preflight import review_config
from scheduler_daemon.service.role import Role

_POLICY_SECTIONS = ("scheduler", "filter_scheduler", "metrics")
_SHOWN_APART = ("enabled_filters", "weight_classes", "driver", "host_manager")


def add_to(subcommands: Subcommands) -> None:
    example = "config check --config-file nova.conf"
    group = subcommands.group("config", "check a config", example)
    summary = "show the policy in force, and every unknown, misplaced, retired or invalid option"
    parser = group.add_without_config("check", _check, summary, example)
    parser.add_argument("--strict", action="store_true", help="exit with 1 if there are warnings")


def _check(arguments: argparse.Namespace) -> int:
    policy, errors, warnings = review_config(*config_sources(arguments), role=Role(nova=arguments.nova))
    data = _policy_data(policy) if policy and not errors else None
    if arguments.format == "json":
        output.print_json({"valid": not errors, "errors": errors, "warnings": warnings, "policy": data})
    else:
        if data:
            _print_policy(data)
        for kind, texts in (("error", errors), ("warning", warnings)):
            for text in texts:
                say(f"{kind}: {text}")
        say(f"{counted(len(errors), 'error')}, {counted(len(warnings), 'warning')}.")
    return InvalidInput.exit_status if errors else int(arguments.strict and bool(warnings))


def _policy_data(policy: Policy) -> dict[str, Any]:
    defaults, changed = Settings(), {}
    for section in _POLICY_SECTIONS:
        options = structs.asdict(getattr(policy.settings, section))
        changed[section] = {
            key: value for key, value in options.items() if value != getattr(getattr(defaults, section), key)
        }
    return {
        "version": policy.version,
        "driver": policy.driver.name,
        "host_manager": policy.host_manager.name,
        "always": [rule.name for rule in (*policy.hard_rules, *policy.group_rules)],
        "filters": [rule.name for rule in policy.filters],
        "weighers": [rule.name for rule in policy.weighers],
        "options": changed,
    }


def _print_policy(data: dict[str, Any]) -> None:
    print_fields(
        [
            ("Policy", data["version"]),
            ("Driver", data["driver"]),
            ("Host manager", data["host_manager"]),
            *(
                (name.capitalize(), ", ".join(data[name]) or "none")
                for name in ("always", "filters", "weighers")
            ),
        ]
    )
    say()
    rows = [
        (f"[{section}] {key}", ", ".join(value) if isinstance(value, list) else value)
        for section, options in data["options"].items()
        for key, value in options.items()
        if key not in _SHOWN_APART
    ]
    if rows:
        print_table(["Not at its default", "Value"], rows)
        say()
