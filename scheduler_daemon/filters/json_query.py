"""The hint `query` is a tenant's condition on host attributes, such as [">=", "$free_ram_mb", 1024]."""

import json
import operator
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fleet.attributes import ATTRIBUTES, Repeated, attribute, listed
from scheduler_daemon.fleet.column_cache import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.formats.typed import MAX_DEPTH, suggestion
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee

MAX_QUERY_BYTES = 64 * 1024

# A tenant writes the query, so its work is bounded. A step is about one comparison of two values.
_STEPS_FOR_A_REQUEST = 2_000_000
_STEPS_FOR_A_HOST = 50
_STEPS_FOR_AN_INSTANCE = 10_000
_STEPS_IN_A_CALL = 5
_HOSTS_IN_A_STEP = 200  # whole-column work is that much cheaper

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_OPERATORS = (*_COMPARISONS, "in", "not", "or", "and")


class JsonFilter(Filter):
    """Keep hosts for which the query holds."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._under_way: WeakKeyDictionary[Request, _Evaluation] = WeakKeyDictionary()

    def guarantees(self, request: Request) -> Guarantee:
        return Guarantee.NONE if "query" in request.spec.scheduler_hints else Guarantee.ALL

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if not (text := request.get_scheduler_hint("query")):
            return None
        if request not in self._under_way:
            self._under_way[request] = _Evaluation(_parse(text), fleet)
        return self._under_way[request].answer(fleet)

    def reason(self, host: HostState, request: Request) -> str:
        return "does not match the hint query"

    def cause(self, request: Request) -> str:
        return "do not match the query"


def _refusal(problem: str) -> InvalidRequest:
    return InvalidRequest(f"Invalid request: the hint query {problem}")


def _parse(text: object) -> list[Any]:
    if not isinstance(text, str):
        raise _refusal("must be one JSON text")
    if len(text.encode()) > MAX_QUERY_BYTES:
        raise _refusal("is longer than 64 KiB")
    try:
        query = json.loads(text)
    except RecursionError:
        raise _refusal(f"is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise _refusal(f"is not valid JSON: {error}") from None
    if not isinstance(query, list):
        raise _refusal('must be a list, such as [">=", "$free_ram_mb", 1024]')
    _check(query, 1)
    return query


def _check(query: list[Any], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _refusal(f"is nested more than {MAX_DEPTH} deep")
    if query and query[0] not in _OPERATORS:
        raise _refusal(f"has the operator {str(query[0])[:40]!r}; the operators are {' '.join(_OPERATORS)}")
    for operand in query[1:]:
        if isinstance(operand, list):
            _check(operand, depth + 1)
        elif isinstance(operand, dict):
            raise _refusal("holds a mapping; an operand is a number, text or a list")
        elif _is_variable(operand) and (name := operand[1:].partition(".")[0]) not in ATTRIBUTES:
            raise _refusal(
                f"reads {name[:40]!r}, which is not a host attribute{suggestion(name, ATTRIBUTES)}"
            )


def _is_variable(operand: object) -> bool:
    return isinstance(operand, str) and operand.startswith("$")


def _apply(word: str, operands: Sequence[Any]) -> Any:
    """Apply one operator to one host's values. As in Nova, missing ones drop out, and `not` gives a list."""
    values = [operand for operand in operands if operand is not None]
    if word == "not":
        return [not value for value in values]
    if word in ("and", "or"):
        return all(values) if word == "and" else any(values)
    if len(values) < 2:
        return False
    if word == "in":
        return values[0] in values[1:]
    try:
        return all(_COMPARISONS[word](values[0], other) for other in values[1:])
    except TypeError:
        return False


class _Varying:
    def __init__(self, codes: Rows, values: Sequence[Any]) -> None:
        self.codes, self.values = codes, values

    @cached_property
    def codes_of(self) -> dict[Any, list[int]]:
        found: dict[Any, list[int]] = {}
        for code, value in enumerate(self.values):
            if not isinstance(value, list | dict):
                found.setdefault(value, []).append(code)
        return found


_Operand = Any | Column | _Varying  # a constant, or numbers that every host has, or anything else


