from scheduler_daemon.model.errors import InvalidRequest, PluginError
from scheduler_daemon.rules.request import DeadlineExceeded

_LONGEST_ERROR = 500
_NOT_ITS_FAULT = (InvalidRequest, PluginError, DeadlineExceeded, KeyboardInterrupt, GeneratorExit)


class RuleErrors:
    """Inside this context, an exception becomes a PluginError that names the rule, unless it is a refusal."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not isinstance(error, _NOT_ITS_FAULT):
            detail = f"{type(error).__name__}: {str(error)[:_LONGEST_ERROR]}"
            raise PluginError(f"{self._name} failed: {detail}") from error
