"""Boot, move and delete: what any control plane has to do around the scheduler."""

import uuid as uuids
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from conductor_stub.computes import BuildFailed, Computes
from conductor_stub.records import Records
from scheduler_daemon.api import (
    Cell,
    Context,
    Destination,
    Flavor,
    FleetSnapshot,
    Image,
    Instance,
    InvalidInput,
    NodeEntry,
    RequestSpec,
    SchedulerClient,
    SelectCall,
    Selection,
)


class Outcome(Struct):
    """`claimed` means that the instance's node has a real agent elsewhere, which must build it."""

    uuid: str
    state: Literal["active", "claimed", "failed", "deleted", "kept"]
    node: str | None = None
    selected: list[str] = []  # the primary, then the alternates
    steps: list[str] = []
    evicted: list[str] = []


class Conductor:
    def __init__(self, client: SchedulerClient, computes: Computes, records: Records) -> None:
        self._client, self._computes, self._records = client, computes, records

    def boot(self, call: SelectCall, context: Context | None = None) -> list[Outcome]:
        spec = call.spec
        instances = call.instance_uuids or [str(uuids.uuid4()) for _ in range(spec.num_instances)]
        context = context or Context(project_id=spec.project_id, user_id=spec.user_id)
        selections = self._client.select_destinations(spec, instances, context=context)
        # Any instance on a node may need the room of a victim that another's selection names.
        stopped = {
            (each[0].node, victim): self._stop(each[0].node, victim)
            for each in selections
            for victim in each[0].evict
        }
        waiting = {node for (node, _), is_stopped in stopped.items() if not is_stopped}
        outcomes = []
        for uuid, choices in zip(instances, selections, strict=True):
            node = choices[0].node
            if node in waiting:
                outcome = Outcome(
                    uuid, "claimed", node, [each.node for each in choices], [f"claimed on {node}"]
                )
            else:
                outcome = self._build(spec, uuid, choices, context)
            outcome.evicted = [victim for victim in choices[0].evict if stopped[node, victim]]
            outcome.steps[:0] = (
                f"stopped {victim} on {node}"
                if stopped[node, victim]
                else f"{victim} must first be stopped by its own host"
                for victim in choices[0].evict
            )
            outcomes.append(outcome)
        return outcomes

    def _stop(self, node: str, victim: str) -> bool:
        """A victim may be running, or still a pending claim."""
        self._client.release([victim])
        is_stopped = self._computes.put(node, victim, None)
        if is_stopped:
            self._records.forget(victim)
        return is_stopped

    def move(
        self, fleet: FleetSnapshot, uuid: str, new_spec: RequestSpec | None, to_host: str | None
    ) -> Outcome:
        holders = _holders(fleet, uuid)
        if not holders:
            raise InvalidInput(f"No node runs the instance {uuid}")
        source, instance = min(holders, key=lambda holder: holder[0].down)
        old_spec = self._records.find(uuid) or _remembered(fleet, instance)
        spec = replace(
            _resized(old_spec, new_spec)
            if old_spec and new_spec
            else new_spec or old_spec or _spec_like(instance),
            instance_uuid=uuid,
            num_instances=1,
            reservation=None,  # the instance keeps its own
            force_hosts=[],
            force_nodes=[],
            ignore_hosts=[] if to_host else [source.report.host],
            requested_destination=Destination(host=to_host, cell=Cell(uuid=source.report.cell)),
        )
        (outcome,) = self.boot(SelectCall(spec, [uuid]))
        if outcome.state == "active" and outcome.node != source.report.node:
            self._remove(source, outcome)
        return outcome

    def delete(self, fleet: FleetSnapshot, uuid: str) -> Outcome:
        holders, outcome = _holders(fleet, uuid), Outcome(uuid, "deleted")
        if any(instance.uuid == uuid for entry in fleet.nodes for instance in entry.pending):
            outcome.steps.append("released its claim")
        elif not holders:
            raise InvalidInput(f"No node runs the instance {uuid}, and it has no claim")
        self._client.release([uuid])
        for entry, _ in holders:
            if not self._remove(entry, outcome):
                outcome.state, outcome.node = "kept", entry.report.node
        if outcome.state == "deleted":
            self._records.forget(uuid)
        return outcome

    def _build(self, spec: RequestSpec, uuid: str, choices: list[Selection], context: Context) -> Outcome:
        outcome = Outcome(uuid, "failed", selected=[choice.node for choice in choices])
        for choice in choices:
            if choice.resources is None:
                return replace(outcome, state="active", node=choice.node, steps=[f"rebuilt on {choice.node}"])
            # The scheduler has claimed only the primary.
            if choice is not choices[0] and not self._client.claim(
                spec, uuid, choice.node_uuid, context=context
            ):
                outcome.steps.append(f"the alternate {choice.node} can no longer take it")
                continue
            try:
                built = self._computes.build(choice, spec.instance(uuid, choice.resources))
            except BuildFailed:
                outcome.steps.append(f"the build failed on {choice.node}")
                continue
            self._records.save(uuid, spec)
            where = choice.node if choice is choices[0] else f"the alternate {choice.node}"
            outcome.steps.append(
                f"built on {where}" if built else f"claimed on {where}, whose own host must build it"
            )
            return replace(outcome, state="active" if built else "claimed", node=choice.node)
        self._client.release([uuid], context=context)
        outcome.steps.append("no alternate is left; released its claim")
        return outcome

    def _remove(self, entry: NodeEntry, outcome: Outcome) -> bool:
        node = entry.report.node
        removed = self._computes.destroy(node, outcome.uuid, has_real_agent=entry.agent)
        outcome.steps.append(
            f"removed from {node}" if removed else f"still on {node}, whose own host must remove it"
        )
        return removed


def _holders(fleet: FleetSnapshot, uuid: str) -> list[tuple[NodeEntry, Instance]]:
    return [(entry, each) for entry in fleet.nodes for each in entry.report.instances if each.uuid == uuid]


def _remembered(fleet: FleetSnapshot, instance: Instance) -> RequestSpec | None:
    """The store keeps a request without its group's UUID, which the instance has."""
    record = fleet.boot_records.get(instance.uuid)
    if not (record and (spec := record.request)) or (instance.group and not spec.instance_group):
        return None
    return replace(
        spec, instance_group=spec.instance_group and replace(spec.instance_group, uuid=instance.group)
    )


def _resized(old: RequestSpec, new: RequestSpec) -> RequestSpec:
    """What the new request does not mention stays as it was."""
    kept = ("availability_zone", "project_id", "user_id", "instance_group", "scheduler_hints")
    image = new.image if new.image != Image() else old.image
    return replace(new, image=image, **{name: getattr(new, name) or getattr(old, name) for name in kept})


def _spec_like(instance: Instance) -> RequestSpec:
    if instance.group:
        raise InvalidInput(
            f"The policy of {instance.uuid}'s group is unknown; give its request with --request"
        )
    if instance.numa or instance.pci_devices or "PCPU" in instance.resources:
        raise InvalidInput(
            f"The cells or devices that {instance.uuid} needs are unknown; give its request with --request"
        )
    amounts = dict(instance.resources)
    flavor = Flavor(
        name=instance.flavor,
        vcpus=amounts.pop("VCPU", 0),
        memory_mb=amounts.pop("MEMORY_MB", 0),
        root_gb=amounts.pop("DISK_GB", 0),
        extra_specs={f"resources:{name}": str(amount) for name, amount in amounts.items()},
    )
    properties = {key: value for key, value in instance.image_properties.items() if key != "traits_required"}
    return RequestSpec(flavor=flavor, image=Image(properties=properties))
