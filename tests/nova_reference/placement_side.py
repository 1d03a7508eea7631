"""Placement's own application, in this process, on SQLite in memory."""

from contextlib import contextmanager
from copy import copy
from functools import cache
from unittest import mock
from urllib.parse import parse_qsl, urlencode

import sqlalchemy
import webob
from nova.scheduler.utils import resources_from_request_spec
from oslo_config import cfg
from placement import conf, db_api, deploy
from placement.db.sqlalchemy import migration, models
from placement.objects.research_context import RequestWideSearchContext

from scheduler_daemon.model.fields import derived_uuid
from tests.nova_reference.provider_trees import uuid_of

HEADERS = {"x-auth-token": "admin", "openstack-api-version": "placement 1.36", "accept": "application/json"}
TABLES = [
    models.PlacementAggregate,
    models.ResourceProvider,
    models.Inventory,
    models.Allocation,
    models.ResourceProviderTrait,
    models.ResourceProviderAggregate,
]


class Refused(Exception):
    pass


@cache
def _application():
    options = cfg.ConfigOpts()
    conf.register_opts(options)
    options.set_override("connection", "sqlite://", "placement_database")
    options.set_override("auth_strategy", "noauth2", "api")
    options([], default_config_files=[], default_config_dirs=[])
    db_api.configure(options)
    migration.create_schema(db_api.get_placement_engine())
    return deploy.loadapp(options)


def _call(method, path):
    response = webob.Request.blank(path, method=method, headers=HEADERS).get_response(_application())
    if response.status_int == 400:
        raise Refused(response.json["errors"][0]["detail"])
    assert response.status_int < 300, response.text
    return response


@cache
def _ids(classes, traits):
    for path in [*(f"/resource_classes/{name}" for name in classes), *(f"/traits/{name}" for name in traits)]:
        if "CUSTOM_" in path:
            _call("PUT", path)
    with db_api.get_placement_engine().begin() as database:
        queries = [sqlalchemy.select(table.name, table.id) for table in (models.ResourceClass, models.Trait)]
        return {name: number for query in queries for name, number in database.execute(query)}


def query_of(spec):
    """Nova's query, less its limit and the empty key, which Placement refuses, of a resourceless group."""
    pairs = parse_qsl(resources_from_request_spec(None, spec, None).to_querystring())
    return urlencode([(key, value) for key, value in pairs if key != "limit"])


def miscounts(query):
    """Whether Placement 16 adds one candidate's amounts into the next one's.

    It does where the unnumbered group shares a class with a numbered one, unless group_policy is none.
    """
    pairs = dict(parse_qsl(query))
    classes = {
        key: {each.partition(":")[0] for each in value.split(",")}
        for key, value in pairs.items()
        if key.startswith("resources")
    }
    unnumbered = classes.pop("resources", set())
    return pairs.get("group_policy") != "none" and any(unnumbered & each for each in classes.values())


@contextmanager
def counting_apart():
    """Placement keeps each candidate's amounts apart, as it does under group_policy=none."""
    with mock.patch.object(RequestWideSearchContext, "copy_arr_if_needed", lambda _, amount: copy(amount)):
        yield


class Placement:
    """It holds one cloud at a time. The rows go straight into its tables, as its API would take minutes."""

    def __init__(self, cloud, classes, traits):
        self._ids = _ids(classes, (*traits, "MISC_SHARES_VIA_AGGREGATE"))
        self._rows = {table: [] for table in TABLES}
        self._owners = {}  # by UUID: the host, if any, and the provider's name
        roots = {}
        for host, suppliers in cloud.trees.items():
            numbers = {}
            for each in suppliers:
                numbers[each.name] = self._add(host, each, numbers.get(each.parent), numbers.get(""))
            roots[host] = numbers[""]
        for number, (shared, hosts) in enumerate(cloud.pools, 1):
            sharing = shared._replace(traits=shared.traits | {"MISC_SHARES_VIA_AGGREGATE"})
            self._row(models.PlacementAggregate, id=number, uuid=derived_uuid("aggregate", shared.name))
            for member in [self._add(None, sharing, None, None), *map(roots.get, hosts)]:
                self._row(models.ResourceProviderAggregate, resource_provider_id=member, aggregate_id=number)
        with db_api.get_placement_engine().begin() as database:
            for table in reversed(TABLES):
                database.execute(sqlalchemy.delete(table))
            for table, rows in self._rows.items():
                if rows:
                    database.execute(sqlalchemy.insert(table), rows)

    def _row(self, table, **values):
        self._rows[table].append(values)

    def _add(self, host, supplier, parent, root):
        number, uuid = len(self._owners) + 1, uuid_of(host, supplier.name)
        self._owners[uuid] = (host, supplier.name)
        family = {"parent_provider_id": parent, "root_provider_id": root or number}
        self._row(models.ResourceProvider, id=number, uuid=uuid, name=uuid, generation=0, **family)
        for trait in supplier.traits:
            self._row(models.ResourceProviderTrait, resource_provider_id=number, trait_id=self._ids[trait])
        for name, units in supplier.inventory.items():
            key = {"resource_provider_id": number, "resource_class_id": self._ids[name]}
            fields = {field: getattr(units, field) for field in units.__struct_fields__}
            self._row(models.Inventory, **key, **fields | {"max_unit": units.max_unit or units.total})
            if used := int((units.total - units.reserved) * units.allocation_ratio) - supplier.free[name]:
                self._row(models.Allocation, **key, consumer_id=uuid, used=used)
        return number

    def candidates(self, query):
        """For each host that has any, its allocations as (amounts, mappings), by the providers' names."""
        found = {}
        for each in _call("GET", f"/allocation_candidates?{query}").json["allocation_requests"]:
            (host,) = {self._owners[uuid][0] for uuid in each["allocations"]} - {None}
            amounts = {
                self._owners[uuid][1]: given["resources"] for uuid, given in each["allocations"].items()
            }
            mappings = {
                suffix: sorted(self._owners[uuid][1] for uuid in uuids)
                for suffix, uuids in each["mappings"].items()
            }
            found.setdefault(host, []).append((amounts, mappings))
        return found
