"""The schema of each message and file, by the name that it has in docs/schemas."""

import copy
import inspect
from typing import get_args

import msgspec

from scheduler_daemon.agent.parts_file import Parts
from scheduler_daemon.conf import settings
from scheduler_daemon.conf.policy_file import NOT_POLICY, POLICY_SECTIONS
from scheduler_daemon.formats import payloads
from scheduler_daemon.formats.envelope import Envelope, Message
from scheduler_daemon.formats.fleet_file import FileInstance, FileReservation, FleetFile
from scheduler_daemon.formats.request_file import RequestedInstances
from scheduler_daemon.formats.request_spec import SHORT_NAMES
from scheduler_daemon.formats.wire_requests import ClaimArguments, ReleaseArguments, SelectArguments
from scheduler_daemon.formats.wire_selections import HostData, SelectionData
from scheduler_daemon.messaging.notifications import Shortage
from scheduler_daemon.model import errors
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.ledger_events import LedgerEvent
from scheduler_daemon.model.move_plan import PlannedMove
from scheduler_daemon.model.node import Aggregate, Instance
from scheduler_daemon.model.request import Flavor, ReplyTo, RequestSpec
from scheduler_daemon.model.topology import Inventory
from tools.schemas.building import Builder, any_of, list_of, nova_object, record

TEXT, NULL = {"type": "string"}, {"type": "null"}


def schemas():
    wire = Builder()
    messages = _requests(wire) | _replies(wire) | {"notification": ("A notification", _notification(wire))}
    files = _files(file := Builder(is_file=True))
    return {
        **{name: wire.document(*each) for name, each in messages.items()},
        **{name: file.document(*each) for name, each in files.items()},
    }


def _short_spec(build):
    """Return the definition of a request in its plain form, where some keys have a second, shorter name."""
    spec = build.fields(RequestSpec)
    keys = spec["properties"]
    keys["scheduler_hints"]["additionalProperties"] = any_of(
        {"type": ["string", "number", "boolean"]}, {"type": "array"}
    )
    keys |= {short: keys[long] for short, long in SHORT_NAMES.items()}
    return spec


def _with(schema, required=None, **optional):
    more = record(required, optional)
    return schema | {
        "properties": schema["properties"] | more["properties"],
        "required": schema.get("required", []) + more["required"],
    }


def _select_arguments(build):
    _short_spec(build)["additionalProperties"] = False  # the daemon refuses those that look misspelt
    spec = any_of(build.of(RequestSpec), nova_object("RequestSpec"), NULL)
    legacy = {"request_spec": {"type": ["object", "null"]}, "filter_properties": {"type": ["object", "null"]}}
    arguments = _with(
        build.fields(SelectArguments), spec_obj=spec, reply_to=build.of(ReplyTo | None), **legacy
    )
    return arguments | any_of({"required": ["spec_obj"]}, {"required": ["request_spec"]})


def _requests(build):
    context = {
        f"_context_{name}": any_of(each, NULL) for name, each in build.fields(Context)["properties"].items()
    }
    aggregate = any_of(build.of(Aggregate), nova_object("Aggregate"))
    spec = any_of(build.of(RequestSpec), nova_object("RequestSpec"))
    return {
        "envelope": ("The body of every AMQP message", build.fields(Envelope)),
        "request": (
            "A call or a cast, inside the envelope",
            _with(build.fields(Message), **context)
            | {"dependentRequired": {"_msg_id": ["_reply_q"], "_reply_q": ["_msg_id"]}},
        ),
        "request.select_destinations": ("The args of select_destinations", _select_arguments(build)),
        "request.claim": ("The args of claim", _with(build.fields(ClaimArguments), {"spec_obj": spec})),
        "request.release": ("The args of release", build.fields(ReleaseArguments)),
        "request.update_aggregates": (
            "The args of update_aggregates",
            record({"aggregates": any_of(list_of(aggregate), nova_object("AggregateList"))}),
        ),
        "request.delete_aggregate": ("The args of delete_aggregate", record({"aggregate": aggregate})),
    }


