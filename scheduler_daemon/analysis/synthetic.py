import numpy as np

from scheduler_daemon.model.node import Node
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry
from scheduler_daemon.model.topology import Inventory
from scheduler_daemon.model.trace import Lifetime, Size

_VCPUS = {1: 0.2, 2: 0.3, 4: 0.22, 8: 0.15, 16: 0.09, 32: 0.04}  # with their chances
_GB_FOR_A_VCPU = {2: 0.3, 4: 0.45, 8: 0.25}
_SECONDS = 14 * 86400
_PEAK_SHARE = 0.98


def synthetic_fleet() -> FleetSnapshot:
    inventory = {"VCPU": Inventory(64), "MEMORY_MB": Inventory(288 * 1024)}
    return FleetSnapshot(
        [NodeEntry(Node(host=f"synthetic-{number:02}", inventory=inventory)) for number in range(60)]
    )


def synthetic_trace(requests: int, seed: int, room: dict[str, int]) -> list[Lifetime]:
    """Return random arrivals over two weeks, with lifetimes stretched until the peak nearly fills `room`."""
    random = np.random.default_rng(seed)
    vcpus, gigabytes = (
        random.choice([*odds], requests, p=[*odds.values()]) for odds in (_VCPUS, _GB_FOR_A_VCPU)
    )
    held = {"VCPU": vcpus, "MEMORY_MB": 1024 * vcpus * gigabytes}
    starts, lengths = np.sort(random.uniform(0, _SECONDS, requests)), random.lognormal(0, 1.5, requests)

    def peak_share(stretch: float) -> float:
        order = np.argsort(np.concatenate([starts, starts + stretch * lengths]))
        peaks = {name: np.concatenate([each, -each])[order].cumsum().max() for name, each in held.items()}
        return max(float(peak) / max(room[name], 1) for name, peak in peaks.items())

    low, high = 1.0, 100.0 * _SECONDS
    for _ in range(24):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if peak_share(middle) < _PEAK_SHARE else (low, middle)
    columns = (each.tolist() for each in (starts, starts + low * lengths, *held.values()))
    return [Lifetime(start, end, Size(*size)) for start, end, *size in zip(*columns, strict=True)]
