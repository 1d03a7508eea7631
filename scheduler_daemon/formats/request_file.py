import uuid
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from scheduler_daemon.formats import typed
from scheduler_daemon.formats.documents import Document, read_documents
from scheduler_daemon.formats.request_spec import parse_spec
from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.formats.wire_requests import parse_select_call
from scheduler_daemon.model.fields import InstanceCount
from scheduler_daemon.model.request import InstanceUuids, SelectCall

_CALL_ARGUMENTS = (
    "spec_obj",
    "request_spec",
    "filter_properties",
    "instance_uuids",
    "return_objects",
    "return_alternates",
    "reply_to",
)


class RequestedInstances(Struct):
    count: InstanceCount | None = None
    instance_uuids: InstanceUuids | None = None


def parse_short_request(data: Any, source: str) -> SelectCall:
    keys = RequestedInstances.__struct_fields__
    spec = parse_spec(data, (), source, keys)
    for key, instead in (("num_instances", "count"), ("instance_uuid", "instance_uuids")):
        if key in data:
            raise FieldError((key,), f"unknown key; did you mean {instead}?")
    asked = typed.parse({key: data.get(key) for key in keys}, RequestedInstances, source=source)
    uuids = asked.instance_uuids or [str(uuid.uuid4()) for _ in range(asked.count or 1)]
    if asked.count not in (None, len(uuids)):
        raise FieldError(("count",), f"is {asked.count}, but instance_uuids lists {len(uuids)}")
    try:
        return SelectCall(
            structs.replace(spec, instance_uuid=uuids[0].lower(), num_instances=len(uuids)), uuids
        )
    except ValueError as error:
        raise FieldError((), str(error)) from None


def read_request_file(path: str | Path) -> list[SelectCall]:
    return [_request(document) for document in read_documents(path)]


def _request(document: Document) -> SelectCall:
    data: Any = document.data
    with document.naming_the_place():
        if not (isinstance(data, dict) and ("spec_obj" in data or "request_spec" in data)):
            return parse_short_request(data, document.syntax)
        for key in data:
            if key not in _CALL_ARGUMENTS:
                raise FieldError((key,), f"unknown key{typed.suggestion(key, _CALL_ARGUMENTS)}")
        return parse_select_call(typed.untyped(data) if document.syntax == "yaml" else data)
