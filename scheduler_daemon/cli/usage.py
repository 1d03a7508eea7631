from collections.abc import Mapping

from scheduler_daemon.cli.output import amount, natural, say, usage
from scheduler_daemon.cli.tables import Coloured, print_table
from scheduler_daemon.fleet.usage import COMMON_CLASSES, Usage

_NEARLY_FULL = 0.9  # as in the alert rules


def usage_bar(name: str, classes: Mapping[str, Usage]) -> Coloured | str:
    return usage(name, classes[name].used, classes[name].capacity) if name in classes else "-"


def other_classes(classes: Mapping[str, Usage]) -> str:
    return ", ".join(
        f"{name} {amount(name, each.used)}/{amount(name, each.capacity)}"
        for name, each in classes.items()
        if name not in COMMON_CLASSES
    )


def print_fullest(heading: str, owners: Mapping[str, Mapping[str, Usage]]) -> None:
    """Print the fullest class of each, and any other that is nearly full."""
    rows = []
    for owner in sorted(owners, key=natural):
        classes = owners[owner]
        for place, name in enumerate(sorted(classes, key=lambda name: -owners[owner][name].share)):
            if not place or classes[name].share > _NEARLY_FULL:
                rows.append((owner, name, usage_bar(name, classes)))
    say()
    print_table([heading, "Fullest", "Used"], rows)


def print_shared_providers(providers: Mapping[str, Mapping[str, Usage]]) -> None:
    if rows := [(owner, name, usage_bar(name, each)) for owner, each in providers.items() for name in each]:
        say()
        print_table(["Shared provider", "Resource", "Used"], rows)
