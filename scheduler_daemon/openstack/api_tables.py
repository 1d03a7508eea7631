from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.openstack.databases import KEYS, Database, table, wide

_CELL0 = "00000000-0000-0000-0000-000000000000"

_cells = table("cell_mappings", "id uuid database_connection disabled updated_at")
_hosts = table("host_mappings", "id cell_id host created_at")
_aggregates = table("aggregates", "id uuid name updated_at")
_members = table("aggregate_hosts", "id aggregate_id host created_at")
_metadata = table("aggregate_metadata", "id aggregate_id key value updated_at")
_groups = table("instance_groups", "id uuid")
_group_members = table("instance_group_member", "group_id instance_uuid")
_instance_cells = table("instance_mappings", "instance_uuid cell_id")
_specs = table("request_specs", "instance_uuid spec")
_builds = table("build_requests", "instance_uuid")


def _summary(of: sa.TableClause, number: Any) -> Any:
    time = of.c.get("updated_at", of.c.get("created_at"))
    return sa.select(
        sa.func.count(), sa.func.sum(of.c.id), sa.func.sum(wide(of.c.id) * number), sa.func.max(time)
    )


_FINGERPRINT = sa.union_all(
    _summary(_cells, sa.case((_cells.c.disabled == sa.true(), 1), else_=0)),
    _summary(_hosts, _hosts.c.cell_id),
    _summary(_aggregates, sa.func.length(_aggregates.c.name)),
    _summary(_members, _members.c.aggregate_id),
    _summary(_metadata, sa.func.length(_metadata.c.value)),
)
_GROUPS = (
    sa.select(_group_members.c.instance_uuid, _groups.c.uuid)
    .join_from(_group_members, _groups, _groups.c.id == _group_members.c.group_id)
    .where(_group_members.c.instance_uuid.in_(KEYS))
)
_CELLS_OF_INSTANCES = (
    sa.select(_cells.c.uuid)
    .join_from(_instance_cells, _cells, _cells.c.id == _instance_cells.c.cell_id)
    .where(_instance_cells.c.instance_uuid.in_(KEYS))
)
_SPECS = sa.select(_specs).where(_specs.c.instance_uuid.in_(KEYS))
_BUILDS = sa.select(_builds).where(_builds.c.instance_uuid.in_(KEYS))


@dataclass(frozen=True)
class Cell:
    uuid: str
    url: str = field(repr=False)  # may be a template
    disabled: bool
    hosts: frozenset[str]  # those that are mapped to it


@dataclass(frozen=True)
class Catalog:
    cells: dict[str, Cell]
    aggregates: list[Aggregate]


class ApiTables:
    def __init__(self, database: Database) -> None:
        self.database = database

    def fingerprint(self) -> object:
        """This changes with the catalog, save for an edit that keeps a text's length in one second."""
        return self.database.rows(_FINGERPRINT)

    def catalog(self) -> Catalog:
        rows = self.database.rows
        # Hosts before aggregates, so that no host is seen without the aggregates that it was put in first.
        mapped = defaultdict(set)
        for cell_id, host in rows(sa.select(_hosts.c.cell_id, _hosts.c.host)):
            mapped[cell_id].add(host)
        cells = [
            Cell(
                row.uuid.lower(), row.database_connection or "", bool(row.disabled), frozenset(mapped[row.id])
            )
            for row in rows(sa.select(_cells))
            if row.uuid != _CELL0
        ]
        members, metadata = defaultdict(set), defaultdict[int, dict[str, str]](dict)
        for number, host in rows(sa.select(_members.c.aggregate_id, _members.c.host)):
            members[number].add(host)
        for row in rows(sa.select(_metadata)):
            if row.key:
                metadata[row.aggregate_id][row.key] = row.value
        aggregates = [
            Aggregate(
                name=row.name or f"aggregate-{row.id}",
                uuid=row.uuid or "",
                metadata=metadata[row.id],
                hosts=sorted(filter(None, members[row.id])),
            )
            for row in rows(sa.select(_aggregates))
        ]
        return Catalog({cell.uuid: cell for cell in cells}, aggregates)

    def cell_urls(self) -> dict[str, str]:
        cells = self.database.rows(sa.select(_cells).where(_cells.c.uuid != _CELL0))
        return {row.uuid: row.database_connection or "" for row in cells}

    def groups(self, instances: Collection[str]) -> dict[str, str]:
        """Nova records a member before it schedules it, so this knows instances that no cell has yet."""
        return {row.instance_uuid: row.uuid for row in self.database.rows_for(_GROUPS, instances)}

    def request_specs(self, instances: Collection[str]) -> dict[str, str]:
        return {row.instance_uuid: row.spec for row in self.database.rows_for(_SPECS, instances)}

    def being_scheduled(self, instances: Collection[str]) -> set[str]:
        return {row.instance_uuid for row in self.database.rows_for(_BUILDS, instances)}

    def found_a_host(self, instance: str) -> bool | None:
        """Return None until a conductor has put a new instance in a cell, which is cell0 after a refusal."""
        return next(
            (row.uuid != _CELL0 for row in self.database.rows_for(_CELLS_OF_INSTANCES, [instance])), None
        )
