import importlib
import importlib.metadata
import importlib.util
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from oslo_config import cfg

from scheduler_daemon.conf.registration import DEFAULT, known_options, list_opts
from scheduler_daemon.engine.plugins.site_rules import is_novas_module, is_novas_own
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput

_OWN_PATHS = ("nova.scheduler.", "scheduler_daemon.")


@dataclass(frozen=True)
class Loader:
    """A loader finds one kind of rule by built-in name, Nova's path, entry point or dotted path."""

    option: str
    entry_points: str
    known: Mapping[str, Any]
    is_valid: Callable[[type], bool]
    collections: Mapping[str, Callable[[], list[Any]]] = field(default_factory=dict)

    def classes(self, name: str) -> list[Any]:
        short = name.rpartition(".")[2] if name.startswith(_OWN_PATHS) else name
        if short in self.known and not _is_site_module(name):
            return [self.known[short]]
        if short == "TrustedFilter":
            raise self.error(
                name, "is not supported; give trusted hosts a trait, and require it in the flavor"
            )
        try:
            found = self.collections.get(short) or self._find(name, short)
            classes = [found] if isinstance(found, type) else list(found())
        except InvalidInput:
            raise
        except (Exception, SystemExit) as error:
            hint = suggestion(short, self.known) if short != name else ""
            raise self.error(name, f"cannot be loaded: {type(error).__name__}: {error}{hint}") from error
        for item in classes:
            if not isinstance(item, type) or not self.is_valid(item):
                raise self.error(name, "is not the kind of class that this option takes")
        # A site's function may list Nova's own classes, which need Nova's host state.
        return [self.known[item.__name__] if is_novas_own(item, self.known) else item for item in classes]

    def _find(self, name: str, short: str) -> Any:
        # Nothing is remembered, so a reload finds a plugin that was installed after start-up.
        importlib.invalidate_caches()
        entry_points = {each.name: each for each in importlib.metadata.entry_points(group=self.entry_points)}
        if name in entry_points:
            return entry_points[name].load()
        if "." in name or ":" in name:
            return pkgutil.resolve_name(name)
        raise self.error(name, f"is unknown{suggestion(short, [*self.known, *entry_points])}")

    def error(self, name: str, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.option}: {name!r} {problem}")


def _is_site_module(path: str) -> bool:
    """Return whether a path under Nova's leads to a site's own class that has the name of a built-in one."""
    module, _, name = path.rpartition(".")
    if not module.startswith(("nova.scheduler.filters.", "nova.scheduler.weights.")):
        return False
    try:
        return not is_novas_module(module, name) and importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def offer_options_globally() -> None:
    """A plugin written for Nova finds Nova's options in the global CONF. Those it registers itself stand."""
    # Where Nova is installed its own go first, since it could not be imported later on top of ours.
    with suppress(ImportError, cfg.DuplicateOptError):
        importlib.import_module("nova.conf")
    for section, options in list_opts():
        for option in options:
            with suppress(cfg.DuplicateOptError):
                cfg.CONF.register_opt(option, group=None if section == DEFAULT else section)


def check_global_options() -> None:
    """oslo.config checks a value when it is read, which for a plugin's option would be in every request."""
    for name in list(cfg.CONF):
        if isinstance(group := _global_value(cfg.CONF, DEFAULT, name), cfg.ConfigOpts.GroupAttr):
            for key in list(group):
                _global_value(group, name, key)


def _global_value(options: Mapping[str, Any], section: str, key: str) -> Any:
    if key in known_options().get(section, {}):
        return None  # checked when the config was read
    try:
        return options[key]
    except (cfg.Error, ValueError, RecursionError):
        # The error would quote the value, which may be a plugin's password.
        raise InvalidInput(f"[{section}] {key}: not a value that this plugin's option takes") from None
