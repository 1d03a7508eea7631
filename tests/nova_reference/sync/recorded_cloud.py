"""A Nova cloud with no services: Nova's own schema in SQLite files, beside a real Placement."""

import json
import shutil
import tempfile
from functools import cache
from pathlib import Path
from uuid import uuid4

import sqlalchemy as sa
from nova import objects
from nova.db.api import models as api_models
from nova.db.main import models as cell_models

from scheduler_daemon.model.fields import derived_uuid
from scheduler_daemon.openstack.cell_tables import utc_now

objects.register_all()

SMALL = {"VCPU": 1, "MEMORY_MB": 512}


def provider_uuid(name):
    return derived_uuid("provider", name)


def cell_uuid(name):
    return derived_uuid("cell", name)


def packed(nova_object):
    return json.dumps(nova_object.obj_to_primitive())


@cache
def _empty(models):
    folder = tempfile.TemporaryDirectory(prefix="nova-schema-")
    engine = sa.create_engine(f"sqlite:///{folder.name}/empty")
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        models.BASE.metadata.create_all(connection)
    engine.dispose()
    return folder


class Tables:
    def __init__(self, path, models):
        self.path, self._tables = path, models.BASE.metadata.tables
        shutil.copy(Path(_empty(models).name) / "empty", path)
        self.engine = sa.create_engine(f"sqlite:///{path}")

    def _run(self, statement):
        with self.engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = OFF")
            return connection.execute(statement)

    def insert(self, table, **values):
        return self._run(sa.insert(self._tables[table]).values(values)).inserted_primary_key[0]

    def update(self, table, where, **values):
        statement = sa.update(self._tables[table]).filter_by(**where).values(values)
        assert self._run(statement).rowcount

    def delete(self, table, **where):
        assert self._run(sa.delete(self._tables[table]).filter_by(**where)).rowcount


class RecordedCloud:
    """It starts with cell0, which cannot be opened, and the cell `one`. The node of `h` is `h.node`."""

    def __init__(self, folder, placement):
        self.folder, self.placement = folder, placement
        self.api = Tables(folder / "api.sqlite", api_models)
        self.api.insert("cell_mappings", uuid="00000000-0000-0000-0000-000000000000", database_connection="x")
        self.cells, self.cell_ids, self.node_ids, self._providers = {}, {}, {}, []
        self.cell = self.add_cell("one")
        self.conf = {
            "api_database": {"connection": f"sqlite:///{self.api.path}"},
            "database": {"connection": f"sqlite:///{folder}/cell"},
            "placement": placement.conf,
        }

    def add_cell(self, name):
        self.cells[name] = Tables(self.folder / f"cell-{name}.sqlite", cell_models)
        template = f"{{scheme}}:////{{path}}-{name}.sqlite"
        self.cell_ids[name] = self.api.insert(
            "cell_mappings", uuid=cell_uuid(name), database_connection=template, disabled=False
        )
        return self.cells[name]

    def add_host(self, host, cell="one", mapped=True, **columns):
        self.add_provider(f"{host}.node", {"VCPU": 8, "MEMORY_MB": 8192})
        tables = self.cells[cell]
        tables.insert("services", host=host, binary="nova-compute", report_count=1, last_seen_up=utc_now())
        sizes = dict.fromkeys(("vcpus", "memory_mb", "local_gb"), 0)
        row = {
            **sizes,
            **{f"{name}_used": 0 for name in sizes},
            "host": host,
            "hypervisor_hostname": f"{host}.node",
            "uuid": provider_uuid(f"{host}.node"),
            "hypervisor_type": "QEMU",
            "hypervisor_version": 9000000,
            "cpu_info": "?",
        }
        self.node_ids[host] = tables.insert("compute_nodes", **row | columns)
        if mapped:
            self.api.insert("host_mappings", host=host, cell_id=self.cell_ids[cell])

    def add_provider(self, name, totals, parent=None, traits=()):
        body = {
            "name": name,
            "uuid": provider_uuid(name),
            "parent_provider_uuid": parent and provider_uuid(parent),
        }
        self.placement.call("POST", "/resource_providers", body)
        self._providers.append(name)
        self.put(name, "inventories", {kind: {"total": total} for kind, total in totals.items()})
        if traits:
            self.put(name, "traits", list(traits))

    def put(self, provider, what, value):
        path = f"/resource_providers/{provider_uuid(provider)}"
        generation = self.placement.call("GET", path)["generation"]
        self.placement.call(
            "PUT", f"{path}/{what}", {what: value, "resource_provider_generation": generation}
        )

    def allocate(self, consumer, by_provider):
        body = {
            "allocations": {provider_uuid(name): {"resources": each} for name, each in by_provider.items()},
            "consumer_generation": self.placement.call("GET", f"/allocations/{consumer}").get(
                "consumer_generation"
            ),
            "project_id": "project",
            "user_id": "user",
        }
        self.placement.call("PUT", f"/allocations/{consumer}", body)
        return consumer

    def free(self, consumer):
        self.placement.call("DELETE", f"/allocations/{consumer}")

    def boot(self, host, by_provider=None, cell="one", **extra):
        uuid, tables = str(uuid4()), self.cells[cell]
        tables.insert("instances", uuid=uuid, host=host, node=f"{host}.node", vm_state="active")
        flavor = json.dumps({"cur": objects.Flavor(name="m1.small").obj_to_primitive(), "old": None})
        tables.insert("instance_extra", instance_uuid=uuid, flavor=flavor, **extra)
        return self.allocate(uuid, by_provider or {f"{host}.node": SMALL})

    def migrate(self, instance, source, destination, status="migrating"):
        """Only the record. Returns its UUID and its id."""
        ends = {"source_node": f"{source}.node", "dest_node": f"{destination}.node"}
        uuid = str(uuid4())
        return uuid, self.cell.insert("migrations", uuid=uuid, instance_uuid=instance, status=status, **ends)

    def close(self):
        for name in reversed(self._providers):
            path = f"/resource_providers/{provider_uuid(name)}"
            for consumer in self.placement.call("GET", f"{path}/allocations")["allocations"]:
                self.free(consumer)
            self.placement.call("DELETE", path)
        for tables in (self.api, *self.cells.values()):
            tables.engine.dispose()
