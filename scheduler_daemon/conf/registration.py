import copy
import socket
from functools import cache
from typing import Any, Literal, get_args, get_origin

import msgspec
from oslo_config import cfg
from oslo_log import _options as log_options
from oslo_messaging import opts as messaging_options
from oslo_messaging._metrics import client as metrics

from scheduler_daemon.conf.settings import Settings

DEFAULT = "DEFAULT"

# Where a library's default does not suit a scheduler.
LIBRARY_DEFAULTS: dict[tuple[str, str], Any] = {
    (DEFAULT, "control_exchange"): "nova",
    # Decisions take turns on one mirror, so more threads would only take requests from idle workers.
    (DEFAULT, "executor_thread_pool_size"): 4,
    ("oslo_messaging_notifications", "driver"): ["messagingv2"],
    ("oslo_messaging_rabbit", "rabbit_qos_prefetch_count"): 4,
    # A reply to a caller that has gone would otherwise hold a thread for a minute.
    ("oslo_messaging_rabbit", "kombu_missing_consumer_retry_timeout"): 0,
}

_LIBRARY_HELP = {
    (DEFAULT, "transport_url"): "The broker: rabbit://USER:PASSWORD@HOST:PORT/VHOST. Write $$ for a $.",
    (DEFAULT, "control_exchange"): "The exchange that conductors send to.",
    (
        DEFAULT,
        "executor_thread_pool_size",
    ): "Requests that one worker has in hand at once; 12 in a Nova cloud.",
    (DEFAULT, "rpc_response_timeout"): "Client: seconds to wait for a reply.",
    (DEFAULT, "debug"): "Log in detail.",
    (DEFAULT, "log_file"): "Log to this file, not to the terminal or the journal.",
    ("oslo_messaging_notifications", "driver"): "How notifications are sent; noop turns them off.",
    ("oslo_messaging_notifications", "topics"): "Topics for the unversioned payload.",
    (
        "oslo_messaging_rabbit",
        "rabbit_qos_prefetch_count",
    ): "Requests that the broker sends ahead to a worker.",
    ("oslo_messaging_rabbit", "rabbit_quorum_queue"): "Use quorum queues; conductors must agree.",
    ("oslo_messaging_rabbit", "kombu_missing_consumer_retry_timeout"): "Seconds to go on offering a reply.",
}

_OPTION_TYPES: dict[Any, Any] = {bool: cfg.BoolOpt, int: cfg.IntOpt, float: cfg.FloatOpt, list: cfg.ListOpt}


def section_of(settings_field: str) -> str:
    return DEFAULT if settings_field == "general" else settings_field


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [
        (section_of(section.name), [_option(field) for field in msgspec.structs.fields(section.type)])
        for section in msgspec.structs.fields(Settings)
    ]


def _option(field: msgspec.structs.FieldInfo) -> cfg.Opt:
    kind, *notes = get_args(field.type)
    default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    details: dict[str, Any] = {"default": None if default == "" else default, "help": notes[-1].title}
    make = _OPTION_TYPES.get(get_origin(kind) or kind, cfg.StrOpt)
    if get_origin(kind) is Literal:
        details["choices"] = get_args(kind)
    if field.name == "host":
        details |= {"default": socket.gethostname(), "sample_default": "<the machine's host name>"}
    if field.name in ("available_filters", "alias", "reserved_huge_pages"):
        make = cfg.MultiStrOpt  # as in Nova: one line for each
    option: cfg.Opt = make(field.name, secret=field.name.endswith(("url", "password")), **details)
    return option


def list_sample_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """List our options for the sample generator, and the few of the libraries' that a deployment needs."""
    sample = dict(list_opts())
    for (section, name), text in _LIBRARY_HELP.items():
        option = copy.copy(known_options()[section][name])
        option.default = LIBRARY_DEFAULTS.get((section, name), option.default)
        option.help, option.deprecated_opts = text, []
        sample.setdefault(section, []).append(option)
    return list(sample.items())


@cache
def known_options() -> dict[str, dict[str, cfg.Opt]]:
    known: dict[str, dict[str, cfg.Opt]] = {}
    # oslo.messaging 16 reads these options from every config, but does not list them.
    known["oslo_messaging_metrics"] = {each.dest: each for each in metrics.oslo_messaging_metrics}
    for section, options in [*list_opts(), *messaging_options.list_opts(), *log_options.list_opts()]:
        known.setdefault(str(section or DEFAULT), {}).update({option.dest: option for option in options})
    return known
