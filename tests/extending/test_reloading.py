"""What one process does when its policy file or its config changes."""

import json

import pytest

from scheduler_daemon.api import Config, InvalidInput
from scheduler_daemon.service.policy_reloader import PolicyReloader
from tests.extending.offline import EXAMPLES, chosen, decide, example_request, passed
from tests.harness.deployment import write_config

STACK = (EXAMPLES / "policy.json").read_text().strip()


class Files:
    def __init__(self, folder):
        self.policy, self.conf = folder / "policy", folder / "scheduler.conf"
        self.policy.write_text(STACK)
        self.configure()

    def configure(self, **sections):
        write_config(self.conf, {"scheduler": {"json_config_location": self.policy}, **sections})

    def policies(self):
        config = Config([self.conf])
        config.make_global()
        return PolicyReloader(config)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def host(policies):
    policies.check_policy_file()
    return chosen(decide(policies.current()))


def test_each_change_is_laid_over_the_config_afresh(files):
    policies = files.policies()
    for text, expected in [("{}", "a"), (STACK, "d"), (STACK.replace("-1", " 1"), "a")] * 3:
        files.policy.write_text(text)
        assert host(policies) == expected


def test_an_unchanged_file_keeps_the_same_plugins(files):
    policies = files.policies()
    policies.reload_config()
    before = policies.current()
    policies.check_policy_file()
    assert policies.current() is before


def test_no_beginning_of_a_file_is_taken_for_the_whole(files):
    policies, whole = files.policies(), '{"filter_scheduler": {"ram_weight_multiplier": 10}}'
    for length in range(len(whole)):
        files.policy.write_text(whole[:length])
        assert host(policies) == "d"
    files.policy.write_text(whole)
    assert host(policies) == "a"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "No such file"),
        ("", "empty"),
        ("[]", "expected sections"),
        ("filter_scheduler: {}", "expected JSON"),
        ("[" * 100_000, "policy"),
        ('{"filter_sheduler": {}}', "did you mean filter_scheduler?"),
        ('{"filter_scheduler": {"ram_weight_multipler": 1}}', "did you mean ram_weight_multiplier?"),
        ('{"filter_scheduler": {"ram_weight_multiplier": NaN}}', "ram_weight_multiplier"),
        ('{"filter_scheduler": {"enabled_filters": "ComputeFliter"}}', "did you mean ComputeFilter?"),
        ('{"metrics": {"weight_setting": ["cpu"]}}', "weight_setting"),
        ('{"scheduler": {"workers": 9}}', "only in the config file"),
        ('{"store": {"url": "x"}}', "not a policy section"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_reported_once_and_changes_nothing(files, caplog, text, problem):
    policies = files.policies()
    files.policy.unlink() if text is None else files.policy.write_text(text)
    assert [host(policies), host(policies)] == ["d", "d"]
    (message,) = caplog.messages
    assert message.startswith("Keeping policy")
    assert problem in message


def test_at_the_start_a_file_may_be_neither_broken_nor_absent(files):
    files.policy.write_text("{")
    with pytest.raises(InvalidInput, match="policy"):
        files.policies()
    files.policy.unlink()
    with pytest.raises(InvalidInput, match="policy: No such file"):
        files.policies()


@pytest.mark.parametrize("text", [None, "{"])
def test_a_reload_keeps_the_last_good_file_and_takes_the_new_config(files, caplog, text):
    policies = files.policies()
    files.policy.unlink() if text is None else files.policy.write_text(text)
    files.configure(filter_scheduler={"enabled_filters": "IsolatedHostsFilter", "isolated_hosts": "d"})
    policies.reload_config()
    assert host(policies) == "c"
    assert "Keeping the last good policy file" in caplog.text


def test_a_refused_config_leaves_a_plugins_options_as_they_were(files, installed, caplog):
    enabled = {"filter_scheduler": {"enabled_filters": "licence"}}
    files.configure(**enabled)
    policies, windows = files.policies(), example_request("windows")
    files.configure(**enabled, licensing={"distros": "rhel", "weight_multiplier": "high"})
    policies.reload_config()
    assert passed(decide(policies.current(), windows)) == "ad"
    assert "[licensing] weight_multiplier" in caplog.text
    files.configure(**enabled, licensing={"distros": "rhel"})
    policies.reload_config()
    assert passed(decide(policies.current(), windows)) == "abcd"


def test_a_plugin_installed_after_the_start_is_found(files, request):
    policies, text = files.policies(), json.dumps({"scheduler": {"driver": "best_fit"}})
    files.policy.write_text(text)
    policies.check_policy_file()
    assert policies.current().driver.name == "FilterScheduler"
    request.getfixturevalue("installed")
    policies.reload_config()
    assert policies.current().driver.name == "BestFitScheduler"


def test_a_reload_leaves_the_servers_that_a_new_worker_joins(files):
    policies = files.policies()
    files.configure(store={"key_prefix": "other"})
    policies.reload_config()
    assert policies.config.settings.store.key_prefix == "scheduler"
    assert policies.warnings() == ["A change of [store] takes effect only at a restart"]
