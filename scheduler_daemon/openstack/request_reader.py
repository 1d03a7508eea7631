"""Nova keeps what each instance was booted with. Plans of moves need that, but no request waits for it."""

import json
import logging
import threading
from collections.abc import Iterable
from itertools import islice

from scheduler_daemon.formats.wire_requests import parse_spec_argument
from scheduler_daemon.model.text import printable
from scheduler_daemon.openstack.api_tables import ApiTables
from scheduler_daemon.openstack.node_reader import UNREADABLE
from scheduler_daemon.openstack.pacer import Pacer
from scheduler_daemon.openstack.poller import Poller
from scheduler_daemon.store.boot_records import PackedRequest, pack_request
from scheduler_daemon.store.sync import Lease

LOG = logging.getLogger(__name__)

_BATCH = 100
_SHARE = 0.25  # of the time


class RequestReader(Poller):
    def __init__(self, lease: Lease, api: ApiTables) -> None:
        super().__init__("Nova's request_specs")
        self._lease, self._api, self._pacer = lease, api, Pacer(_SHARE, burst=0.5)
        self._wanted: dict[str, object] = {}  # by instance, a token that shows if it has been asked for again
        self._lock = threading.Lock()

    def read_soon(self, instances: Iterable[str]) -> None:
        with self._lock:
            self._wanted |= dict.fromkeys(instances, object())

    def step(self) -> bool:
        with self._lock:
            batch = dict(islice(self._wanted.items(), _BATCH * self._pacer.is_due))
        if not batch:
            return False
        with self._pacer.working():
            packed = {uuid: _packed(uuid, text) for uuid, text in self._api.request_specs(batch).items()}
            self._lease.write_requests({uuid: each for uuid, each in packed.items() if each})
        with self._lock:
            for uuid, token in batch.items():
                if self._wanted[uuid] is token:
                    del self._wanted[uuid]
        return True


def _packed(uuid: str, text: str) -> PackedRequest | None:
    try:
        return pack_request(parse_spec_argument({"spec_obj": json.loads(text)}))
    except UNREADABLE as error:
        LOG.warning("Cannot read the request of %s: %s", uuid, printable(str(error)[:300]))
        return None
