import importlib
import sys
from collections.abc import Iterator

from oslo_config import cfg
from oslo_utils.strutils import mask_dict_password

from scheduler_daemon.conf.registration import DEFAULT, known_options


def plugins_options() -> dict[str, str]:
    """Return the options that plugins have registered and the config sets, less any secrets."""
    others = {(section, key) for section, options in known_options().items() for key in options}
    if "nova.conf" in sys.modules:  # many of Nova's differ from one machine to the next
        for section, options in importlib.import_module("nova.conf.opts").list_opts():
            others |= {(getattr(section, "name", section), option.dest) for option in options}
    found = {}
    for section, key in sorted({*_registered()} - others):
        group = None if section == DEFAULT else section
        is_secret = cfg.CONF._get_opt_info(key, group)["opt"].secret  # there is no public way to ask
        if (
            not is_secret
            and (source := cfg.CONF.get_location(key, group))
            and source.location.is_user_controlled
        ):
            found[f"{section}.{key}"] = str((cfg.CONF[group] if group else cfg.CONF)[key])
    return dict(mask_dict_password(found))


def _registered() -> Iterator[tuple[str, str]]:
    for name in list(cfg.CONF):
        if name not in known_options()[DEFAULT] and isinstance(cfg.CONF[name], cfg.ConfigOpts.GroupAttr):
            yield from ((name, key) for key in cfg.CONF[name])
        elif name not in ("config_file", "config_dir", "config_source"):
            yield DEFAULT, name
