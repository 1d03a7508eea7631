"""Quotas, reservations and the marks on victims let several projects share a fleet."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from scheduler_daemon.model.errors import InvalidField, NoValidHost, QuotaExceeded
from scheduler_daemon.model.fields import Amount, InstanceCount, Name, Symbol
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.topology import CellUse, DeviceUse

QuotaClass = Annotated[
    str,
    Meta(
        pattern=r"\A([A-Z0-9_]{1,255}|PCI:[0-9a-f]{4}:[0-9a-f]{4})\Z",
        description="a resource class such as VCPU, or a kind of device such as PCI:10de:20b5",
    ),
]
PlainName = Annotated[
    str,
    Meta(
        pattern=r"\A(?! )[^\x00-\x1f\x7f-\x9f]{1,255}(?<! )\Z",
        description="a name of 1 to 255 printable characters, with no space at either end",
    ),
]
Limits = dict[QuotaClass, Amount]


class Place(Struct, frozen=True, omit_defaults=True):
    """A place is the room on one node that a reservation holds for one instance."""

    node: Name
    resources: dict[Symbol, Amount]
    numa: list[CellUse] | None = None
    pci_devices: list[DeviceUse] | None = None
    allocations: dict[Name, dict[Symbol, Amount]] | None = None

    @classmethod
    def of(cls, node: str, instance: Instance) -> "Place":
        return cls(node, instance.resources, instance.numa, instance.pci_devices, instance.allocations)

    def instance(self, uuid: str, group: str | None = None) -> Instance:
        return Instance(
            uuid,
            self.resources,
            group,
            numa=self.numa,
            pci_devices=self.pci_devices,
            allocations=self.allocations,
        )


class Reservation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    project_id: str
    request: RequestSpec
    count: InstanceCount
    until: int | None = None  # seconds since 1970
    places: list[Place] = []  # fewer than `count` while some are lost

    @classmethod
    def of(
        cls,
        name: str,
        project_id: str,
        spec: RequestSpec,
        count: int,
        until: int | None,
        places: Sequence[Place] = (),
    ) -> Self:
        """Check a reservation, and keep of its request only what decides where the places may be."""
        if spec.preemptible or spec.is_rebuild or spec.reservation not in (None, name):
            raise InvalidField(
                "a reservation's request must be for new, lasting instances, and name no other reservation"
            )
        if spec.project_id not in (None, project_id):
            raise InvalidField(f"the request is for the project {spec.project_id!r}, and not {project_id!r}")
        if len(places) > count:
            raise InvalidField(f"it has {len(places)} places, but its count is {count}")
        spec = replace(
            spec, project_id=project_id, instance_uuid=None, num_instances=1, preempt=False, reservation=None
        )
        return cls(name=name, project_id=project_id, request=spec, count=count, until=until, places=[*places])

    def has_ended(self, now: float) -> bool:
        return self.until is not None and self.until <= now


class ReservedRoom(Struct, frozen=True):
    """This is the sum of one reservation's places on one node."""

    project_id: str
    held: dict[str, int]  # by pool
    shared: dict[str, int] = {}  # what is idle of that in shared pools, which the store adds up


class Victim(Struct, frozen=True, omit_defaults=True):
    """An instance has this mark from when a claim names it until it is gone, or those claims are given up."""

    node: str
    final: bool = False  # a claim that named it has been confirmed


class Owner(NamedTuple):
    project_id: str = ""
    preemptible: bool | None = None
    reservation: str = ""


class Account(Struct, frozen=True):
    """An account adds up what one project's instances hold, each counted once."""

    held: dict[str, int] = {}  # by class; the quota limits this
    preemptible: dict[str, int] = {}
    drawn: dict[str, dict[str, int]] = {}  # by reservation


def charged_for(instance: Instance) -> Counter[str]:
    """Return what an instance counts for in its project's account."""
    amounts = Counter(instance.resources)
    for devices in instance.pci_devices or ():
        amounts[f"PCI:{devices.vendor_id}:{devices.product_id}"] += devices.count
    return amounts


def over_quota(project_id: str, name: str, limit: int, held: int, asked: int) -> QuotaExceeded:
    return QuotaExceeded(
        f"The project {project_id!r} holds {held} {name} of its quota of {limit}, and asked for {asked} more."
    )


def used_up(reservation: str, name: str, limit: int, drawn: int, asked: int) -> NoValidHost:
    return NoValidHost(
        f"No valid host was found. The reservation {reservation!r} has {max(limit - drawn, 0)} {name} left of"
        f" {limit}, and the request asked for {asked}."
    )
