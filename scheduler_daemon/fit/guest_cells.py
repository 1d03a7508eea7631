import re
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile
from typing import Any

from msgspec import Struct
from oslo_utils.strutils import bool_from_string, string_to_bytes

from scheduler_daemon.fit.features import Features
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.fields import MAX_AMOUNT
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.topology import MAX_CPU, parse_cpus

MAX_CELLS = 128
MAX_VCPUS = MAX_CPU + 1
SMALL_PAGES, LARGE_PAGES, ANY_PAGES = -1, -2, -3  # as on the wire

_LONGEST_VALUE = 255
_PAGE_WORDS = {"small": SMALL_PAGES, "large": LARGE_PAGES, "any": ANY_PAGES}
THREADS_TRAIT = "HW_CPU_HYPERTHREADING"
_CPU_KEY = re.compile(rf"resources(?:[1-9][0-9]*)?:([VP]CPU)|trait(?:[1-9][0-9]*)?:({THREADS_TRAIT})")
_IN_BOTH = ("cpu_policy", "cpu_thread_policy", "numa_nodes", "mem_page_size", "locked_memory")
_IN_FLAVOR = ("cpu_realtime", "cpu_dedicated_mask", "emulator_threads_policy", "pmem")
_IMAGE_KEYS = frozenset(f"hw_{name}" for name in _IN_BOTH)
_FLAVOR_KEYS = frozenset(f"hw:{name}" for name in (*_IN_BOTH, *_IN_FLAVOR))


class GuestCell(Struct, frozen=True, kw_only=True):
    memory_mb: int
    shared: int = 0
    pinned: int = 0
    emulator: int = 0  # dedicated CPUs for emulator threads, beside the pinned ones
    page_size: int | None = None  # in KiB, or one of the three kinds
    cpu_policy: str = "shared"
    thread_policy: str = "prefer"


def invalid(problem: str) -> InvalidRequest:
    return InvalidRequest(f"Invalid request: {problem}")


def cells_from_flavor(spec: RequestSpec) -> tuple[GuestCell, ...]:
    specs, properties = spec.flavor.extra_specs, spec.image.properties
    if (
        _FLAVOR_KEYS.isdisjoint(specs)
        and _IMAGE_KEYS.isdisjoint(properties)
        and not any(map(_CPU_KEY.fullmatch, specs))
        and not _image_requires_threads(spec)
    ):
        return ()
    return _Reader(spec).cells()


