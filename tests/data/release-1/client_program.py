"""A small control plane that uses only what release 1's manual shows. It must never need a change."""

import json
import queue
import sys
import uuid

from scheduler_daemon.api import (
    Config,
    Context,
    Destination,
    Flavor,
    Image,
    Inventory,
    Node,
    NotificationListener,
    NoValidHost,
    Reporter,
    RequestSpec,
    SchedulerClient,
    ServerGroup,
    Service,
    dump_fleet,
    load_fleet,
    read_fleet_file,
)

config, heard, seen = Config([sys.argv[1]]), queue.Queue(), {}
load_fleet(config, read_fleet_file(sys.argv[2]))
inventory = {"VCPU": Inventory(4), "MEMORY_MB": Inventory(8192, reserved=512)}
flavor, first, second = Flavor(vcpus=3, memory_mb=2048), str(uuid.uuid4()), str(uuid.uuid4())

with (
    NotificationListener(config, heard.put),
    Service(config),
    Reporter(config) as reporter,
    SchedulerClient(config, timeout=30) as client,
):
    reporter.report(Node(host="own", inventory=inventory))
    spec = RequestSpec(flavor=flavor, requested_destination=Destination(host="own"), project_id="p")
    [[primary]] = client.select_destinations(spec, [first], context=Context(request_id="req-first"))
    reporter.report(
        Node(host="own", inventory=inventory, instances=[spec.instance(first, primary.resources)])
    )
    seen["built"] = [primary.host, primary.availability_zone, primary.resources]
    try:
        client.select_destinations(spec, [second])
    except NoValidHost as error:
        seen["refused"] = str(error)

    spec = RequestSpec(
        flavor=flavor,
        image=Image(properties={"hw_architecture": "aarch64"}),
        availability_zone="edge",
        instance_group=ServerGroup(policy="anti-affinity", uuid=str(uuid.uuid4())),
    )
    [[primary, alternate, _]] = client.select_destinations(spec, [second])
    seen["moved"] = [primary.host, alternate.host, client.claim(spec, second, alternate.node_uuid)]
    seen["pending"] = [entry.report.node for entry in dump_fleet(config).nodes if entry.pending]
    client.release([second])
    seen["disabled"] = {entry.report.node: entry.disabled for entry in dump_fleet(config).nodes}["own"]
    notification = heard.get(timeout=30)
    seen["heard"] = [notification.event_type.rpartition(".")[0], notification.request_id[:4]]
print(json.dumps(seen))
