"""Short ways to write a fleet, a request and a policy, and to get the decision."""

import uuid

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.formats import typed
from scheduler_daemon.formats.request_file import parse_short_request
from scheduler_daemon.model.node import Aggregate, Node
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry

INVENTORY = {"VCPU": 16, "MEMORY_MB": 16384, "DISK_GB": 100}


def uid(number):
    return str(uuid.UUID(int=number))


def instance(number, resources=(), **fields):
    return {"uuid": uid(number), "resources": dict(resources), **fields}


def fleet_of(hosts, aggregates=()):
    """`hosts` maps names to fields. A host's `metadata` puts it in an aggregate for each mapping given."""
    nodes, aggregates = [], list(aggregates)
    for name, given in hosts.items():
        fields = {"host": name, **given, "inventory": INVENTORY | given.get("inventory", {})}
        metadata = fields.pop("metadata", [])
        for number, each in enumerate(metadata if isinstance(metadata, list) else [metadata]):
            aggregates.append({"name": f"{name}-{number}", "hosts": [name], "metadata": each})
        flags = {flag: fields.pop(flag, False) for flag in ("disabled", "forced_down", "down")}
        nodes.append(NodeEntry(typed.parse(fields, Node, source="json"), **flags))
    return OfflineFleet(FleetSnapshot(nodes, typed.parse(aggregates, list[Aggregate], source="json")))


def call_of(specs=(), properties=(), flavor=(), image=(), **fields):
    sizes = {"name": "small", "vcpus": 1, "memory_mb": 1024, "root_gb": 10}
    fields["flavor"] = {**sizes, **dict(flavor), "extra_specs": dict(specs)}
    fields["image"] = {**dict(image), "properties": dict(properties)}
    return parse_short_request(fields, "json")


def policy_of(filters=(), weighers=(), scheduler=(), metrics=(), **options):
    """Only the rules that are named are on. `options` are those of [filter_scheduler]."""
    options |= {"enabled_filters": list(filters), "weight_classes": list(weighers)}
    sections = {"filter_scheduler": options, "scheduler": dict(scheduler), "metrics": dict(metrics)}
    return Policy(typed.parse(sections, Settings, source="json"))


def decision_of(hosts, request=(), **policy):
    return explain(policy_of(**policy), fleet_of(hosts), call_of(**dict(request)))


def weights_of(decision):
    return {each.node: each.weight for each in decision.explanation.passed}


def reasons_of(decision):
    return {each.node: f"{each.rejected_by}: {each.reason}" for each in decision.explanation.rejected}


def primaries_of(decision):
    return [choices[0].node for choices in decision.selections]
