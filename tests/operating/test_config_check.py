import json

from tests.harness.processes import run_command

WRONG = """\
[DEFAULT]
transport_url = rabbit://u:hunter2@127.0.0.1:port/
scheduler_default_filters = ComputeFliter, RamFilter, TrustedFilter
[scheduler]
max_attempts = three
claim_ttl = -1
[filter_scheduler]
max_attempts = 5
ram_weight_multiplier = 1,5
ram_wieght_multiplier = 2
weight_classes = RAMWeighter
[store]
url = redis://:hunter2@127.0.0.1:port
[monitoring]
bind = 9100x
[libvirt]
anything = goes
"""


def check(tmp_path, text, *arguments, command=("schedctl", "config", "check")):
    (tmp_path / "nova.conf").write_text(text)
    return run_command(*command, "--config-file", "nova.conf", *arguments, cwd=tmp_path)


def test_every_mistake_is_named_at_once(tmp_path):
    result = check(tmp_path, WRONG, "-f", "json")
    review = json.loads(result.stdout)
    expected = {
        "errors": [
            "line 5: [scheduler] max_attempts: expected a whole number, got 'three'",
            "line 9: [filter_scheduler] ram_weight_multiplier: expected a number, as in 1.5, got '1,5'",
            "line 6: [scheduler] claim_ttl: expected a number of seconds above 0",
            "did you mean ComputeFilter?",
            "'TrustedFilter' is not supported",
            "did you mean RAMWeigher?",
            "[store] url is not valid",
            "transport_url is not valid",
            "[monitoring] bind: expected HOST:PORT",
        ],
        "warnings": [
            "use [filter_scheduler] enabled_filters",
            "did you mean [scheduler] max_attempts?",
            "did you mean [filter_scheduler] ram_weight_multiplier?",
        ],
    }
    for kind, texts in expected.items():
        assert [text for text, found in zip(texts, review[kind], strict=True) if text not in found] == []
    assert (result.returncode, "hunter2" in result.stdout + result.stderr) == (2, False)


def test_the_daemon_makes_the_same_checks(tmp_path):
    errors = json.loads(check(tmp_path, WRONG, "-f", "json").stdout)["errors"]
    daemon = check(tmp_path, WRONG, command=["scheduler-daemon"])
    assert (daemon.returncode, [error for error in errors if error not in daemon.stderr]) == (2, [])


def test_it_shows_the_policy_in_force_with_the_policy_file(tmp_path):
    (tmp_path / "policy.json").write_text('{"filter_scheduler": {"ram_weight_multiplier": -1}}')
    text = (
        "[scheduler]\njson_config_location = policy.json\n[filter_scheduler]\nenabled_filters = RamFilter\n"
    )
    result = check(tmp_path, text)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert {"Filters RamFilter", "[filter_scheduler] ram_weight_multiplier -1.0", "0 errors, 1 warning."} <= {
        *lines
    }
    assert (result.returncode, check(tmp_path, text, "--strict").returncode) == (0, 1)


def test_a_forgotten_equals_sign(tmp_path):
    result = check(tmp_path, "[DEFAULT]\ntransport_url rabbit://u:hunter2@broker/\n")
    assert (result.returncode, result.stderr) == (
        2,
        "schedctl: nova.conf, line 2: expected = after transport_url\n",
    )