class _Evaluation:
    def __init__(self, query: list[Any], fleet: Fleet) -> None:
        self._query, self._fleet = query, fleet
        self._steps_left = _STEPS_FOR_A_REQUEST + _STEPS_FOR_A_HOST * len(fleet)
        self._facts: dict[str, _Varying] = {}
        self._columns: dict[str, _Operand] = {}
        self._answer: Mask | None = None

    def answer(self, fleet: Fleet) -> Mask:
        if self._answer is None or self._columns:
            self._fleet, self._columns = fleet, {}
            self._steps_left += _STEPS_FOR_AN_INSTANCE
            result = self._truth(
                self._operand(self._query), lambda value: any(value) if isinstance(value, list) else value
            )
            self._answer = np.broadcast_to(result, len(fleet))
        return self._answer

    def _operand(self, operand: Any) -> _Operand:
        if not isinstance(operand, list) and not _is_variable(operand):
            self._spend(1)
            return None if operand == "" else operand
        self._spend(_STEPS_IN_A_CALL + len(self._fleet) // _HOSTS_IN_A_STEP)
        if isinstance(operand, str):
            return self._variable(operand)
        return self._operation(operand[0], operand[1:]) if operand else True

    def _variable(self, name: str) -> _Operand:
        if name not in self._facts and name not in self._columns:
            values = attribute(self._fleet, name[1:].split("."))
            if isinstance(values, Repeated):
                self._spend(len(values.column.values) * _STEPS_IN_A_CALL)
                self._facts[name] = _Varying(*values.listed())
            else:
                self._columns[name] = self._varying(values) if np.isnan(values).any() else values
        return self._facts[name] if name in self._facts else self._columns[name]

    def _operation(self, word: str, parts: list[Any]) -> _Operand:
        if word in ("and", "or"):
            # One at a time, so that a long list does not hold a column for each part.
            truths = (self._truth(self._operand(part), lambda value: _apply(word, [value])) for part in parts)
            result: Any = reduce(operator.and_ if word == "and" else operator.or_, truths, word == "and")
            return result
        operands = [self._operand(part) for part in parts]
        varying = [index for index, each in enumerate(operands) if isinstance(each, np.ndarray | _Varying)]
        if not varying:
            return _apply(word, operands)
        if word in _COMPARISONS and len(operands) > 1 and all(map(_is_plain_number, operands)):
            return reduce(operator.and_, (_COMPARISONS[word](operands[0], other) for other in operands[1:]))
        if word == "=" and len(operands) == 2 and len(varying) == 1:
            word, operands, varying = "in", [operands[varying[0]], operands[1 - varying[0]]], [0]
        if word == "in" and varying == [0] and not any(isinstance(each, list) for each in operands):
            return self._is_among(self._varying(operands[0]), operands[1:])
        return self._for_each_combination(word, operands, varying)

    def _varying(self, operand: Column | _Varying) -> _Varying:
        if isinstance(operand, _Varying):
            return operand
        self._spend(0 if operand.dtype == bool else len(operand) // 4)
        return _Varying(*listed(operand))

    def _truth(self, operand: _Operand, test: Callable[[Any], Any]) -> Any:
        if isinstance(operand, np.ndarray):
            return operand.astype(bool, copy=False)
        if isinstance(operand, _Varying):
            self._spend(len(operand.values) * _STEPS_IN_A_CALL)
            return np.array([bool(test(value)) for value in operand.values], bool)[operand.codes]
        return bool(test(operand))

    def _is_among(self, operand: _Varying, constants: list[Any]) -> Mask:
        codes = [code for constant in set(constants) for code in operand.codes_of.get(constant, ())]
        missing = operand.codes_of.get(None, [])
        self._spend(_STEPS_IN_A_CALL * len(constants) + (len(codes) + len(missing)) // 4)
        matches = np.zeros(len(operand.values), bool)
        matches[codes] = True
        matches[missing] = _apply("in", constants)
        return matches[operand.codes]

    def _for_each_combination(self, word: str, operands: list[Any], varying: list[int]) -> _Varying:
        columns = {index: self._varying(operands[index]) for index in varying}
        combination: Any = np.zeros(len(self._fleet), np.intp)
        first_rows = combination
        for column in columns.values():
            self._spend(len(self._fleet) // 10)
            pairs: Rows = combination * len(column.values) + column.codes
            first_rows, combination = np.unique(pairs, return_index=True, return_inverse=True)[1:]
        self._spend(len(first_rows) * (_STEPS_IN_A_CALL + len(varying) + len(operands) // 4))
        results = []
        for row in first_rows:
            for index, column in columns.items():
                operands[index] = column.values[column.codes[row]]
            results.append(_apply(word, operands))
        return _Varying(combination, results)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise _refusal("takes too much work on a fleet of this size; use fewer comparisons")


def _is_plain_number(operand: _Operand) -> bool:
    return isinstance(operand, np.ndarray) or (isinstance(operand, int | float) and abs(operand) < 2**53)
