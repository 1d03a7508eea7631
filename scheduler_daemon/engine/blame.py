"""Naming the rule that raised."""

from types import TracebackType

from scheduler_daemon.model.errors import InvalidRequest, PluginError

_LONGEST_ERROR = 500
_NOT_ITS_FAULT = (InvalidRequest, PluginError, KeyboardInterrupt, GeneratorExit)


class blaming:
    """A rule may refuse a request as invalid. Whatever else it raises is its own fault.

    A loop over rules sets `name` as it goes, which is cheaper than entering once for each.
    """

    __slots__ = ("name",)

    def __init__(self, name: str = "") -> None:
        self.name = name

    def __enter__(self) -> "blaming":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None and not isinstance(error, _NOT_ITS_FAULT):
            detail = f"{type(error).__name__}: {str(error)[:_LONGEST_ERROR]}"
            raise PluginError(f"{self.name} failed: {detail}") from error
