import logging
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from scheduler_daemon.fleet.mirror import Mirror
from scheduler_daemon.model.ledger import Claim, NodeState
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.sharing import Reservation, Victim

LOG = logging.getLogger(__name__)

decode_state = msgspec.json.Decoder(NodeState, strict=False).decode
decode_claim = msgspec.json.Decoder(Claim, strict=False).decode
decode_aggregate = msgspec.json.Decoder(Aggregate).decode
decode_reservation = msgspec.json.Decoder(Reservation).decode


def with_image(claim: Claim, images: Mapping[str, dict[str, str]]) -> Claim:
    """Return the claim with the image properties that its batch stored once, if it did."""
    if claim.image not in images:
        return claim
    return replace(claim, instance=replace(claim.instance, image_properties=images[claim.image]))


class StoreMirror(Mirror):
    def __init__(self) -> None:
        super().__init__()
        self._images: dict[str, dict[str, str]] = {}

    def apply(self, table: str, key: str, value: bytes) -> None:
        if table == "states" and value:
            self.put_state(key, decode_state(value))
        elif table == "claims":
            self.put_claim(key, with_image(decode_claim(value), self._images) if value else None)
        elif table == "instances" and value:
            self.put_instances(key, value)
        elif table == "nodes":
            self._apply_facts(key, value)
        elif table == "aggregates":
            self.put_aggregate(key, decode_aggregate(value) if value else None)
        elif table == "images":
            _put(self._images, key, msgspec.json.decode(value) if value else None)
        elif table == "reservations":
            _put(self.reservations, key, decode_reservation(value) if value else None)
        elif table == "victims":
            _put(self.victims, key, msgspec.json.decode(value, type=Victim) if value else None)
        elif (table, key) == ("versions", "aggregates"):
            self.aggregates_version = value.decode()

    def _apply_facts(self, name: str, facts: bytes) -> None:
        try:
            if facts:
                return self.put_node(name, facts)
        except msgspec.DecodeError as error:
            LOG.error("Skipping the node %r, whose stored report cannot be read: %s", name, error)
        return self.remove_node(name)


def _put(table: dict[str, Any], key: str, value: object) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
