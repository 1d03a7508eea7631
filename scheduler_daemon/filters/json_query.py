"""The hint `query`: a tenant's own condition on host attributes, such as [">=", "$free_ram_mb", 1024]."""

import json
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.attributes import ATTRIBUTES, Repeated, attribute, listed
from scheduler_daemon.fleet.distinct import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.formats.typed import MAX_DEPTH, suggestion
from scheduler_daemon.model.errors import InvalidRequest

MAX_QUERY_BYTES = 64 * 1024
_MAX_STEPS = 3_000_000  # about a second's work; a step is one operand of one distinct comparison
_HOSTS_IN_A_STEP = 100  # whole-column work is that much cheaper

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

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        text = request.get_scheduler_hint("query")
        return _Evaluation(fleet).answer(_parse(text)) if text else None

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
    """One operator on one host's values. As in Nova, missing values drop out, and `not` gives a list."""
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


# A constant; numbers that every host has; or for each host the index of its value among distinct ones.
_Operand = Any | Column | tuple[Rows, Sequence[Any]]


class _Evaluation:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._steps = 0

    def answer(self, query: list[Any]) -> Mask:
        result = self._truth(
            self._operand(query), lambda value: any(value) if isinstance(value, list) else value
        )
        return np.broadcast_to(result, len(self._fleet))

    def _operand(self, operand: Any) -> _Operand:
        if isinstance(operand, list):
            return self._operation(operand[0], operand[1:]) if operand else True
        if not _is_variable(operand):
            return None if operand == "" else operand
        values = attribute(self._fleet, operand[1:].split("."))
        if isinstance(values, Repeated) or np.isnan(values).any():
            codes, distinct = listed(values)
            self._spend(len(distinct))
            return codes, distinct
        return values

    def _operation(self, word: str, parts: list[Any]) -> _Operand:
        operands = []
        for part in parts:
            self._spend(
                len(self._fleet) // _HOSTS_IN_A_STEP if isinstance(part, list) or _is_variable(part) else 1
            )
            operands.append(self._operand(part))
        if not any(isinstance(operand, np.ndarray | tuple) for operand in operands):
            return _apply(word, operands)
        if word in ("and", "or"):
            truths = (self._truth(operand, lambda value: _apply(word, [value])) for operand in operands)
            return reduce(np.logical_and if word == "and" else np.logical_or, truths)
        if word in _COMPARISONS and len(operands) == 2 and all(map(_is_plain_number, operands)):
            return _COMPARISONS[word](*operands)
        return self._for_each_combination(partial(_apply, word), operands)

    def _truth(self, operand: _Operand, test: Callable[[Any], Any]) -> Any:
        if isinstance(operand, np.ndarray):
            return operand.astype(bool)
        if isinstance(operand, tuple):
            codes, values = operand
            return np.array([bool(test(value)) for value in values], bool)[codes]
        return bool(test(operand))

    def _for_each_combination(
        self, function: Callable[[list[Any]], Any], operands: list[_Operand]
    ) -> _Operand:
        operands = [listed(operand) if isinstance(operand, np.ndarray) else operand for operand in operands]
        varying = [(index, *operand) for index, operand in enumerate(operands) if isinstance(operand, tuple)]
        combination: Any = np.zeros(len(self._fleet), np.intp)
        first_rows = combination
        for _, codes, values in varying:
            self._spend(len(self._fleet) // 10)
            pairs: Rows = combination * len(values) + codes
            first_rows, combination = np.unique(pairs, return_index=True, return_inverse=True)[1:]
        self._spend(len(first_rows) * (3 + len(varying) + len(operands) // 10))
        results = []
        for row in first_rows:
            for index, codes, values in varying:
                operands[index] = values[codes[row]]
            results.append(function(operands))
        return combination, results

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise _refusal("takes too much work on a fleet of this size; use fewer comparisons")


def _is_plain_number(operand: _Operand) -> bool:
    return isinstance(operand, np.ndarray) or (isinstance(operand, int | float) and abs(operand) < 2**53)
