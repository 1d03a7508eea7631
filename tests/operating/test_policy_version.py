"""A policy's version follows every option that bears on a decision."""

import re

import msgspec
import pytest
from oslo_config import cfg

from scheduler_daemon import api
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.policy import _version
from tests.builders import ROOT
from tests.extending.offline import policy

DECIDING = ("engine", "weights", "filters", "rules", "fit", "fleet")
SOURCE = "".join(
    path.read_text() for name in DECIDING for path in (ROOT / "scheduler_daemon" / name).rglob("*.py")
)
OPTIONS = [
    (section.name, option)
    for section in msgspec.structs.fields(Settings)
    for option in section.type.__struct_fields__
]


def follows(section, option):
    settings = Settings()
    changed = msgspec.structs.replace(getattr(settings, section), **{option: "another value"})
    return _version(msgspec.structs.replace(settings, **{section: changed}), {}) != _version(settings, {})


def test_it_covers_every_option_that_the_deciding_code_reads():
    # A section that the code takes whole may have any of its options read.
    whole = {section for section, _ in OPTIONS if re.search(rf"settings\.{section}\b(?![.(])", SOURCE)}
    read = {each for each in OPTIONS if f"{each[0]}.{each[1]}" in SOURCE or each[0] in whole - {"general"}}
    read |= {("general", "service_down_time"), ("placement", "auth_type")}
    assert {("general", "default_availability_zone"), ("filter_scheduler", "weigh_by_share")} <= read
    assert {each for each in read if not follows(*each)} == {
        ("scheduler", "workers"),
        ("scheduler", "json_config_location"),
    }


@pytest.mark.parametrize(
    "option", [("general", "host"), ("general", "my_ip"), ("store", "url"), ("monitoring", "bind")]
)
def test_machines_may_differ_in_other_options(option):
    assert not follows(*option)


class Racks(api.BaseHostFilter):
    def __init__(self):
        options = [cfg.IntOpt("most"), cfg.StrOpt("password"), cfg.StrOpt("dsn", secret=True)]
        cfg.CONF.register_opts(options, group="versioned_racks")

    def host_passes(self, host_state, spec_obj):
        return host_state.num_instances < cfg.CONF.versioned_racks.most


def test_it_covers_a_plugins_options_but_not_its_secrets():
    def version(most, secret):
        return policy(
            filters=[f"{__name__}.Racks"], versioned_racks={"most": most, "password": secret, "dsn": secret}
        ).version

    assert version(1, "a") == version(1, "b") != version(2, "a")
