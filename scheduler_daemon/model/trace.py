from msgspec import Struct


class Size(Struct, frozen=True, order=True, gc=False):
    vcpus: int
    memory_mb: int
    disk_gb: int = 0
    resources: tuple[tuple[str, int], ...] = ()  # of other classes, by name


class Lifetime(Struct, frozen=True, gc=False):
    """Times are seconds, and an `end` of infinity never comes."""

    start: float
    end: float
    size: Size
