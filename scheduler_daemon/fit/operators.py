"""Extra specs can have operators, as in `>= 4` and `<or> a <or> b`."""

import operator
from collections.abc import Callable
from typing import Any

_NUMERIC: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.ge,  # "at least", in Nova's language
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
}
_TEXTUAL: dict[str, Callable[[Any, Any], bool]] = {
    "s==": operator.eq,
    "s!=": operator.ne,
    "s<": operator.lt,
    "s<=": operator.le,
    "s>": operator.gt,
    "s>=": operator.ge,
    "<in>": operator.contains,
}


def satisfies(value: str, requirement: str) -> bool:
    """A value that is no number satisfies no numeric requirement."""
    word, *operands = requirement.split() or [""]
    if word == "<or>":
        return value in operands[::2]
    if word == "<all-in>":
        return bool(operands) and all(operand in value for operand in operands)
    if word in _TEXTUAL:
        return bool(operands) and _TEXTUAL[word](value, operands[0])
    if word in _NUMERIC:
        try:
            return bool(operands) and _NUMERIC[word](float(value), float(operands[0]))
        except ValueError:
            return False
    return value == requirement
