"""From the names in a config to classes."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import stevedore

from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput

_OWN_PATHS = ("nova.scheduler.", "scheduler_daemon.")


@dataclass(frozen=True)
class Loader:
    """Finds one kind of rule by built-in name, Nova's path, entry point or dotted path."""

    option: str
    entry_points: str
    known: Mapping[str, Any]
    is_valid: Callable[[type], bool]
    collections: Mapping[str, list[Any]] = field(default_factory=dict)

    def classes(self, name: str) -> list[Any]:
        """A name can stand for a class, or for a function that returns several."""
        short = name.rpartition(".")[2] if name.startswith(_OWN_PATHS) else name
        if short in self.collections:
            return self.collections[short]
        if short in self.known:
            return [self.known[short]]
        if short == "TrustedFilter":
            raise self.error(
                name, "is not supported; give trusted hosts a trait, and require it in the flavor"
            )
        try:
            found = self._find(name, short)
            classes = [found] if isinstance(found, type) else list(found())
        except InvalidInput:
            raise
        except Exception as error:
            hint = suggestion(short, self.known) if short != name else ""
            raise self.error(name, f"cannot be loaded: {type(error).__name__}: {error}{hint}") from error
        for item in classes:
            if not isinstance(item, type) or not self.is_valid(item):
                raise self.error(name, "is not the kind of class that this option takes")
        return classes

    def _find(self, name: str, short: str) -> Any:
        installed: Any = stevedore.NamedExtensionManager(self.entry_points, names=[])
        entry_points = {entry_point.name: entry_point for entry_point in installed.list_entry_points()}
        if name in entry_points:
            return entry_points[name].load()
        if "." in name or ":" in name:
            return pkgutil.resolve_name(name)
        raise self.error(name, f"is unknown{suggestion(short, [*self.known, *entry_points])}")

    def error(self, name: str, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.option}: {name!r} {problem}")
