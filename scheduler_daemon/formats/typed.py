"""Plain data becomes typed values here, with errors that say where the fault is."""

import difflib
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec

T = TypeVar("T")
Place = tuple[str | int, ...]

MAX_DEPTH = 32

_NULLS = {"", "~", "null"}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WHOLE = re.compile(r"[-+]?[0-9][0-9_]{0,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_EXPECTED: dict[Any, str] = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclass(frozen=True, slots=True)
class Unquoted:
    """This is a YAML scalar as it was typed. Only the field that it lands in says whether `010` is text."""

    text: str


class FieldError(Exception):
    def __init__(self, place: Place, problem: str) -> None:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{_plain(step)}" for step in place)
        super().__init__(f"{path.removeprefix('.')}: {problem}" if place else problem)
        self.place = place
        self.problem = problem


def parse(data: object, kind: type[T], place: Place = (), *, source: str = "wire") -> T:
    """Check `data` against `kind`.

    On the "wire", unknown fields are skipped. In "plain" data, which a program has written by hand, they are
    skipped unless they look misspelt. In "json" and "yaml", which people write, they are errors, and a number
    may stand for text.
    """
    return cast(T, _Parser(source).value(data, kind, place))


def refuse_unknown_key(key: str, known: Collection[str], place: Place, source: str) -> None:
    if source in ("json", "yaml") or (source == "plain" and suggestion(key, known, 0.85)):
        raise FieldError((*place, key), f"unknown key{suggestion(key, known)}")


def suggestion(word: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Return the end of an error message that offers the nearest known word, if one is near."""
    by_case = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower()[:100], by_case, n=1, cutoff=likeness)
    return f"; did you mean {by_case[near[0]]}?" if near else ""


def untyped(data: object, place: Place = ()) -> Any:
    """Return free-form data with its YAML scalars resolved, and checked to be storable as JSON."""
    if len(place) > MAX_DEPTH:
        raise FieldError(place[:4], f"nested more than {MAX_DEPTH} deep")
    if isinstance(data, Unquoted):
        data = _guess(data.text)
    if isinstance(data, dict):
        return {str(key): untyped(value, (*place, str(key))) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [untyped(value, (*place, index)) for index, value in enumerate(data)]
    if isinstance(data, float) and not math.isfinite(data):
        raise FieldError(place, "expected a finite number")
    if isinstance(data, str) and not data.isascii() and re.search("[\ud800-\udfff]", data):
        raise FieldError(place, "expected valid Unicode text")
    return data


def _guess(text: str) -> object:
    if text.lower() in _NULLS:
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = _number(text)
    # YAML writes 1e-05 as 1.0e-05.
    return (
        number if str(number) in (text, text.replace(".0e", "e")) else text
    )  # 010 and 1.10 stay as they were typed


def _number(text: str) -> object:
    if _WHOLE.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _DECIMAL.fullmatch(text) else text


def _plain(text: str) -> str:
    return text if text.isprintable() and len(text) <= 80 else ascii(text[:80])


def is_null(data: object) -> bool:
    return data is None or (isinstance(data, Unquoted) and data.text.lower() in _NULLS)


def _describe(data: object) -> str:
    if isinstance(data, Unquoted):
        data = data.text or None
    if isinstance(data, str) and (len(data) > 64 or "://" in data):
        return "other text"  # a URL may hold a password
    if isinstance(data, dict | list | tuple):
        return "a mapping" if isinstance(data, dict) else "a list"
    if isinstance(data, int) and abs(data) > 10**30:
        return "a huge number"
    return "nothing" if data is None else repr(data)


@cache
def _unpack(kind: Any) -> tuple[Any, Any, msgspec.Meta, bool]:
    optional = get_origin(kind) in (Union, UnionType)
    if optional:
        (kind,) = (member for member in get_args(kind) if member is not NoneType)
    base, limits = get_args(kind)[:2] if get_origin(kind) is Annotated else (kind, msgspec.Meta())
    return kind, base, limits, optional


@cache
def _fields(kind: type[msgspec.Struct]) -> Mapping[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


@cache
def _struct_in(kind: Any) -> bool:
    _, base, _, _ = _unpack(kind)
    if get_origin(base) in (list, dict):
        return _struct_in(get_args(base)[-1])
    return isinstance(base, type) and issubclass(base, msgspec.Struct)


def _has_unknown_key(data: object, kind: Any) -> bool:
    _, base, _, _ = _unpack(kind)
    if isinstance(data, list):
        return any(_has_unknown_key(item, get_args(base)[0]) for item in data)
    if not isinstance(data, dict):
        return False
    if get_origin(base) is dict:
        return any(_has_unknown_key(item, get_args(base)[1]) for item in data.values())
    fields = _fields(base)
    return not data.keys() <= fields.keys() or any(
        _has_unknown_key(data[name], fields[name].type) for name in _nested_fields(base) if name in data
    )


@cache
def _nested_fields(kind: type[msgspec.Struct]) -> list[str]:
    return [name for name, field in _fields(kind).items() if _struct_in(field.type)]


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.by_hand = source in ("json", "yaml")
        self.yaml = source == "yaml"

    def value(self, data: object, kind: Any, place: Place, *, as_typed: bool = False) -> Any:
        kind, base, limits, optional = _unpack(kind)
        if base is object:
            return data  # the caller parses it further
        if base is Any:
            return untyped(data, place)
        if optional and is_null(data):
            return None
        if get_origin(base) in (list, Sequence):
            return self._list(data, get_args(base)[0], limits, place, as_typed)
        if get_origin(base) is dict:
            key_kind, value_kind = get_args(base)
            return {
                self._key(key, key_kind, place): self.value(
                    item, value_kind, (*place, str(key)), as_typed=True
                )
                for key, item in self._mapping(data, place).items()
            }
        if _struct_in(base):
            return self._struct(data, base, place)
        return self._scalar(data, kind, place, as_typed)

    def _key(self, key: object, kind: Any, place: Place) -> Any:
        try:
            return self._scalar(Unquoted(str(key)), kind, place, as_typed=True)
        except FieldError as error:
            raise FieldError((*place, str(key)), f"bad key: {error.problem}") from None

    def _mapping(self, data: object, place: Place) -> dict[str, object]:
        if not isinstance(data, dict):
            raise FieldError(place, f"expected a mapping, got {_describe(data)}")
        return data

    def _list(self, data: object, kind: Any, limits: msgspec.Meta, place: Place, as_typed: bool) -> list[Any]:
        if as_typed and kind is str and not isinstance(data, list | dict):
            data = [data]  # a scheduler hint with one value
        if not isinstance(data, list | tuple):
            raise FieldError(place, f"expected a list, got {_describe(data)}")
        if limits.min_length and not data:
            raise FieldError(place, "must not be empty")
        if limits.max_length and len(data) > limits.max_length:
            raise FieldError(place, f"has {len(data)} items; the limit is {limits.max_length}")
        return [self.value(item, kind, (*place, index), as_typed=as_typed) for index, item in enumerate(data)]

    def _struct(self, data: object, kind: type[msgspec.Struct], place: Place) -> msgspec.Struct:
        if not self.yaml:
            # msgspec is far quicker, but cannot name a key; the walk below runs only where it objects.
            try:
                converted = msgspec.convert(data, kind)
                if self.source == "wire" or not _has_unknown_key(data, kind):
                    return converted
            except (msgspec.ValidationError, UnicodeError):
                pass
        fields = _fields(kind)
        if (bare_field := getattr(kind, "bare_field", None)) and not isinstance(data, dict):
            return kind(self.value(data, fields[bare_field].type, place))
        values = {}
        for key, item in self._mapping(data, place).items():
            if key in fields:
                if fields[key].required or not is_null(item):
                    values[key] = self.value(item, fields[key].type, (*place, key))
            else:
                refuse_unknown_key(str(key), fields, place, self.source)
        for name, field in fields.items():
            if field.required and name not in values:
                raise FieldError((*place, name), "is required")
        try:
            return kind(**values)
        except ValueError as error:
            raise FieldError(place, str(error)) from None

    def _scalar(self, data: object, kind: Any, place: Place, as_typed: bool) -> Any:
        _, base, limits, _ = _unpack(kind)
        value = data
        if isinstance(data, Unquoted):
            if base is bool:
                value = _TRUTHS.get(data.text.lower())
            elif base in (int, float):
                value = _number(data.text)
            else:
                value = data.text if as_typed or not is_null(data) else None
        elif base is str and isinstance(data, int | float) and (as_typed or self.by_hand):
            value = str(untyped(data, place)).lower()
        if base is int and self.by_hand and isinstance(value, float) and value.is_integer():
            value = int(value)
        try:
            return msgspec.convert(untyped(value, place) if isinstance(value, str) else value, kind)
        except msgspec.ValidationError:
            choices = f"one of {', '.join(get_args(base))}" if get_origin(base) is Literal else None
            expected = choices or limits.description or _EXPECTED[base]
            quoted = (
                self.by_hand and base in (int, float) and isinstance(data, str) and _DECIMAL.fullmatch(data)
            )
            hint = "; drop the quotes" if quoted else ""
            raise FieldError(place, f"expected {expected}, got {_describe(data)}{hint}") from None
