import re
import uuid
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, json, to_builtins

MAX_AMOUNT = 2**31 - 1  # Placement's limit; sums of these also stay exact in Lua
MAX_NAME = 255  # characters
MAX_INSTANCES = 10_000  # in one request, and on one node

# A description is what an error says that the value should have been.
Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT, description=f"a whole number from 0 to {MAX_AMOUNT}")]
Positive = Annotated[int, Meta(ge=1, le=MAX_AMOUNT, description=f"a whole number from 1 to {MAX_AMOUNT}")]
Signed = Annotated[
    int, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT, description=f"a whole number within ±{MAX_AMOUNT}")
]
InstanceCount = Annotated[
    int, Meta(ge=1, le=MAX_INSTANCES, description=f"a whole number from 1 to {MAX_INSTANCES}")
]
Ratio = Annotated[float, Meta(gt=0, le=10_000, description="a number above 0, up to 10000")]
Reading = Annotated[float, Meta(ge=-1e30, le=1e30, description="a finite number within ±1e30")]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME, description="text of 1 to 255 characters")]
Label = Annotated[str, Meta(max_length=MAX_NAME, description="text of up to 255 characters")]
Symbol = Annotated[
    str, Meta(pattern=r"\A[A-Z0-9_]{1,255}\Z", description="a name made of capitals, digits and underscores")
]
_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
Uuid = Annotated[str, Meta(pattern=rf"\A{_UUID}\Z", description="a UUID")]
UuidOrEmpty = Annotated[str, Meta(pattern=rf"\A({_UUID})?\Z", description="a UUID")]

# Stored data holds UUIDs derived from this one, so it can never change.
_NAMESPACE = uuid.UUID("6f0c1f0e-52b5-4f0b-9d7e-3a41c8a7b9d2")


def derived_uuid(kind: str, name: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, f"{kind}:{name}"))


def lowercase_uuid(value: Any) -> Any:
    """Return a UUID, given as text or as an object, as text. Anything else is left for a check to refuse."""
    if isinstance(value, str):
        return value.lower()
    return str(value) if isinstance(value, uuid.UUID) else value


def is_uuid(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_UUID, value))


def as_list(value: Any) -> list[Any]:
    """Return a collection's items; anything else, text included, is one item."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def require_distinct(what: str, values: Iterable[str]) -> None:
    values = list(values)
    if len(set(values)) != len(values):
        ((repeated, _),) = Counter(values).most_common(1)
        raise ValueError(f"{what} {repeated!r} is listed more than once")


def canonical_json(value: object) -> bytes:
    """Equal values give equal bytes."""
    try:
        return json.encode(value, order="deterministic")
    except TypeError:  # msgspec sorts only keys that are text
        return json.encode(to_builtins(value, str_keys=True), order="deterministic")
