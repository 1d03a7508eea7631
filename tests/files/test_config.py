import pytest

from scheduler_daemon.api import Config, InvalidInput
from scheduler_daemon.model.text import mask_passwords
from tests.builders import ROOT
from tests.harness.processes import run_command


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        paths = [tmp_path / f"{number}.conf" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Config(paths)

    return read


def test_the_contracts_defaults(read):
    config = read("")
    store, scheduler = config.settings.store, config.settings.scheduler
    assert (config.oslo.control_exchange, config.oslo.oslo_messaging_notifications.driver) == (
        "nova",
        ["messagingv2"],
    )
    assert (store.url, store.key_prefix, scheduler.claim_ttl) == (
        "redis://127.0.0.1:6379/0",
        "scheduler",
        600,
    )


def test_later_files_win_and_a_directory_comes_last(read, tmp_path):
    config = read(
        "[scheduler]\nmax_attempts = 5\nworkers = 2\nclaim_ttl = 9",
        "[scheduler]\nmax_attempts = 7\nclaim_ttl =",
    )
    scheduler = config.settings.scheduler
    assert (scheduler.max_attempts, scheduler.workers, scheduler.claim_ttl) == (7, 2, 600)
    assert Config([tmp_path / "0.conf"], [tmp_path]).settings.scheduler.max_attempts == 7


@pytest.mark.parametrize(
    "content",
    [
        "[filter_scheduler]\r\nhost_subset_size = 3\r\nenabled_filters = A,B\r\n".encode("utf-8-sig"),
        "[filter_scheduler]\nhost_subset_size = 3\nenabled_filters = A,B".encode("utf-16"),
        "[filter_scheduler]\n# café\nhost_subset_size = 3\nenabled_filters = A,B".encode("latin-1"),
        "  [filter_scheduler]\n  enabled_filters = A,B\n  host_subset_size = 3",
        "[filter_scheduler]\nenabled_filters = A,B\n    host_subset_size = 3",
        "[filter_scheduler] # rules\nhost_subset_size = 3  # a few\nenabled_filters = A,B ; two",
        "[filter_scheduler]\nhost_subset_size: 3\nenabled_filters =\n    A\n    # not C\n    B,",
        "[Filter_Scheduler]\nhost_subset_size = '3'\nenabled_filters = ['A', \"B\"]",
        "[default]\nscheduler_host_subset_size = 3\nscheduler_default_filters = A, B",
        "[filter_scheduler]\nhost_subset_size=3\nenabled_filters=A,B\n[DEFAULT]\nscheduler_default_filters=C",
    ],
)
def test_a_config_means_what_its_writer_meant(read, content):
    options = read(content).settings.filter_scheduler
    assert (options.host_subset_size, options.enabled_filters) == (3, ["A", "B"])


def test_a_whole_nova_conf_is_valid_and_draws_no_warning(read):
    config = read("""
[DEFAULT]
state_path = /var/lib/nova
log_dir = $state_path/log
my_ip = 192.0.2.5
transport_url = rabbit://nova:pa$$word#1@$my_ip:5672/
compute_driver = libvirt.LibvirtDriver
cpu_allocation_ratio = 0.0
osapi_compute_workers = 4
[database]
connection = mysql+pymysql://nova:$ecret@db/nova
[libvirt]
cpu_models = a
   b
[pci]
alias = {"name": "gpu", "vendor_id": "10de"}
[notifications]
notify_on_state_change = vm_state
[metrics]
weight_setting = cpu.percent=-1
   load=2
""")
    assert config.oslo.transport_url == "rabbit://nova:pa$word#1@192.0.2.5:5672/"
    assert (config.oslo.log_dir, config.warnings()) == ("/var/lib/nova/log", [])
    assert config.settings.metrics.weight_setting == ["cpu.percent=-1", "load=2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[scheduler]\n\nmax_attempts = many", r"0.conf, line 3: \[scheduler\] max_attempts: .*many"),
        ("[scheduler]\nmax_attempts = 0", "line 2: .* expected a whole number from 1"),
        (
            "[filter_scheduler]\nram_weight_multiplier = nan",
            "ram_weight_multiplier: expected a finite number",
        ),
        ("[notifications]\nnotification_format = new", "notification_format: .*unversioned"),
        ("[oslo_messaging_rabbit]\nssl = perhaps", r"line 2: \[oslo_messaging_rabbit\] ssl"),
        ("[DEFAULT]\ntransport_url = rabbit://u:a$hunter2@mq/", r"transport_url: holds a \$"),
        ("[store]\nurl redis://u@hunter2\nhunter2", "line 2: expected"),
        ("workers = 2", r"line 1: an option stands before the first \[section\]"),
        ("[store]\nkey_prefix = café".encode("latin-1"), "line 2: .* save the file as UTF-8"),
    ],
)
def test_a_bad_value_is_named_at_once_and_no_secret_is_shown(read, content, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        read(content)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("redis://:p@ss@host:1/0", "redis://:***@host:1/0"),
        ("rabbit://a:one@h1:1,b:two@h2:2/v", "rabbit://a:***@h1:1,b:***@h2:2/v"),
        ("redis://u:a,b/c@host is away", "redis://u:***@host is away"),
        ("unix:///run/r.sock?password=x&db=1", "unix:///run/r.sock?password=***&db=1"),
        ("redis://host:6379/0", "redis://host:6379/0"),
    ],
)
def test_passwords_in_urls_are_masked(text, masked):
    assert mask_passwords(text) == masked


def test_the_sample_is_what_the_generator_writes_and_says_the_real_defaults(read, tmp_path):
    sample = (ROOT / "etc/scheduler-daemon.conf.sample").read_text()
    arguments = ("--config-file", ROOT / "tools/sample-config.conf", "--output-file", tmp_path / "sample")
    assert run_command("oslo-config-generator", *arguments).returncode == 0
    assert (tmp_path / "sample").read_text() == sample, "run: tools/check -e generated"
    lines = (line for line in sample.splitlines() if not line.startswith("# ") and "<" not in line)
    assert read("\n".join(line.removeprefix("#") for line in lines)).settings == read("").settings
