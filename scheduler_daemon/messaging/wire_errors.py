from typing import Any

from scheduler_daemon.model import errors


class NoValidHost(Exception):
    """Nova's client raises its own exception only for this name, this module and one argument."""

    __module__ = "nova.exception"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.kwargs = {"reason": text.removeprefix("No valid host was found. "), "code": 500}


def to_wire(error: errors.SchedulerError) -> Exception:
    """Return a fresh exception, so that no traceback of ours goes with it."""
    if isinstance(error, errors.NoValidHost):
        return NoValidHost(str(error))
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return public(str(error))  # type: ignore[no-any-return]


def from_wire(remote: Any) -> errors.SchedulerError:
    kind = getattr(errors, str(remote.exc_type), None)
    if isinstance(kind, type) and issubclass(kind, errors.SchedulerError):
        return kind(str(remote.value))
    return errors.SchedulerError(f"The scheduler answered with {remote.exc_type}: {remote.value}")
