"""Request files: the short form that people write, or the arguments of a recorded call."""

import uuid
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, field, structs

from scheduler_daemon.formats import typed
from scheduler_daemon.formats.documents import Document, read_documents
from scheduler_daemon.formats.image_properties import with_current_names
from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.formats.wire_requests import parse_select_call
from scheduler_daemon.model.fields import InstanceCount, Label, Name
from scheduler_daemon.model.request import (
    Destination,
    Flavor,
    Image,
    InstanceUuids,
    RequestSpec,
    SelectCall,
    ServerGroup,
)

_CALL_ARGUMENTS = (
    "spec_obj",
    "request_spec",
    "filter_properties",
    "instance_uuids",
    "return_objects",
    "return_alternates",
    "reply_to",
)


class ShortRequest(Struct, kw_only=True):
    flavor: Flavor
    count: InstanceCount | None = None
    instance_uuids: InstanceUuids | None = None
    image: Image = field(default_factory=Image)
    boot_from_volume: bool = False
    availability_zone: Label | None = None
    destination: Destination | None = None
    ignore_hosts: list[Name] = []
    group: ServerGroup | None = None
    hints: dict[str, list[str]] = {}
    project_id: Label | None = None
    user_id: Label | None = None

    def to_call(self) -> SelectCall:
        uuids = self.instance_uuids or [str(uuid.uuid4()) for _ in range(self.count or 1)]
        if self.count not in (None, len(uuids)):
            raise FieldError(("count",), f"is {self.count}, but instance_uuids lists {len(uuids)}")
        zone, host, node = _split_zone(self.availability_zone or "")
        new_spec = partial(
            RequestSpec,
            flavor=self.flavor,
            image=structs.replace(self.image, properties=with_current_names(self.image.properties)),
            instance_uuid=uuids[0],
            num_instances=len(uuids),
            project_id=self.project_id,
            user_id=self.user_id,
            availability_zone=zone or None,
            force_hosts=[host] if host else [],
            force_nodes=[node] if node else [],
            requested_destination=self.destination,
            ignore_hosts=self.ignore_hosts,
            instance_group=self.group,
            scheduler_hints=self.hints,
            is_bfv=self.boot_from_volume,
        )
        try:
            return SelectCall(new_spec(), uuids)
        except ValueError as error:
            raise FieldError((), str(error)) from None


def _split_zone(text: str) -> tuple[str, str, str]:
    parts = text.split(":")
    if len(parts) > 3 or (len(parts) > 1 and not parts[-1]):
        raise FieldError(("availability_zone",), "expected ZONE, ZONE:HOST, ZONE:HOST:NODE or ZONE::NODE")
    zone, host, node = [*parts, "", ""][:3]
    return zone, host, node


def read_request_file(path: str | Path) -> list[SelectCall]:
    """Every request in a file. Instances that a short request does not name get new UUIDs."""
    return [_request(document) for document in read_documents(path)]


def _request(document: Document) -> SelectCall:
    data: Any = document.data
    with document.naming_the_place():
        if not (isinstance(data, dict) and ("spec_obj" in data or "request_spec" in data)):
            return document.parse(ShortRequest).to_call()
        for key in data:
            if key not in _CALL_ARGUMENTS:
                raise FieldError((key,), f"unknown key{typed.suggestion(key, _CALL_ARGUMENTS)}")
        return parse_select_call(typed.untyped(data) if document.syntax == "yaml" else data)
