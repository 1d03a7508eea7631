import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg

from scheduler_daemon.conf import names
from scheduler_daemon.conf.ini import Entry, list_items, read_entries, tidy_value
from scheduler_daemon.conf.registration import DEFAULT, LIBRARY_DEFAULTS, known_options, list_opts, section_of
from scheduler_daemon.conf.settings import NOVAS_FILTERS, Settings
from scheduler_daemon.formats import typed
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import mask_passwords

DEFAULT_FILE = Path("/etc/scheduler-daemon/scheduler-daemon.conf")

_THREADS_WITH_PLACEMENT = 12  # most of them wait for a write
_EXPECTED: dict[type, str] = {
    cfg.IntOpt: "a whole number",
    cfg.FloatOpt: "a number, as in 1.5",
    cfg.BoolOpt: "true or false",
}

Overrides = Mapping[str, Mapping[str, object]]


class InvalidOptions(InvalidInput):
    """`rest` is the config with those options at their defaults."""

    def __init__(self, problems: list[str], rest: "Config") -> None:
        super().__init__("; ".join(problems))
        self.problems, self.rest = problems, rest


class _Options(cfg.ConfigOpts):
    def register_opt(self, *arguments: Any, **options: Any) -> bool:
        """A library registers its options again, and oslo.config refuses a deprecated one once it is read."""
        try:
            return bool(super().register_opt(*arguments, **options))
        except cfg.DuplicateOptError:
            return False


