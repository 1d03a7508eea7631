"""`schedctl audit` in a Nova cloud."""

import json
from uuid import uuid4

from scheduler_daemon.openstack.comparison import compare
from tests.nova_reference.sync.recorded_cloud import SMALL, cell_uuid


def test_work_in_progress_is_no_finding_and_each_kind_of_orphan_is(cloud, mirror):
    cloud.add_host("a"), cloud.add_host("b")
    moving, evacuated = (
        cloud.boot("a", {"b.node": SMALL}),
        cloud.boot("b", {"a.node": SMALL, "b.node": SMALL}),
    )
    migration = cloud.allocate(cloud.migrate(moving, "a", "b")[0], {"a.node": SMALL})
    cloud.migrate(evacuated, "a", "b", "done")
    new, deleted = cloud.allocate(str(uuid4()), {"a.node": SMALL}), cloud.boot("a")
    cloud.api.insert("build_requests", instance_uuid=new, project_id="project")
    mirror.start()
    assert compare(mirror.config) == []

    cloud.api.delete("build_requests", instance_uuid=new)
    cloud.cell.update("instances", {"uuid": deleted}, deleted=1)
    cloud.cell.update("migrations", {"uuid": migration}, status="error")
    result = mirror.deployment.run("schedctl", "audit", "-f", "json")
    findings = json.loads(result.stdout)["findings"]
    assert (result.returncode, {each["kind"] for each in findings}) == (1, {"orphaned_allocation"})
    assert {each["subject"]: each["detail"].removeprefix("holds room on ") for each in findings} == {
        new: "a.node, but the node's cell has no such instance",
        deleted: "a.node, but Nova has deleted the instance",
        migration: f"a.node, but this migration of {moving} has ended",
        moving: "b.node, but Nova has the instance on a.node",
    }


def test_differences_from_placement_are_named(cloud, mirror):
    cloud.add_cell("two")
    cloud.add_host("a"), cloud.add_host("b"), cloud.add_host("far", "two")
    mirror.start()
    mirror.stop()
    server = cloud.boot("a")
    cloud.put("a.node", "traits", ["HW_CPU_X86_AVX2"])
    cloud.api.delete("host_mappings", host="b")
    cloud.add_host("c")
    cloud.cells["two"].path.write_bytes(b"")
    found = [(each.kind, each.subject, each.detail) for each in compare(mirror.config)]
    assert found.pop()[:2] == ("unreachable_cell", cell_uuid("two"))
    assert set(found) == {
        ("no_sync", "the store", "no scheduler-nova-sync is running"),
        ("out_of_sync", "a.node", f"{server} holds nothing in Redis, but 512 MEMORY_MB, 1 VCPU in Placement"),
        ("out_of_sync", "a.node", "Redis and Placement differ on its traits"),
        ("out_of_sync", "b.node", "is in Redis, but is no mapped node of Nova's"),
        ("out_of_sync", "c.node", "is a mapped node of Nova's, but is not in Redis"),
    }
