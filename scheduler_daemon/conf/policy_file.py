import msgspec

from scheduler_daemon.conf.ini import list_items
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.formats import typed
from scheduler_daemon.formats.documents import Document, read_document
from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.model.errors import InvalidInput

POLICY_SECTIONS = ("filter_scheduler", "metrics", "scheduler")
NOT_POLICY = ("workers", "json_config_location")


def with_policy_file(settings: Settings) -> Settings:
    """Return `settings` with the policy file that they name laid over them."""
    path = settings.scheduler.json_config_location
    return overlaid(settings, read_policy_file(path) if path else None)


def read_policy_file(path: str) -> Document:
    document = read_document(path)
    if document.syntax != "json":
        # Half of a YAML file is often valid, and would be taken for the whole.
        raise InvalidInput(f"{path}: expected JSON")
    return document


def overlaid(settings: Settings, document: Document | None) -> Settings:
    if document is None:
        return settings
    merged = msgspec.to_builtins(settings)
    with document.naming_the_place():
        if not isinstance(document.data, dict):
            raise FieldError((), 'expected sections, as in {"filter_scheduler": {...}}')
        for section, options in document.data.items():
            if section not in POLICY_SECTIONS:
                hint = (
                    typed.suggestion(section, POLICY_SECTIONS) or f"; expected {', '.join(POLICY_SECTIONS)}"
                )
                raise FieldError((section,), f"not a policy section{hint}")
            if not isinstance(options, dict):
                raise FieldError((section,), "expected a mapping of options")
            for key, value in options.items():
                if key in NOT_POLICY:
                    raise FieldError((section, key), "can be set only in the config file")
                merged[section][key] = _as_in_a_config_file(value, merged[section].get(key))
        return typed.parse(merged, Settings, source="yaml")


def _as_in_a_config_file(value: object, current: object) -> object:
    """Templates write "-1.0" and "A,B" for numbers and lists."""
    if not isinstance(value, str) or isinstance(current, str):
        return value
    if isinstance(current, list):
        return list_items(value)
    return typed.Unquoted(value)