class Config:
    """Options come from `files`, then the `*.conf` files in `dirs`, then `overrides`; later ones win.

    `overrides` maps sections to options, as in `{"store": {"key_prefix": "lab"}}`. With no argument at all,
    the default file is read if it exists.
    """

    def __init__(
        self,
        files: str | Path | Iterable[str | Path] = (),
        dirs: str | Path | Iterable[str | Path] = (),
        overrides: Overrides | None = None,
    ) -> None:
        self._sources = (_listed(files), _listed(dirs), overrides or {})
        self._renamed: list[str] = []
        self._problems: list[str] = []
        self._entries = self._merge(self._read(*self._sources))
        self.oslo: cfg.ConfigOpts = _Options()
        self._copy_into(self.oslo)
        for section, options in known_options().items():
            self.oslo.register_opts(options.values(), group=None if section == DEFAULT else section)
        for (section, key), default in LIBRARY_DEFAULTS.items():
            self.oslo.set_default(key, default, None if section == DEFAULT else section)
        self._follow_auth_section()
        for name in ("cpu", "ram", "disk"):
            self.oslo.set_default(
                f"{name}_allocation_ratio", self._value(DEFAULT, f"initial_{name}_allocation_ratio")
            )
        if self.oslo.placement.auth_type:
            # A Nova cloud may have nothing to consume notifications, and it shows errors to its tenants.
            self.oslo.set_default("driver", [], "oslo_messaging_notifications")
            self.oslo.set_default("executor_thread_pool_size", _THREADS_WITH_PLACEMENT)
            self.oslo.set_default("explain_failures", False, "scheduler")
            self.oslo.set_default("enabled_filters", list(NOVAS_FILTERS), "filter_scheduler")
        self.settings = self._check()
        if self._problems:
            raise InvalidOptions(self._problems, self)

    def reread(self) -> "Config":
        return Config(*self._sources)

    def standalone(self) -> "Config":
        """Return this config as if it named no Placement, but with the filters that the cloud has."""
        if not self.settings.in_nova_cloud:
            return self
        files, dirs, overrides = self._sources
        filters = {
            **overrides.get("filter_scheduler", {}),
            "enabled_filters": self.settings.filter_scheduler.enabled_filters,
        }
        unset = {key: "" for section, key in self._entries if section == "placement"}
        return Config(
            self._paths(files, dirs, overrides),
            overrides={**overrides, "placement": unset, "filter_scheduler": filters},
        )

    def entry(self, section: str, key: str) -> Entry | None:
        """Return the line that sets an option, ours or not, unless it is empty."""
        entries = self._entries.get((section, key))
        return entries[-1] if entries and entries[-1].value else None

    def with_file(self, path: str | Path) -> "Config":
        """Return this config with one more file, which wins over the others, and with no policy file."""
        files, dirs, overrides = self._sources
        scheduler = {**overrides.get("scheduler", {}), "json_config_location": ""}
        return Config(
            [*self._paths(files, dirs, overrides), path], overrides={**overrides, "scheduler": scheduler}
        )

    def warnings(self) -> list[str]:
        """List options under old or unknown names. Ask after plugins have registered theirs."""
        harmless = (each.text for each in self._complaints() if each.likely not in names.SCHEDULING_LIMITS)
        return [*self._renamed, *harmless, *self._clashes()]

    def mistakes(self, limits: Container[tuple[str, str] | None] = names.SCHEDULING_LIMITS) -> list[str]:
        """List the unknown names that were most likely meant for an option which restricts placement."""
        return [each.text for each in self._complaints() if each.likely in limits]

    def _complaints(self) -> Iterator[names.Complaint]:
        unknown = (entries[-1] for entries in self._entries.values() if entries[-1].option is None)
        return filter(None, map(names.complaint_about, unknown))

    def _follow_auth_section(self) -> None:
        """keystoneauth takes the credentials from the section that `auth_section` names."""
        pointer = self.entry("placement", "auth_section")
        section = pointer.value.lower() if pointer else "placement"
        if auth := self.entry(section, "auth_type") or self.entry(section, "auth_plugin"):
            self.oslo.set_default("auth_type", auth.value, "placement")
        elif pointer:
            self._problems.append(f"{pointer}: the section [{section}] has no auth_type")

    def _clashes(self) -> Iterator[str]:
        general = self.settings.general
        if general.report_interval >= general.service_down_time:
            yield "[DEFAULT] report_interval is not below service_down_time, so healthy nodes will look down"

    def make_global(self) -> None:
        """Put these values in the global CONF, where plugins written for Nova read their options."""
        self._copy_into(cfg.CONF)

    def _copy_into(self, conf: cfg.ConfigOpts) -> None:
        sections: dict[str, dict[str, list[str]]] = {}
        for (section, key), entries in self._entries.items():
            values = [self._expanded(entry.value) for entry in entries]
            if entries[-1].is_list and isinstance(entries[-1].option, cfg.MultiStrOpt):
                values = ",".join(values).split(",")
            sections.setdefault(section, {})[key] = values
        # It would raise wherever a library happens to read an old name, even in a reload.
        sections.get(DEFAULT, {}).pop("fatal_deprecations", None)
        conf([], default_config_files=[], default_config_dirs=[])
        # oslo.config has no public way to take values that were parsed elsewhere.
        conf._namespace._add_parsed_config_file("configuration", sections, sections)  # type: ignore[union-attr]
        conf._ConfigOpts__cache.clear()

    def _expanded(self, value: str) -> str:
        """Fill in `$name` where it names another service's option, which oslo.config does not know here."""

        def fill(match: re.Match[str]) -> str:
            entries = self._entries.get((DEFAULT, match[1] or match[2]))
            return entries[-1].value if entries and entries[-1].option is None else match[0]

        return re.sub(r"\$\$|\\\$|\$(\w+)|\$\{(\w+)\}", fill, value)

    @staticmethod
    def files_or_default(files: Sequence[str | Path], dirs: Sequence[str | Path]) -> list[str | Path]:
        return list(files) if files or dirs else [DEFAULT_FILE] * DEFAULT_FILE.exists()

    @staticmethod
    def _paths(files: list[str | Path], dirs: list[str | Path], overrides: Overrides) -> list[str | Path]:
        paths = list(files) if overrides else Config.files_or_default(files, dirs)
        for directory in map(Path, dirs):
            if not directory.is_dir():
                raise InvalidInput(f"{directory}: not a directory")
            paths += sorted(directory.glob("*.conf"))
        return paths

    def _read(self, files: list[str | Path], dirs: list[str | Path], overrides: Overrides) -> list[Entry]:
        entries = [entry for path in self._paths(files, dirs, overrides) for entry in read_entries(path)]
        for section, options in overrides.items():
            for key, value in options.items():
                entries.append(Entry(section, key, _as_written(value).replace("$", "$$"), "overrides"))
        return entries

    def _merge(self, entries: list[Entry]) -> dict[tuple[str, str], list[Entry]]:
        old, current = [], []
        for entry in entries:
            if renamed := names.with_current_name(entry):
                self._renamed.append(f"{entry} is an old name; use [{renamed.section}] {renamed.key}")
                old.append(renamed)
            else:
                current.append(entry)
        merged: dict[tuple[str, str], list[Entry]] = {}
        for entry in [*old, *current]:  # today's name wins, wherever it stands
            entry.value = tidy_value(entry)
            if entry.value or entry.option is None or isinstance(entry.option, cfg.ListOpt | cfg.MultiStrOpt):
                merged.setdefault((entry.section, entry.key), []).append(entry)
            else:
                merged.pop((entry.section, entry.key), None)  # `name =` asks for the default
        return merged

    def _check(self) -> Settings:
        # oslo.config checks a value only when it is first read.
        values = {
            section: {key: self._value(section, key) for key in options}
            for section, options in known_options().items()
        }
        ours = dict(list_opts())
        data = {
            field: {option.dest: values[section_of(field)][option.dest] for option in ours[section_of(field)]}
            for field in Settings.__struct_fields__
        }
        paths = data["filter_scheduler"]["available_filters"]
        data["filter_scheduler"]["available_filters"] = list_items(",".join(paths))
        for section, key in (("pci", "alias"), ("general", "reserved_huge_pages")):
            data[section][key] = [text for text in data[section][key] if text]
        while True:
            try:
                return typed.parse(data, Settings)
            except typed.FieldError as error:
                section, key = map(str, error.place[:2])
                self._problems.append(f"{self.name_of(section_of(section), key)}: {error.problem}")
                del data[section][key]

    def _value(self, section: str, key: str) -> Any:
        option = known_options()[section][key]
        if isinstance(option, cfg.ListOpt) and (text := os.environ.get(f"OS_{section}__{key}".upper())):
            self.oslo.set_override(key, list_items(text), None if section == DEFAULT else section)
        try:
            return self.oslo[key] if section == DEFAULT else self.oslo[section][key]
        except (cfg.NoSuchOptError, cfg.TemplateSubstitutionError, RecursionError):
            problem = "holds a $ that names no option; write $$ for a dollar sign"
        except (cfg.Error, ValueError) as error:
            problem = "is not valid" if option.secret else _what_is_wrong(option, error)
        self._problems.append(f"{self.name_of(section, key)}: {problem}")
        default = LIBRARY_DEFAULTS.get((section, key), option.default)
        self.oslo.set_override(key, default, None if section == DEFAULT else section)
        return default

    def name_of(self, section: str, key: str) -> str:
        """Return an option's name, after the file and the line that set it."""
        entries = self._entries.get((section, key))
        return str(entries[-1]) if entries else f"[{section}] {key}"


def _listed(paths: str | Path | Iterable[str | Path]) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths)


def _as_written(value: object) -> str:
    if not isinstance(value, list | tuple | set | frozenset):
        return "" if value is None else str(value)
    return ",".join(f'"{item}",' if re.fullmatch(r'[^"]* [^"]*', str(item)) else str(item) for item in value)


def _what_is_wrong(option: cfg.Opt, error: Exception) -> str:
    detail = str(error).partition(" is not valid: ")[2]
    expected = _EXPECTED.get(type(option))
    if expected and (value := re.search(r"(?:literal.*:|to float:|boolean value) ('.*')", detail)):
        return f"expected {expected}, got {mask_passwords(value[1])}"
    return mask_passwords(detail)
