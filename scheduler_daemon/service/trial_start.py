"""The libraries are set up as a start would set them up, in a child process that reaches no server."""

import logging
import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from oslo_context.context import RequestContext

from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.registration import DEFAULT, LIBRARY_DEFAULTS, known_options, list_opts
from scheduler_daemon.messaging.trial import try_messaging
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import mask_passwords
from scheduler_daemon.service.log_setup import set_up_logging

_SECONDS = 30
_Trial = Callable[[Config], None]
_Default = tuple[str, str, Any]  # a section, an option and its default


def library_errors(config: Config) -> list[str]:
    """List what would stop oslo.log or oslo.messaging, each after the options that bring it about."""
    errors = []
    for trial in (_try_logging, try_messaging):
        if error := _error_of(trial, config):
            causes = [each for each in _changed(config) if _error_of(trial, config, each) != error]
            names = " with ".join(config.name_of(section, key) for section, key, _ in causes)
            errors.append(f"{names}: {error}" if names else error)
    return errors


def _changed(config: Config) -> list[_Default]:
    ours = {(section, option.dest) for section, options in list_opts() for option in options}
    return [
        (section, key, default)
        for section, options in known_options().items()
        for key, option in options.items()
        if (section, key) not in ours
        and (config.oslo if section == DEFAULT else config.oslo[section])[key]
        != (default := LIBRARY_DEFAULTS.get((section, key), option.default))
    ]


def _error_of(trial: _Trial, config: Config, without: _Default | None = None) -> str:
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_run, args=[trial, config, without, writer])
    with reader:
        with writer:
            child.start()
        try:
            return str(reader.recv()) if reader.poll(_SECONDS) else "a trial of these options did not end"
        except EOFError:
            return "a trial of these options crashed"
        finally:
            child.kill()
            child.join()


def _run(trial: _Trial, config: Config, without: _Default | None, writer: Connection) -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    logging.disable()
    try:
        if without:
            section, key, default = without
            config.oslo.set_override(key, default, None if section == DEFAULT else section)
        trial(config)
    except Exception as error:
        text = str(error) if isinstance(error, InvalidInput) else f"{type(error).__name__}: {error}"
        writer.send(mask_passwords(text))
    else:
        writer.send("")


def _try_logging(config: Config) -> None:
    logging.FileHandler._open = _check_log_file  # type: ignore[method-assign, assignment]
    set_up_logging(config, "scheduler-daemon")
    formatters = {handler.formatter for handler in logging.getLogger().handlers if handler.formatter}
    error = (ValueError, ValueError(), None)
    for in_a_request in (False, True):
        context = RequestContext() if in_a_request else None
        for formatter in formatters:
            for level in (logging.DEBUG if config.oslo.debug else logging.INFO, logging.ERROR):
                record = logging.LogRecord(__name__, level, __file__, 0, "", (), error, "")
                record.context = context
                formatter.format(record)


def _check_log_file(handler: logging.FileHandler) -> IO[str]:
    """Create nothing, since a file that root's check made would be closed to the daemon's user."""
    path = Path(handler.baseFilename)
    if path.is_dir() or not (
        path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise OSError(f"cannot write {path}")
    return Path(os.devnull).open("w")
