"""Our list of Nova's options, against those that Nova 34 has and reads."""

import re
from pathlib import Path

import nova
from nova.conf import opts

from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.names import HOST_LIMITS
from scheduler_daemon.conf.registration import known_options
from tests.harness.deployment import write_config
from tests.harness.processes import run_command
from tests.safety import nova_options as listed

OPTIONS = {
    (str(getattr(group, "name", group)), each.dest): each for group, own in opts.list_opts() for each in own
}
SCHEDULING_CODE = (
    *("scheduler/**/*.py", "servicegroup/**/*.py", "conductor/**/*.py", "pci/*.py", "availability_zones.py"),
    *("virt/hardware.py", "compute/api.py", "compute/resource_tracker.py", "objects/request_spec.py"),
)


def test_every_option_that_novas_scheduling_code_reads_is_on_the_list():
    text = "".join(
        path.read_text() for each in SCHEDULING_CODE for path in Path(nova.__file__).parent.glob(each)
    )
    names = re.findall(r"CONF\.(\w+)(?:\.(\w+))?", text)
    read = {
        pair for first, second in names for pair in ((first, second), ("DEFAULT", first))
    } & OPTIONS.keys()
    groups = (listed.HONOURED, listed.NOT_FOR_A_SCHEDULER)
    known = {(section, key) for group in groups for section, keys in group.items() for key in keys.split()}
    known |= {each[:2] for each in (*listed.REFUSED_BY_THE_DAEMON, *listed.REFUSED_BY_THE_AGENT)}
    assert len(read) > 60
    assert {each for each in read - known if each[0] not in listed.SCHEDULER_SECTIONS} == set()
    ours = {(section, key) for section, options in known_options().items() for key in options}
    assert {each for each in OPTIONS if each[0] in listed.SCHEDULER_SECTIONS} <= ours


def test_a_whole_nova_conf_is_valid(tmp_path):
    sections = {}
    for (section, key), option in OPTIONS.items():
        value = ",".join(map(str, option.default)) if isinstance(option.default, list) else option.default
        sections.setdefault(section, {})[key] = "" if value is None or callable(value) else value
    sections["placement"] = {key: value for key, value in sections["placement"].items() if value != ""} | {
        "auth_type": "password",
        "auth_url": "http://127.0.0.1:1/v3",
        "username": "nova",
    }
    path = write_config(tmp_path / "nova.conf", sections)
    result = run_command("schedctl", "config", "check", "--strict", "--config-file", path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert Config([path]).mistakes(HOST_LIMITS) == []
