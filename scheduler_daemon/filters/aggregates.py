from abc import abstractmethod
from collections.abc import Hashable
from typing import Generic, TypeVar

from scheduler_daemon.filters.base import StaticFilter
from scheduler_daemon.fit.operators import satisfies
from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request

Asked = TypeVar("Asked", bound=Hashable)
Pairs = tuple[tuple[str, str], ...]

TENANT_KEY = "filter_tenant_id"


class _MembershipFilter(StaticFilter, Generic[Asked]):
    """This judges each distinct set of aggregates once, and remembers the answer for like requests."""

    @abstractmethod
    def asked(self, fleet: Fleet, request: Request) -> Asked | None:
        """Return all that `objection` needs of the request and options, or None if there is no check."""

    @abstractmethod
    def objection(self, member: Membership, asked: Asked) -> str | None: ...

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if (asked := self.asked(fleet, request)) is None:
            return None
        return fleet.by_aggregates((self.name, asked), lambda member: not self.objection(member, asked))

    def reason(self, host: HostState, request: Request) -> str:
        asked = self.asked(host.fleet, request)
        return (asked is not None and self.objection(host.membership, asked)) or ""


class AggregateInstanceExtraSpecsFilter(_MembershipFilter[Pairs]):
    """Keep hosts whose aggregates satisfy the extra specs that have this filter's scope, or none."""

    def asked(self, fleet: Fleet, request: Request) -> Pairs | None:
        scope = "aggregate_instance_extra_specs:"
        specs = request.flavor.extra_specs.items()
        return (
            tuple((k.removeprefix(scope), v) for k, v in specs if k.startswith(scope) or ":" not in k) or None
        )

    def objection(self, member: Membership, asked: Pairs) -> str | None:
        for key, wanted in asked:
            values = member.metadata.get(key, ())
            if not any(satisfies(value, wanted) for value in values):
                return (
                    f"its aggregates give {key} as {', '.join(sorted(values)) or 'nothing'}, asked {wanted}"
                )
        return None

    def cause(self, request: Request) -> str:
        return "lack the flavor's aggregate metadata"


class AggregateImagePropertiesIsolation(_MembershipFilter[Pairs]):
    """Drop hosts whose aggregates give one of the image's properties another value."""

    RUN_ON_REBUILD = True

    def asked(self, fleet: Fleet, request: Request) -> Pairs | None:
        namespace = self.options.aggregate_image_properties_isolation_namespace
        prefix = namespace and namespace + self.options.aggregate_image_properties_isolation_separator
        properties = request.image.properties.items()
        return (
            tuple((key, str(value)) for key, value in properties if value and key.startswith(prefix)) or None
        )

    def objection(self, member: Membership, asked: Pairs) -> str | None:
        for key, value in asked:
            if value not in member.metadata.get(key, [value]):
                return f"is kept for images whose {key} is {', '.join(sorted(member.metadata[key]))}"
        return None

    def cause(self, request: Request) -> str:
        return "kept for other images"


class AggregateMultiTenancyIsolation(_MembershipFilter[str]):
    """Keep an aggregate's hosts for the projects that its `filter_tenant_id` keys list."""

    def asked(self, fleet: Fleet, request: Request) -> str | None:
        is_used = any(key.startswith(TENANT_KEY) for key in table_of(fleet).aggregate_keys)
        return request.spec.project_id or "" if is_used else None

    def objection(self, member: Membership, asked: str) -> str | None:
        projects = {
            each for key, values in member.metadata.items() if key.startswith(TENANT_KEY) for each in values
        }
        return "is kept for other projects" if projects and not (asked and asked in projects) else None

    def cause(self, request: Request) -> str:
        return "kept for other projects"


class AggregateTypeAffinityFilter(_MembershipFilter[str]):
    """Keep an aggregate's hosts for the flavors that its `instance_type` key lists."""

    def asked(self, fleet: Fleet, request: Request) -> str:
        return request.flavor.name

    def objection(self, member: Membership, asked: str) -> str | None:
        flavors = member.metadata.get("instance_type", [asked])
        return None if asked in flavors else f"is kept for the flavors {', '.join(sorted(flavors))}"

    def cause(self, request: Request) -> str:
        return "kept for other flavors"


class TenantAggregateFilter(_MembershipFilter[frozenset[str]]):
    """Keep a project in its own aggregates, for `limit_tenants_to_placement_aggregate`."""

    def asked(self, fleet: Fleet, request: Request) -> frozenset[str] | None:
        # Unlike AggregateMultiTenancyIsolation, this does not split a value at commas.
        own = frozenset(
            uuid
            for uuid, aggregate in table_of(fleet).aggregates.items()
            for key, value in aggregate.metadata.items()
            if value == request.spec.project_id and key.startswith(TENANT_KEY)
        )
        return own if own or self.settings.scheduler.placement_aggregate_required_for_tenants else None

    def objection(self, member: Membership, asked: frozenset[str]) -> str | None:
        return None if member.uuids & asked else "is outside the project's aggregates"

    def cause(self, request: Request) -> str:
        return "outside the project's aggregates"


class IsolatedAggregateFilter(_MembershipFilter[frozenset[str]]):
    """Let an aggregate demand traits of requests, for `enable_isolated_aggregate_filtering`."""

    def asked(self, fleet: Fleet, request: Request) -> frozenset[str]:
        groups = request.demand.numbered.groups if request.demand.numbered else ()
        return request.demand.own_traits.union(*(group.required for group in groups))

    def objection(self, member: Membership, asked: frozenset[str]) -> str | None:
        keys = (
            key
            for key in member.metadata
            if key.startswith("trait:") and "required" in member.whole_values(key)
        )
        missing = {key.removeprefix("trait:") for key in keys} - asked
        return f"is kept for requests that require {', '.join(sorted(missing))}" if missing else None

    def cause(self, request: Request) -> str:
        return "in isolated aggregates"
