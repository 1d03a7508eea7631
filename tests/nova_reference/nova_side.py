"""Nova's configuration and request objects, with none of its services running."""

import json
import uuid
from contextlib import contextmanager
from functools import cache

import nova.conf
from nova import objects
from oslo_serialization import jsonutils

from scheduler_daemon.formats.wire_requests import parse_select_call

objects.register_all()


@cache
def _conf():
    nova.conf.CONF([], default_config_files=[], default_config_dirs=[])
    return nova.conf.CONF


@contextmanager
def configured(**sections):
    conf = _conf()
    options = [
        (name, value, None if section == "DEFAULT" else section)
        for section, values in sections.items()
        for name, value in values.items()
    ]
    for name, value, group in options:
        conf.set_override(name, value, group)
    try:
        yield conf
    finally:
        for name, _, group in options:
            conf.clear_override(name, group)


def request_spec(extra_specs=(), properties=(), flavor=(), image=(), **fields):
    sizes = {"name": "small", "vcpus": 1, "memory_mb": 1024, "root_gb": 10, "ephemeral_gb": 0, "swap": 0}
    image = {"id": str(uuid.UUID(int=1)), "name": "debian", "disk_format": "qcow2", **dict(image)}
    unused = [
        *("availability_zone", "force_hosts", "force_nodes", "ignore_hosts", "instance_group", "limits"),
        *("numa_topology", "pci_requests", "requested_destination", "retry"),
    ]
    defaults = {
        **dict.fromkeys(unused),
        "flavor": objects.Flavor(**{**sizes, **dict(flavor)}, extra_specs=dict(extra_specs)),
        "image": objects.ImageMeta(**image, properties=objects.ImageMetaProps.from_dict(dict(properties))),
        "instance_uuid": str(uuid.uuid4()),
        "num_instances": 1,
        "project_id": "alpha",
        "user_id": "user",
        "is_bfv": False,
        "scheduler_hints": {},
        "request_level_params": objects.RequestLevelParams(),
    }
    return objects.RequestSpec(**defaults | fields)


def our_call(spec):
    """The request as it reaches us over the wire."""
    arguments = {"spec_obj": spec.obj_to_primitive(), "instance_uuids": [spec.instance_uuid]}
    return parse_select_call(json.loads(jsonutils.dumps(arguments)))
