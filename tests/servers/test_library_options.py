"""What `config check` passes starts, and what would not start is refused by its option's name."""

import subprocess
from pathlib import Path

import pytest

from scheduler_daemon import api
from scheduler_daemon.service.preflight import review_config
from tests.builders import fleet, node, spec
from tests.harness.processes import command_path, free_port

RABBIT, NOTIFICATIONS = "[oslo_messaging_rabbit]\n", "[oslo_messaging_notifications]\n"


@pytest.fixture
def queue_host(deployment):
    yield deployment.prefix
    for counter in Path("/dev/shm").glob(f"*{deployment.prefix}*"):
        counter.unlink()


def test_deprecated_options_the_journal_and_the_queue_manager(queue_host, deployment, config, client):
    deployment.configure(
        DEFAULT={"use_journal": True, "fatal_deprecations": True},
        oslo_messaging_rabbit={
            "ssl_version": "TLSv1_2",
            "direct_mandatory_flag": True,
            "kombu_reconnect_timeout": 0,
            "use_queue_manager": True,
            "hostname": queue_host,
        },
    )
    assert deployment.run("schedctl", "config", "check").returncode == 0
    api.load_fleet(config, fleet(node("h1")))
    daemon = deployment.start_daemon()
    assert client.select_destinations(spec(), None)[0][0].host == "h1"
    assert (daemon.stop(), "Traceback" in daemon.log) == (0, False)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f"{RABBIT}ssl = true\nssl_version = TLSv9", "line 3: [oslo_messaging_rabbit] ssl_version"),
        (f"{RABBIT}ssl = true\nssl_ca_file = missing.pem", "ssl_ca_file"),
        (f"{RABBIT}heartbeat_rate = 0", "line 2: [oslo_messaging_rabbit] heartbeat_rate"),
        (f"{RABBIT}heartbeat_rate = -1", "heartbeat_rate"),
        (f"{RABBIT}conn_pool_ttl = -1", "conn_pool_ttl"),
        (f"{RABBIT}kombu_missing_consumer_retry_timeout = -1", "retry_timeout"),
        (f"{RABBIT}kombu_compression = rar", "kombu_compression: kombu has no such"),
        (f"{RABBIT}rabbit_stream_fanout = true", "rabbit_stream_fanout"),
        (f"{RABBIT}rabbit_quorum_queue = true\nrabbit_ha_queues = true", "rabbit_ha_queues with"),
        (f"{RABBIT}rabbit_quorum_queue = true\namqp_auto_delete = true", "amqp_auto_delete with"),
        (f"{RABBIT}rabbit_qos_prefetch_count = 70000", "rabbit_qos_prefetch_count"),
        (f"{RABBIT}rpc_conn_pool_size = 1", "rpc_conn_pool_size: 1 must be greater"),
        (f"{NOTIFICATIONS}driver = messaging2", "did you mean messagingv2?"),
        (
            f"{NOTIFICATIONS}transport_url = kafka://k\n[oslo_messaging_kafka]\nproducer_batch_size = 0",
            "batch_size",
        ),
        ("[DEFAULT]\ntransport_url = kafka://k", "Kafka cannot carry calls"),
        ("[DEFAULT]\ntransport_url = rabbit://u:hunter2@a/?heartbeat_rate=0", "transport_url"),
        ("[DEFAULT]\ntransport_url = rabbit://u:hunter2@a:5672;u:hunter2@b:5672/", "not semicolons"),
        ("[DEFAULT]\nexecutor_thread_pool_size = -1", "executor_thread_pool_size"),
        ("[DEFAULT]\nlog_file = missing/a.log", "log_file"),
        ("[DEFAULT]\nlog_config_append = missing.ini", "log_config_append"),
        ("[DEFAULT]\ndefault_log_levels = amqp=LOUD", "default_log_levels"),
        ("[DEFAULT]\nuse_syslog = true\nsyslog_log_facility = LOCAL9", "syslog_log_facility"),
        ("[DEFAULT]\nlogging_default_format_string = %(nothing)s", "logging_default_format_string"),
        ("[monitoring]\nbind = 192.0.2.1:9100", "cannot listen on"),
    ],
)
def test_what_would_not_start_is_refused(tmp_path, monkeypatch, text, named):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.conf").write_text(text)
    (error,) = review_config(["a.conf"], []).errors
    assert (named in error, "hunter2" in error) == (True, False), error


@pytest.mark.parametrize("name", ["scheduler-daemon", "scheduler-agent"])
def test_the_error_that_ends_a_service_is_in_its_log_file(deployment, tmp_path, name):
    deployment.configure(
        DEFAULT={"log_file": tmp_path / "a.log"}, store={"url": f"redis://127.0.0.1:{free_port()}/0"}
    )
    result = deployment.run(name)
    cause = result.stderr.removeprefix(f"{name}: ")
    assert (result.returncode, "Redis at" in cause) == (3, True)
    assert (tmp_path / "a.log").read_text().endswith(f"Stopping: {cause}")


def test_the_check_creates_no_log_file(tmp_path):
    (tmp_path / "a.conf").write_text(f"[DEFAULT]\nlog_dir = {tmp_path}\n")
    assert review_config([tmp_path / "a.conf"], []).errors == []
    assert [each.name for each in tmp_path.iterdir()] == ["a.conf"]


def test_the_queue_manager_outlives_the_script_that_started_it(queue_host, deployment):
    deployment.configure(oslo_messaging_rabbit={"use_queue_manager": True, "hostname": queue_host})
    command = [command_path("schedctl"), "config", "check", "--config-file", deployment.config_file]
    script = subprocess.Popen(
        ["sh", "-c", '"$@" &', "sh", *command], stdout=subprocess.PIPE, start_new_session=True
    )
    script.wait()
    assert b"0 errors" in script.communicate()[0]
