"""These names, `scheduler_daemon.filters` and `.weights` last across releases."""

import logging
from contextlib import closing

from scheduler_daemon.analysis.moves.move_specs import MoveSpecs
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.configured_policy import ratio_keys
from scheduler_daemon.engine.drivers import Driver, HostManager
from scheduler_daemon.engine.shortlist import Shortlist
from scheduler_daemon.filters.base import BaseHostFilter, Filter
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.formats.fleet_file import checked_fleet, read_fleet_file
from scheduler_daemon.formats.plan_file import read_plan_file
from scheduler_daemon.formats.request_file import read_request_file
from scheduler_daemon.formats.wire_selections import parse_reply as parse_selections
from scheduler_daemon.messaging.client import SchedulerClient
from scheduler_daemon.messaging.listener import Notification, NotificationListener
from scheduler_daemon.model.boot_record import BootRecord
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import (
    InvalidInput,
    InvalidRequest,
    NodeTakenOver,
    NoValidHost,
    PluginError,
    QuotaExceeded,
    RequestSuperseded,
    SchedulerBusy,
    SchedulerError,
    SchedulerUnavailable,
    UnsupportedRequest,
)
from scheduler_daemon.model.move_plan import PlannedMove
from scheduler_daemon.model.node import Aggregate, Instance, Node
from scheduler_daemon.model.request import (
    Cell,
    Destination,
    Flavor,
    GroupRules,
    Image,
    NetworkMetadata,
    ReplyTo,
    RequestSpec,
    SelectCall,
    ServerGroup,
)
from scheduler_daemon.model.selection import NumaLimits, Selection
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry
from scheduler_daemon.model.text import printable
from scheduler_daemon.model.topology import CellUse, DeviceUse, Inventory, NumaCell, PciPool, Provider
from scheduler_daemon.rules.request import Request
from scheduler_daemon.service.worker import Service
from scheduler_daemon.store import snapshots
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.loading import load_snapshot
from scheduler_daemon.store.reporter import Reporter
from scheduler_daemon.weights.base import BaseHostWeigher, Weigher

__all__ = [
    "Aggregate",
    "BaseHostFilter",
    "BaseHostWeigher",
    "BootRecord",
    "Cell",
    "CellUse",
    "Column",
    "Config",
    "Context",
    "Destination",
    "DeviceUse",
    "Driver",
    "Filter",
    "Flavor",
    "Fleet",
    "FleetSnapshot",
    "GroupRules",
    "HostManager",
    "HostState",
    "Image",
    "Instance",
    "InvalidInput",
    "InvalidRequest",
    "Inventory",
    "Mask",
    "MoveSpecs",
    "NetworkMetadata",
    "NoValidHost",
    "Node",
    "NodeEntry",
    "NodeTakenOver",
    "Notification",
    "NotificationListener",
    "NumaCell",
    "NumaLimits",
    "PciPool",
    "PlannedMove",
    "PluginError",
    "Provider",
    "QuotaExceeded",
    "ReplyTo",
    "Reporter",
    "Request",
    "RequestSpec",
    "RequestSuperseded",
    "SchedulerBusy",
    "SchedulerClient",
    "SchedulerError",
    "SchedulerUnavailable",
    "SelectCall",
    "Selection",
    "ServerGroup",
    "Service",
    "Shortlist",
    "UnsupportedRequest",
    "Weigher",
    "dump_fleet",
    "load_fleet",
    "parse_selections",
    "read_fleet_file",
    "read_plan_file",
    "read_request_file",
]


def load_fleet(config: Config, fleet: FleetSnapshot) -> None:
    """Write a fleet into the store, as `schedctl fleet load` does."""
    with closing(Store(config.settings)) as store:
        result = load_snapshot(store, checked_fleet(fleet), ratio_keys(config.settings))
    for text in result.left_out:
        logging.getLogger(__name__).warning("%s", printable(text))


def dump_fleet(config: Config) -> FleetSnapshot:
    """Return the live state, as `schedctl fleet dump` prints it."""
    with closing(Store(config.settings)) as store:
        return snapshots.read_snapshot(store)
