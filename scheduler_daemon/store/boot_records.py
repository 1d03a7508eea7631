from collections.abc import Collection
from typing import NamedTuple

import msgspec

from scheduler_daemon.model.boot_record import BootRecord, Placed, boot_request
from scheduler_daemon.model.fields import canonical_json
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.digests import digest_of


class PackedRequest(NamedTuple):
    digest: str
    basis: str  # a digest of the part that Nova keeps too, which tells a claim's fuller copy from a stale one
    text: str


class _Stored(msgspec.Struct, gc=False):
    request: str = ""
    placed: Placed | None = None
    before: "_Stored | None" = None


_decode_record = msgspec.json.Decoder(_Stored).decode
_decode_request = msgspec.json.Decoder(RequestSpec).decode


def pack_request(spec: RequestSpec) -> PackedRequest:
    request = boot_request(spec)
    text = canonical_json(request).decode()
    return PackedRequest(
        digest_of(text), digest_of(request.flavor, request.image.id, request.availability_zone), text
    )


def read_boot_records(store: Store, claimed: Collection[str]) -> dict[str, BootRecord]:
    """Return each instance's record. While it is `claimed` for a move, that is the one from before."""
    return _records(store, store.scan("boot_records"), claimed)


def read_boot_record(store: Store, uuid: str) -> BootRecord | None:
    return _records(store, store.get_many("boot_records", [uuid]), store.get_many("claims", [uuid])).get(uuid)


def _records(store: Store, packed: dict[str, bytes], claimed: Collection[str]) -> dict[str, BootRecord]:
    stored = {uuid: _decode_record(each) for uuid, each in packed.items()}
    stored |= {uuid: before for uuid in claimed if uuid in stored and (before := stored[uuid].before)}
    texts = store.get_many("requests", sorted({each.request for each in stored.values()}))
    requests = {digest: _decode_request(text) for digest, text in texts.items()}
    return {uuid: BootRecord(requests.get(each.request), each.placed) for uuid, each in stored.items()}


def sweep_boot_records(store: Store) -> None:
    while store.run("sweep_records", bool):
        pass
