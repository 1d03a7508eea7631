from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.topology import NumaCell, format_cpus, parse_cpus


class CpuSets(NamedTuple):
    shared: frozenset[int]
    dedicated: frozenset[int]

    @property
    def is_one_set(self) -> bool:
        """Return whether pinned and floating vCPUs use the same CPUs, and so both count as VCPU."""
        return self.shared == self.dedicated

    def held_by(self, pins: Iterable[frozenset[int]]) -> frozenset[int]:
        """Return the dedicated CPUs that threads with these CPU affinities occupy.

        A thread limited to dedicated CPUs occupies all of them, unless it floats over some that are
        also shared.
        """
        own = (pin for pin in pins if pin <= self.dedicated and (len(pin) == 1 or not pin & self.shared))
        return frozenset[int]().union(*own)


def uses_pin_set(settings: Settings) -> bool:
    return bool(settings.general.vcpu_pin_set and not settings.compute.cpu_dedicated_set)


def configured_cpus(settings: Settings, present: frozenset[int]) -> CpuSets | None:
    """Return the sets that the options name, if any. `present` has the host's CPUs, online or not."""
    options = {
        "[compute] cpu_shared_set": settings.compute.cpu_shared_set,
        "[compute] cpu_dedicated_set": settings.compute.cpu_dedicated_set,
    }
    if uses_pin_set(settings):
        # As in Nova, cpu_shared_set then only says where emulator threads run.
        options = {"[DEFAULT] vcpu_pin_set": settings.general.vcpu_pin_set, "": ""}
    sets = CpuSets(*(_chosen(option, text, present) for option, text in options.items()))
    if both := sets.shared & sets.dedicated:
        raise InvalidInput(f"[compute] cpu_shared_set and cpu_dedicated_set both hold {format_cpus(both)}")
    return sets if any(sets) else None


def cpus_in(cells: Sequence[NumaCell]) -> CpuSets:
    return CpuSets(
        frozenset(cpu for cell in cells for cpu in parse_cpus(cell.shared_cpus)),
        frozenset(cpu for cell in cells for cpu in parse_cpus(cell.dedicated_cpus)),
    )


def divided(cells: Sequence[NumaCell], sets: CpuSets, offline: frozenset[int]) -> list[NumaCell]:
    """Return the cells with only the CPUs of these sets, each in its role."""
    owned = ((cell, frozenset[int]().union(*cpus_in([cell]))) for cell in cells)
    return [
        replace(
            cell,
            shared_cpus=format_cpus(own & sets.shared),
            dedicated_cpus=format_cpus(own & sets.dedicated),
            offline_cpus=format_cpus(own & offline),
        )
        for cell, own in owned
    ]


def with_unseen_cpus(
    cells: Sequence[NumaCell], earlier: Sequence[NumaCell], online: frozenset[int]
) -> list[NumaCell]:
    """Put back the CPUs and the siblings that an earlier report had, since offline ones may not show."""
    by_id, seen, restored = {cell.id: cell for cell in earlier}, cpus_in(cells).shared, []
    for cell in cells:
        old = by_id.get(cell.id, cell)
        lost = frozenset[int]().union(*cpus_in([old])) - seen
        dark = [core for core in map(parse_cpus, old.siblings) if not core <= online]
        cores = [*dark, *(core for core in map(parse_cpus, cell.siblings) if all(map(core.isdisjoint, dark)))]
        restored.append(
            replace(
                cell,
                shared_cpus=format_cpus(parse_cpus(cell.shared_cpus) | lost),
                siblings=[format_cpus(core) for core in sorted(cores, key=sorted)],
            )
        )
    return restored


def _chosen(option: str, text: str, present: frozenset[int]) -> frozenset[int]:
    try:
        cpus = parse_cpus(text)
    except ValueError as error:
        raise InvalidInput(f"{option}: {error}") from None
    if text.strip() and not cpus:
        raise InvalidInput(f"{option}: it leaves no CPU")
    if absent := cpus - present:
        raise InvalidInput(
            f"{option}: this host lacks {format_cpus(absent)}; its CPUs are {format_cpus(present)}"
        )
    return cpus