def _replies(build):
    selections = any_of(
        list_of(list_of(nova_object("Selection", build.of(SelectionData)))), list_of(build.of(HostData))
    )
    result = any_of(selections, {"type": ["boolean", "null"]}, record({"service": TEXT, "arg": {}}))
    reply = record(
        {
            "_msg_id": build.of(str | None),
            "result": result,
            "failure": build.of(str | None),
            "ending": build.of(bool),
        }
    )
    ours = [
        name
        for name, each in inspect.getmembers(errors, inspect.isclass)
        if issubclass(each, errors.SchedulerError)
    ]
    uuids = {"instance_uuids": build.of(list[str] | None)}
    return {
        "reply": ("The answer to a call, inside the envelope", reply),
        "reply.select_destinations": ("The result of select_destinations", selections),
        "reply.failure": (
            "What the JSON text in a reply's failure holds",
            record({"class": TEXT | {"examples": ours}, "module": TEXT, "message": TEXT}),
        ),
        "reply.destinations_selected": (
            "The args of the cast that tells of a success",
            record(uuids | {"selections": selections}),
        ),
        "reply.scheduling_failed": (
            "The args of the cast that tells of a failure",
            record(uuids | {"reason": TEXT}),
        ),
    }


def _notification(build):
    shortage = record({name: build.of(kind) for name, kind in Shortage.__annotations__.items()})
    forms = {
        "select_destinations.start": any_of(
            build.of(payloads.StartPayload), nova_object("RequestSpecPayload")
        ),
        "select_destinations.end": any_of(build.of(payloads.EndPayload), nova_object("RequestSpecPayload")),
        "select_destinations.error": any_of(
            build.of(payloads.ErrorPayload), nova_object("RequestSpecPayload", record({"reason": TEXT}))
        ),
        "capacity.low": any_of(shortage, nova_object("CapacityPayload", shortage)),
    }
    for kind in get_args(LedgerEvent):
        event = build.fields(kind)
        del event["properties"]["event"]  # it is sent as the event_type
        event["required"].remove("event")
        forms[kind.__struct_config__.tag] = any_of(
            build.of(kind), nova_object("LedgerEventPayload", build.of(kind))
        )
    common = dict.fromkeys(("message_id", "publisher_id", "timestamp"), TEXT)
    keys = common | {
        "event_type": TEXT,
        "priority": {"enum": ["INFO", "WARN", "ERROR"]},
        "payload": {"type": "object"},
    }
    cases = [
        record({"event_type": {"const": f"scheduler.{name}"}, "payload": each})
        for name, each in forms.items()
    ]
    return record(keys, {"_context_request_id": TEXT}, oneOf=cases)


def _files(build):
    spec, fleet = _short_spec(build), build.fields(FleetFile)
    inventory = build.fields(Inventory)
    build.definitions["Inventory"] = any_of(inventory["properties"][Inventory.bare_field], inventory)
    # An instance's sizes are known, so the request that booted it needs no flavor.
    sizeless = spec | {
        "required": [],
        "properties": spec["properties"] | {"flavor": build.fields(Flavor) | {"required": []}},
    }
    build.definitions["BootRequest"] = sizeless
    build.fields(FileInstance)["properties"]["request"] = {"$ref": "#/$defs/BootRequest"}
    build.fields(FileReservation)["properties"]["request"] = build.of(RequestSpec)
    short = _with(copy.deepcopy(spec), **build.fields(RequestedInstances)["properties"])
    del short["properties"]["num_instances"], short["properties"]["instance_uuid"]
    move = build.fields(PlannedMove) | {"additionalProperties": True}
    files = {
        "fleet-file": ("A fleet file or a dump", fleet),
        "instance-file": ("One instance, for the agent", build.fields(Instance)),
        "parts-file": ("A node's cells, devices and providers, for the agent", build.fields(Parts)),
        "policy-file": ("A policy file", _policy(build)),
        "plan-file": ("A plan of moves", record({"moves": list_of(move)})),
    }
    for_editors = {"$schema": TEXT}
    request = any_of(_with(short, **for_editors), _select_arguments(build))
    return {name: (title, _with(schema, **for_editors)) for name, (title, schema) in files.items()} | {
        "request-file": ("One request", request)
    }


def _policy(build):
    sections = {}
    for field in msgspec.structs.fields(settings.Settings):
        if field.name in POLICY_SECTIONS:
            options = build.fields(field.type)["properties"]
            # Templates write numbers and lists as text.
            kept = {name: any_of(each, TEXT) for name, each in options.items() if name not in NOT_POLICY}
            sections[field.name] = record(optional=kept, additionalProperties=False)
    return record(optional=sections, additionalProperties=False)
