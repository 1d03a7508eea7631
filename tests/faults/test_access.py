"""Passwords, TLS, and the ACL that the docs give agents."""

import re
import subprocess

import pytest

from scheduler_daemon import api
from tests.builders import ROOT, fleet, instance, node
from tests.harness.processes import free_port
from tests.harness.servers import find_program


def store(**options):
    return api.Config(overrides={"store": options})


def test_the_documented_acl_is_enough_for_an_agent_and_bars_other_keys(new_redis):
    redis = new_redis()
    line = re.search(r"^user agent (.*)$", (ROOT / "docs/deploying.md").read_text(), re.MULTILINE)[1]
    redis.client.execute_command("ACL", "SETUSER", "agent", *line.split())
    agents = {"url": redis.url, "username": "agent", "password": re.search(r">(\S+)", line)[1]}
    pending = [instance("a", group="g"), instance("b", group="g")]
    api.load_fleet(store(url=redis.url), fleet(api.NodeEntry(node("h1"), pending)))
    redis.client.script_flush()
    with api.Reporter(store(**agents)) as reporter:
        reporter.report(node("h1", pending[0]))
        reporter.heartbeat()
        reporter.remove("h1")
        redis.client.flushall()
        reporter.report(node("h2"))
    assert [entry.report.node for entry in api.dump_fleet(store(url=redis.url)).nodes] == ["h2"]
    for wrong in ({"key_prefix": "other"}, {"password": "hunter2"}):
        with (
            pytest.raises(api.SchedulerUnavailable) as caught,
            api.Reporter(store(**agents | wrong)) as reporter,
        ):
            reporter.report(node("h1"))
        assert "hunter2" not in str(caught.value)


def test_tls_checks_both_sides(new_redis, tmp_path):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-keyout",
        key,
        "-out",
        cert,
    ]
    subprocess.run(
        [find_program("openssl"), *request, "-addext", "subjectAltName=IP:127.0.0.1"],
        check=True,
        capture_output=True,
    )
    new_redis("--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
    url, trust, identity = (
        f"rediss://127.0.0.1:{port}/0",
        {"tls_ca_file": cert},
        {"tls_cert_file": cert, "tls_key_file": key},
    )
    api.load_fleet(store(url=url, **trust, **identity), fleet(node("h1")))
    assert len(api.dump_fleet(store(url=url, **trust, **identity)).nodes) == 1
    for half in (trust, identity):
        with pytest.raises(api.SchedulerUnavailable):
            api.dump_fleet(store(url=url, **half))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tls_ca_file": __file__}, "tls_ca_file needs a url that starts with rediss://"),
        ({"url": "rediss://x", "tls_key_file": "/no/such"}, "tls_key_file: /no/such: No such file"),
        ({"sentinels": "a:b"}, "sentinels: expected HOST:PORT"),
        ({"sentinels": "a", "url": "unix:///x"}, "cannot be combined"),
        ({"url": "redis://x?colour=red"}, "url is not valid"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_connection(options, message):
    with pytest.raises(api.InvalidInput, match=message):
        api.Reporter(store(**options))


@pytest.mark.parametrize("login", [":hun ter2", ":a@b,hunter2", "u@corp:hunter2", "hunter2"])
def test_no_form_of_a_password_is_shown(login):
    with pytest.raises(api.SchedulerUnavailable) as caught:
        api.dump_fleet(store(url=f"redis://{login}@127.0.0.1:{free_port()}/0"))
    assert "ter2" not in str(caught.value)
