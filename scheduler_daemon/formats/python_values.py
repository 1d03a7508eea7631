"""A program's own values become plain data here, so that they can be checked as a file's are."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from scheduler_daemon.formats.typed import MAX_DEPTH, FieldError, Place, untyped


def plain_data(value: object, place: Place) -> Any:
    """Return what JSON could hold: a UUID as text, a struct or a mapping as a dict, a set as a list."""
    try:
        data = msgspec.to_builtins(value, str_keys=True, builtin_types=[bytes], enc_hook=_simpler)
    except (TypeError, RecursionError):
        for key, part in _parts(value) if len(place) < MAX_DEPTH else ():
            plain_data(part, (*place, key))  # raises, with the deeper place
        raise FieldError(place, f"cannot send this {type(value).__name__}") from None
    return untyped(data, place)


def _simpler(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return value.tolist()
    if isinstance(value, str):  # a subclass
        return str.__str__(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError


def _parts(value: object) -> Iterable[tuple[str | int, object]]:
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return ((str(key), part) for key, part in value.items())
    return enumerate(value) if isinstance(value, list | tuple | set) else ()
