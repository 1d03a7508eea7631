"""`all_filters` and `all_weighers` also find the rules that a site has put among Nova's own."""

import importlib
import importlib.util
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from scheduler_daemon.engine.catalog import NOT_IN_NOVA

_PUBLIC_CLASS = re.compile(rb"^class ([A-Za-z]\w*)", re.MULTILINE)
_NOVAS_HELPERS = ("__init__", "utils", "extra_specs_ops")


def site_rules(folder: str, built_in: Collection[str], is_rule: Callable[[type], bool]) -> list[type]:
    """Return the classes in Nova's `filters` or `weights` folder that are not Nova's own."""
    modules = (importlib.import_module(name) for name in _site_modules(folder, built_in))
    return [
        item
        for module in modules
        for name, item in sorted(vars(module).items())
        if isinstance(item, type)
        and not name.startswith("_")
        and is_rule(item)
        and item.__name__ not in ("BaseHostFilter", "BaseHostWeigher", "BaseFilter", "BaseWeigher")
        and not is_novas_own(item, built_in)
    ]


def is_novas_own(kind: type, built_in: Collection[str]) -> bool:
    """Return whether a class comes from one of Nova's modules under the name of a built-in rule."""
    return kind.__name__ in built_in and is_novas_module(kind.__module__, kind.__name__)


def is_novas_module(module: str, class_name: str) -> bool:
    """Return whether Nova itself keeps a rule of this name in this module, whose name is then part of it."""
    package, _, stem = module.rpartition(".")
    if package not in ("nova.scheduler.filters", "nova.scheduler.weights") or class_name in NOT_IN_NOVA:
        return False
    words = stem.removesuffix("_filter").replace("_", "")
    return words in class_name.lower() or stem in _OTHER_NAMES


# Nova's modules whose names are not part of the names of all their classes.
_OTHER_NAMES = ("affinity_filter", "compute", "image_props", "image_props_filter", "type_filter")


def _site_modules(folder: str, built_in: Collection[str]) -> Iterator[str]:
    """Importing Nova takes seconds, so its files are read first to see whether any has something new."""
    nova = importlib.util.find_spec("nova")
    for root in map(Path, (nova and nova.submodule_search_locations) or ()):
        for path in sorted((root / "scheduler" / folder).rglob("*.py")):
            module = ".".join(("nova", *path.relative_to(root).with_suffix("").parts))
            names = [name.decode() for name in _PUBLIC_CLASS.findall(path.read_bytes())]
            is_stock = names and all(name in built_in and is_novas_module(module, name) for name in names)
            if not is_stock and path.stem not in _NOVAS_HELPERS:
                yield module