class _Reader:
    def __init__(self, spec: RequestSpec) -> None:
        self.spec = spec
        self.flavor = spec.flavor
        self.specs = spec.flavor.extra_specs
        self.features = Features(spec)

    def cells(self) -> tuple[GuestCell, ...]:
        emulator, _ = self._choices("hw:emulator_threads_policy", ("share", "isolate"), in_image=False)
        policy = self._cpu_policy(emulator == "isolate")
        threads = self._thread_policy(policy)
        pinned = self._pinned_cpus(policy, emulator)
        count, page_size = self._cell_count(), self._page_size()
        has_pmem = self.specs.get("hw:pmem", "").replace(",", "").strip()
        if policy == "shared" and not (count or page_size or has_pmem):
            return ()
        return tuple(
            GuestCell(
                memory_mb=memory_mb,
                shared=len(cpus - pinned),
                pinned=len(cpus & pinned),
                emulator=int(emulator == "isolate" and not index),
                page_size=page_size,
                cpu_policy=policy,
                thread_policy=threads,
            )
            for index, (cpus, memory_mb) in enumerate(self._split(count or 1))
        )

    def _choices(
        self, key: str, allowed: Collection[str], *, in_image: bool = True
    ) -> tuple[str | None, str | None]:
        values = self.features.both(key) if in_image else (self.specs.get(key), None)
        for name, value in zip((key, key.replace(":", "_")), values, strict=True):
            if value and value not in allowed:
                raise invalid(f"{name} must be one of {', '.join(allowed)}")
        return values

    def _every_cpu(self) -> frozenset[int]:
        if not 0 < self.flavor.vcpus <= MAX_VCPUS:
            raise invalid(f"a flavor with a NUMA topology needs vcpus from 1 to {MAX_VCPUS}")
        return frozenset(range(self.flavor.vcpus))

    def _cpu_policy(self, isolates_emulator: bool) -> str:
        strictness = ("shared", "mixed", "dedicated")
        in_flavor, in_image = self._choices("hw:cpu_policy", strictness)
        if in_flavor and in_image and strictness.index(in_image) > strictness.index(in_flavor):
            raise invalid(f"the flavor's hw:cpu_policy {in_flavor} forbids hw_cpu_policy {in_image}")
        asked = {"VCPU": 0, "PCPU": 0}
        for key, value in self.specs.items():
            if (match := _CPU_KEY.fullmatch(key)) and match[1]:
                with suppress(ValueError):  # the demand warns of it
                    asked[match[1]] += int(value)
        if sum(map(bool, (in_flavor or in_image, *asked.values()))) > 1:
            raise invalid("give only one of hw:cpu_policy, resources:VCPU and resources:PCPU")
        if not asked["PCPU"]:
            return in_flavor or in_image or "shared"
        if asked["PCPU"] != (needed := self.flavor.vcpus + isolates_emulator):
            extra = ", and one for hw:emulator_threads_policy" if isolates_emulator else ""
            raise invalid(f"resources:PCPU must be {needed}: the flavor's vcpus{extra}")
        return "dedicated"

    def _thread_policy(self, cpu_policy: str) -> str:
        key = "hw:cpu_thread_policy"
        in_flavor, in_image = self._choices(key, ("prefer", "isolate", "require"))
        policy = self.features.thread_policy() if in_flavor or in_image else None
        traits = [
            value for name, value in self.specs.items() if (match := _CPU_KEY.fullmatch(name)) and match[2]
        ]
        if trait := traits[0] if traits else "required" if _image_requires_threads(self.spec) else None:
            if policy:
                raise invalid(f"give only one of {key} and trait:{THREADS_TRAIT}")
            key = f"trait:{THREADS_TRAIT}"
            policy = {"required": "require", "forbidden": "isolate"}.get(trait)
        if policy and cpu_policy == "shared":
            raise invalid(f"{key} needs hw:cpu_policy dedicated or mixed")
        return policy or "prefer"

    def _pinned_cpus(self, policy: str, emulator: str | None) -> frozenset[int]:
        realtime = self._realtime_cpus(emulator)
        mask = self.specs.get("hw:cpu_dedicated_mask")
        if mask and policy != "mixed":
            raise invalid("hw:cpu_dedicated_mask needs hw:cpu_policy mixed")
        if policy == "dedicated":
            return self._every_cpu()
        if policy == "shared":
            if realtime or emulator == "isolate":
                key = "hw:cpu_realtime" if realtime else "hw:emulator_threads_policy isolate"
                raise invalid(f"{key} needs hw:cpu_policy dedicated or mixed")
            return frozenset()
        if bool(mask) == bool(realtime):
            raise invalid(
                "hw:cpu_policy mixed needs exactly one of hw:cpu_dedicated_mask and hw:cpu_realtime"
            )
        if not mask:
            return realtime
        if (pinned := self._masked("hw:cpu_dedicated_mask", mask)) == self._every_cpu():
            raise invalid("hw:cpu_dedicated_mask must leave at least one vCPU shared")
        return pinned

    def _realtime_cpus(self, emulator: str | None) -> frozenset[int]:
        if not bool_from_string(self.specs.get("hw:cpu_realtime")):
            return frozenset()
        in_flavor, in_image = self.features.both("hw:cpu_realtime_mask")
        key = "hw_cpu_realtime_mask" if in_image else "hw:cpu_realtime_mask"
        cpus = self._masked(key, mask) if (mask := in_image or in_flavor) else self._every_cpu()
        if cpus == self._every_cpu() and not emulator:
            raise invalid(f"{key} must leave a vCPU out, unless hw:emulator_threads_policy is set")
        return cpus

    def _masked(self, key: str, mask: str) -> frozenset[int]:
        every = self._every_cpu()
        cpus = _cpu_set(key, mask, f"0-{len(every) - 1}," if mask.lstrip().startswith("^") else "")
        if not cpus or not cpus <= every:
            raise invalid(f"{key} must pick from the flavor's vCPUs, 0 to {len(every) - 1}")
        return cpus

    def _cell_count(self) -> int | None:
        in_flavor, in_image = self.features.both("hw:numa_nodes")
        if in_flavor and in_image and in_image != "0":
            raise invalid("the flavor's hw:numa_nodes forbids the image's hw_numa_nodes")
        if not (text := in_flavor or in_image):
            return None
        if not re.fullmatch(r"[1-9][0-9]{0,2}", text) or int(text) > MAX_CELLS:
            key = "hw:numa_nodes" if in_flavor else "hw_numa_nodes"
            raise invalid(f"{key} must be a whole number from 1 to {MAX_CELLS}")
        return int(text)

    def _page_size(self) -> int | None:
        in_flavor, in_image = self.features.both("hw:mem_page_size")
        if in_image and in_flavor not in ("large", "any"):
            raise invalid(
                "the image's hw_mem_page_size needs the flavor's hw:mem_page_size to be large or any"
            )
        if self.features.is_on("hw:locked_memory") and not in_flavor:
            raise invalid("hw:locked_memory needs hw:mem_page_size")
        if in_image:
            return _page_size("hw_mem_page_size", in_image)
        return _page_size("hw:mem_page_size", in_flavor) if in_flavor else None

    def _split(self, count: int) -> list[tuple[frozenset[int], int]]:
        unassigned, total_mb = self._every_cpu(), self.flavor.memory_mb
        cpu_lists, memories = self._by_cell("hw:numa_cpus"), self._by_cell("hw:numa_mem")
        if not cpu_lists and not memories:
            each, odd = divmod(len(unassigned), count)
            if odd or total_mb % count:
                raise invalid(
                    f"hw:numa_nodes: {len(unassigned)} vCPUs and {total_mb} MB do not split evenly into "
                    f"{count} cells; see hw:numa_cpus.N and hw:numa_mem.N"
                )
            return [(frozenset(range(n * each, (n + 1) * each)), total_mb // count) for n in range(count)]
        if not len(cpu_lists) == len(memories) == count:
            raise invalid(f"hw:numa_cpus.N and hw:numa_mem.N must both be given for N from 0 to {count - 1}")
        cells = []
        for (key, value), memory in zip(cpu_lists, memories, strict=True):
            cpus = _cpu_set(key, value)
            if not cpus <= unassigned:
                raise invalid(f"{key}: vCPU {min(cpus - unassigned)} is in another cell, or not the flavor's")
            unassigned -= cpus
            cells.append((cpus, _megabytes(*memory)))
        if unassigned:
            raise invalid(f"hw:numa_cpus.N: vCPU {min(unassigned)} is in no cell")
        if sum(memory_mb for _, memory_mb in cells) != total_mb:
            raise invalid(f"hw:numa_mem.N must add up to the flavor's {total_mb} MB")
        return cells

    def _by_cell(self, key: str) -> list[tuple[str, Any]]:
        image_key, properties = key.replace(":", "_"), self.spec.image.properties
        in_flavor, in_image = _numbered(key, self.specs), _numbered(image_key, properties)
        if (listed := properties.get(image_key)) is not None:  # Nova's object holds them as one list
            if not isinstance(listed, list) or len(listed) > MAX_CELLS:
                raise invalid(f"{image_key} must be a list with an item for each cell")
            in_image = [(f"{image_key}.{index}", value) for index, value in enumerate(listed)]
        if in_flavor and in_image:
            raise invalid(f"the flavor's {key}.N forbids the image's {image_key}.N")
        return in_flavor or in_image


def _image_requires_threads(spec: RequestSpec) -> bool:
    traits = spec.image.properties.get("traits_required")
    return isinstance(traits, list) and THREADS_TRAIT in traits


def _numbered(key: str, values: dict[str, Any]) -> list[tuple[str, Any]]:
    names = takewhile(values.__contains__, (f"{key}.{index}" for index in range(MAX_CELLS)))
    return [(name, values[name]) for name in names]


def _cpu_set(key: str, value: object, start: str = "") -> frozenset[int]:
    if isinstance(value, list) and all(type(cpu) is int for cpu in value):
        return frozenset(value)
    if len(text := str(value)) > _LONGEST_VALUE:
        raise invalid(f"{key} is longer than {_LONGEST_VALUE} characters")
    try:
        return parse_cpus.__wrapped__(start + text)  # a tenant's sets must not fill the cache
    except ValueError as error:
        raise invalid(f"{key}: {error}") from None


def _megabytes(key: str, value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text := str(value).strip()):
        raise invalid(f"{key} must be a whole number of MB")
    return int(text)


def _page_size(key: str, text: str) -> int:
    if text in _PAGE_WORDS:
        return _PAGE_WORDS[text]
    if len(text) <= 32:
        with suppress(ValueError, KeyError):
            size = 1024 * int(text) if text.isdigit() else int(string_to_bytes(text, return_int=True))
            if 1 <= size // 1024 <= MAX_AMOUNT:
                return size // 1024
    raise invalid(f"{key} must be small, large, any, or a size such as 2MB, 1GB or 2048 (KiB)")
