"""The JSON policy file, whose options stand in for those of the config."""

import msgspec

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.formats import typed
from scheduler_daemon.formats.documents import read_document
from scheduler_daemon.formats.typed import FieldError

_SECTIONS = ("filter_scheduler", "metrics", "scheduler")
_NOT_POLICY = ("workers", "json_config_location")


def with_policy_file(settings: Settings) -> Settings:
    """`settings`, with the policy file that they name laid over them."""
    if not settings.scheduler.json_config_location:
        return settings
    document = read_document(settings.scheduler.json_config_location)
    merged = msgspec.to_builtins(settings)
    with document.naming_the_place():
        if not isinstance(document.data, dict):
            raise FieldError((), 'expected sections, as in {"filter_scheduler": {...}}')
        for section, options in document.data.items():
            if section not in _SECTIONS:
                hint = typed.suggestion(section, _SECTIONS) or f"; expected {', '.join(_SECTIONS)}"
                raise FieldError((section,), f"not a policy section{hint}")
            if not isinstance(options, dict):
                raise FieldError((section,), "expected a mapping of options")
            for key, value in options.items():
                if key in _NOT_POLICY:
                    raise FieldError((section, key), "can be set only in the config file")
                merged[section][key] = _as_in_a_config_file(value, merged[section].get(key))
        return typed.parse(merged, Settings, source="yaml")


def _as_in_a_config_file(value: object, current: object) -> object:
    """Templates write "-1.0" and "A,B" for numbers and lists."""
    if not isinstance(value, str) or isinstance(current, str):
        return value
    if isinstance(current, list):
        return [item.strip() for item in value.split(",") if item.strip()]
    return typed.Unquoted(value)
