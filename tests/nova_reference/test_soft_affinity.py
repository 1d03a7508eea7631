"""The manual's soft-affinity batch, on equal hosts, by Nova's own weighers and by ours."""

from unittest import mock

import pytest
from nova import objects
from nova.scheduler import host_manager, manager, weights

from scheduler_daemon.cli.explain import explain
from tests.nova_reference.nova_side import configured, request_spec
from tests.rules.deciding import INVENTORY, call_of, fleet_of, policy_of, primaries_of, uid

HOSTS = "abcd"


def empty_host(name):
    host = host_manager.HostState(name, name, uid(9))
    host.total_usable_ram_mb = host.free_ram_mb = INVENTORY["MEMORY_MB"]
    host.free_disk_mb, host.vcpus_total = 1024 * INVENTORY["DISK_GB"], INVENTORY["VCPU"]
    host.cpu_allocation_ratio, host.hypervisor_version, host.failed_builds, host.metrics = 1.0, 0, 0, []
    return host


def novas_choices(options):
    members, hosts, chosen = [uid(number) for number in range(3)], list(map(empty_host, HOSTS)), []
    group = objects.InstanceGroup(uuid=uid(7), policy="soft-affinity", members=members, hosts=[])
    spec = request_spec(instance_group=group)
    with configured(filter_scheduler=options), mock.patch.object(objects.InstanceList, "get_by_filters"):
        weighers = [kind() for kind in weights.all_weighers()]
        for member in members:
            best = weights.HostWeightHandler.get_weighed_objects(
                weights.HostWeightHandler, weighers, hosts, spec
            )[0].obj
            manager.SchedulerManager._consume_selected_host(best, spec, instance_uuid=member)
            chosen.append(best.host)
    return chosen


@pytest.mark.parametrize(
    ("options", "hosts"), [({}, "abc"), ({"soft_affinity_weight_multiplier": 10}, "aaa")]
)
def test_a_batch_stays_together_only_with_a_raised_multiplier(options, hosts):
    policy = policy_of(weighers=["nova.scheduler.weights.all_weighers"], **options)
    call = call_of(count=3, group={"policy": "soft-affinity"})
    ours = primaries_of(explain(policy, fleet_of({name: {} for name in HOSTS}), call))
    assert ours == novas_choices(options) == list(hosts)
