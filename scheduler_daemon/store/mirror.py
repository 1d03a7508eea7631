"""A worker's copy of the store, as columns."""

import logging

import msgspec

from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.ledger import Claim, NodeState
from scheduler_daemon.model.node import Aggregate

LOG = logging.getLogger(__name__)

decode_state = msgspec.json.Decoder(NodeState, strict=False).decode
decode_claim = msgspec.json.Decoder(Claim, strict=False).decode
decode_aggregate = msgspec.json.Decoder(Aggregate).decode


class Mirror:
    def __init__(self) -> None:
        self.table = FleetTable()

    def apply(self, table: str, key: str, value: bytes) -> None:
        fleet = self.table
        if table == "states" and value:
            fleet.put_state(key, decode_state(value))
        elif table == "claims":
            fleet.put_claim(key, decode_claim(value) if value else None)
        elif table == "instances" and value:
            fleet.put_instances(key, value)
        elif table == "nodes":
            self._put_node(key, value)
        elif table == "aggregates":
            fleet.put_aggregate(key, decode_aggregate(value) if value else None)
        elif (table, key) == ("versions", "aggregates"):
            fleet.aggregates_version = value.decode()

    def _put_node(self, name: str, facts: bytes) -> None:
        try:
            if facts:
                return self.table.put_node(name, facts)
        except msgspec.DecodeError as error:
            LOG.error("Skipping the node %r, whose stored report cannot be read: %s", name, error)
        return self.table.remove_node(name)
