"""An instance remembers what it was booted with, since a move must honour that."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from scheduler_daemon.model.fields import Label, Name
from scheduler_daemon.model.request import Flavor, Image, RequestSpec, ServerGroup

_OF_THE_INSTANCE = ("id", "instance_uuid", "created_at", "updated_at", "deleted_at", "deleted")


class Placed(Struct, frozen=True):
    node: Name
    time: Annotated[int, Meta(ge=0, le=2**40, description="whole seconds since 1970")]
    policy: Label  # its version


class BootRecord(Struct, frozen=True):
    request: RequestSpec | None = None
    placed: Placed | None = None  # the instance's latest claim that held


def boot_request(spec: RequestSpec) -> RequestSpec:
    """Return what lasts of a request, which is the same for every instance that is booted alike.

    The hosts that it names or rules out were for one decision only.
    """
    flavor, image, group, destination = (
        spec.flavor,
        spec.image,
        spec.instance_group,
        spec.requested_destination,
    )
    if destination and (destination.aggregates or destination.forbidden_aggregates):
        destination = replace(destination, host=None, node=None, cell=None, allow_cross_cell_move=False)
    else:
        destination = None
    return replace(
        spec,
        flavor=Flavor(
            name=flavor.name,
            flavorid=flavor.flavorid,
            vcpus=flavor.vcpus,
            memory_mb=flavor.memory_mb,
            root_gb=flavor.root_gb,
            ephemeral_gb=flavor.ephemeral_gb,
            swap=flavor.swap,
            extra_specs=flavor.extra_specs,
        ),
        image=Image(id=image.id, disk_format=image.disk_format, properties=image.properties),
        instance_uuid=None,
        num_instances=1,
        # The store knows the members of a group that has a UUID, and each instance names its group.
        instance_group=ServerGroup(policy=group.policy, rules=group.rules)
        if group and spec.group_uuid
        else group,
        scheduler_hints={
            key: each for key, each in spec.scheduler_hints.items() if key != "_nova_check_type"
        },
        ignore_hosts=[],
        force_hosts=[],
        force_nodes=[],
        requested_destination=destination,
        retry=None,
        preempt=False,
        reservation=None,  # the instance itself names it, and may outlast it
        security_groups=[],
        numa_topology=spec.numa_topology and _anonymous(spec.numa_topology),
    )


def _anonymous(topology: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in topology.items() if key not in _OF_THE_INSTANCE}
