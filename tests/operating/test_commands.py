"""Inspecting and changing hosts, aggregates and claims."""

import argparse
import io
import os
import pty
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.cli.schedctl import new_parser
from scheduler_daemon.store.aggregates import to_write
from scheduler_daemon.store.changes import make_change
from scheduler_daemon.store.client import Store
from tests.builders import EXAMPLES, GB, claims_in, fleet, group, instance, node, spec, uid
from tests.harness.processes import command_path, run_command


@pytest.fixture
def example(config):
    api.load_fleet(config, api.read_fleet_file(EXAMPLES / "fleet.yaml"))


def nodes(listing):
    return " ".join(each["node"] for each in listing)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("gpu-* legacy-1", "gpu-1 gpu-2 gpu-3 gpu-4 legacy-1"),
        ("--state disabled", "legacy-3"),
        ("--state down", "legacy-4"),
        ("edge-? edge-10 --limit 3", "edge-1 edge-2 edge-3"),
        ("--zone az2 memory-*", "memory-4 memory-5 memory-6"),
        ("--aggregate fast-disks --limit 1", "gpu-1"),
        ("--sort memory --limit 1", "legacy-2"),
        ("--trait CUSTOM_NONE", ""),
    ],
)
def test_host_list_filters(example, schedctl, arguments, expected):
    assert nodes(schedctl("host", "list", *arguments.split())) == expected


def test_host_show_has_usage_and_instances(config, schedctl):
    entry = api.NodeEntry(node("h1", instance("a", 2, 3 * GB), node="h1.example.org"), [instance("b", 4)])
    api.load_fleet(config, fleet(entry))
    shown = schedctl("host", "show", entry.report.uuid.upper())
    assert shown["resources"]["VCPU"] == {"used": 6, "capacity": 8}
    assert [(each["uuid"], "pending" in each) for each in shown["instances"]] == [
        (uid("a"), False),
        (uid("b"), True),
    ]
    text = " ".join(schedctl("host", "show", "h1", table=True).split())
    assert "MEMORY_MB 8G 0 1 1G █████░░░░░ 4G/8G" in text
    assert f"{uid('b')} claimed 4 VCPU, 1G memory" in text


def test_disabling_outlasts_reports_and_a_typo_changes_nothing(deployment, config, client, schedctl, closing):
    agent = closing(api.Reporter(config))
    for name in ("n1", "n2"):
        agent.report(node("h1", node=name))
    deployment.start_daemon()
    schedctl("host", "disable", "n1", "h11", status=2)
    assert ("did you mean h1?" in schedctl.errors, schedctl("host", "list", "--state", "disabled")) == (
        True,
        [],
    )
    assert schedctl("host", "disable", "h1", "--reason", "fans") == {"disabled": ["n1", "n2"]}
    agent.report(node("h1", instance("a"), node="n1"))
    with pytest.raises(api.NoValidHost, match="2 disabled"):
        client.select_destinations(spec(), [uid("b")])
    schedctl("host", "enable", "n1")
    assert client.select_destinations(spec(), [uid("b")])[0][0].node == "n1"
    assert [each["disabled_reason"] for each in schedctl("host", "list")] == ["", "fans"]


def test_a_dead_host_is_evacuated_retired_and_replaced(
    deployment, config, client, schedctl, closing, monkeypatch
):
    old, other = closing(api.Reporter(config)), closing(api.Reporter(config))
    old.report(node("h1", member := instance("a", 6, group="g")))
    other.report(node("h2"))
    api.load_fleet(config, fleet(aggregates=[api.Aggregate(name="rack", hosts=["h1", "h2"])]))
    deployment.start_daemon()
    schedctl("host", "disable", "h1", "--down")
    assert client.select_destinations(spec(6, instance_group=group()), [uid("a")])[0][0].host == "h2"
    other.report(node("h2", member))

    for reply in ("", "n\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(reply))
        schedctl("host", "retire", "h1", status=1)
        assert ("forget 1 instance" in schedctl.errors, nodes(schedctl("host", "list"))) == (True, "h1 h2")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert schedctl("host", "retire", "h1") == {
        "retired": ["h1"],
        "instances": 1,
        "left_aggregates": ["rack"],
    }
    with pytest.raises(api.NodeTakenOver):
        old.heartbeat()
    assert (schedctl("audit")["findings"], schedctl("status")["resources"]["VCPU"]["used"]) == ([], 6)

    closing(api.Reporter(config)).report(node("h1", uuid=uid("new hardware")))
    assert schedctl("host", "show", "h1")["disabled_reason"] == "It was retired, and has left rack"
    schedctl("host", "enable", "h1")
    assert client.select_destinations(spec(8, instance_group=group()), [uid("b")])[0][0].host == "h1"
    assert schedctl("host", "retire", "h1", "h2", "--yes")["instances"] == 2


def test_an_aggregates_life(deployment, config, client, schedctl):
    api.load_fleet(config, fleet(node("h1"), node("h2", instance("a", 3))))
    deployment.start_daemon()
    schedctl("aggregate", "add-host", "z", "h2", status=2)
    made = schedctl("aggregate", "set", "z", "availability_zone=z", "note=a=b", "ssd=true")
    schedctl("aggregate", "add-host", made["uuid"], "h2", "h11")
    assert "no host 'h11' yet; did you mean h1?" in schedctl.errors
    assert client.select_destinations(spec(availability_zone="z"), [uid("b")])[0][0].host == "h2"
    assert schedctl("audit", "--repair", status=1)["findings"][0]["kind"] == "dangling"
    schedctl("aggregate", "set", "z", "--unset", "ssd")
    shown = schedctl("aggregate", "show", "z")
    assert (shown["metadata"], shown["unknown_hosts"]) == ({"availability_zone": "z", "note": "a=b"}, ["h11"])
    assert shown["resources"]["VCPU"] == {"capacity": 8, "used": 4}

    schedctl("aggregate", "set", "y", "availability_zone=y")
    schedctl("aggregate", "add-host", "y", "h2", status=2)
    assert "is in the zone 'z'" in schedctl.errors
    assert schedctl("aggregate", "remove-host", "z", "h11")["hosts"] == ["h2"]
    assert [each["name"] for each in schedctl("aggregate", "list", "--host", "h2")] == ["z"]
    schedctl("aggregate", "delete", "z")
    with pytest.raises(api.NoValidHost, match="2 outside zone z"):
        client.select_destinations(spec(availability_zone="z"), [uid("c")])


def test_parallel_changes_of_one_aggregate_all_count(config):
    api.load_fleet(config, fleet(aggregates=[api.Aggregate(name="z")]))

    def add(name):
        def fill(change, now):
            change.batches[0].aggregates.append(to_write(replace(now["z"], hosts=(*now["z"].hosts, name))))

        make_change(Store(config.settings), fill)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, names := [f"h{number}" for number in range(24)]))
    assert sorted(api.dump_fleet(config).aggregates[0].hosts) == sorted(names)


def test_claims_are_listed_and_released(config, schedctl):
    api.load_fleet(config, fleet(*(api.NodeEntry(node(f"h{name}"), [instance(name)]) for name in "ab")))
    (claim,) = schedctl("claim", "list", "--host", "hb")
    assert (claim["uuid"], claim["node"], 0 < claim["expires_in"] <= 600) == (uid("b"), "hb", True)
    schedctl("claim", "release", uid("a"), "nonsense", status=2)
    assert schedctl("claim", "release", uid("b").upper(), uid("c")) == {"released": 1}
    assert claims_in(api.dump_fleet(config)) == {uid("a"): "ha"}


def test_names_stay_text_and_colour_needs_a_terminal(deployment, config, schedctl):
    name = "[b]{a}:\x1b[2J\n%s"
    api.load_fleet(
        config,
        fleet(
            api.NodeEntry(node(name, stats={name: name}), [instance("a")]),
            aggregates=[api.Aggregate(name=name, hosts=[name, "x" + name], metadata={name: name})],
        ),
    )
    commands = [
        ["host", "list"],
        ["host", "show", name],
        ["aggregate", "list"],
        ["aggregate", "show", name],
        ["claim", "list"],
    ]
    for command in [*commands, ["host", "enable", name], ["audit"]]:
        text = schedctl(*command, table=True, status=command == ["audit"])
        assert ("[b]{a}:\\x1b[2J\\n%s" in text, "\x1b" in text) == (True, False)
    screen, terminal = pty.openpty()
    command = [command_path("schedctl"), "host", "list", "--config-file", deployment.config_file]
    subprocess.run(command, stdout=terminal, env={**os.environ, "TERM": "xterm", "NO_COLOR": ""}, check=True)
    assert b"\x1b[32mup\x1b[0m" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from parsers(subparser)


@pytest.mark.parametrize("parser", list(parsers(new_parser())), ids=lambda parser: parser.prog)
def test_each_help_has_an_example_that_parses(parser):
    example = parser.epilog.removeprefix("example: ").partition(" > ")[0]
    assert example.startswith(parser.prog)
    assert callable(new_parser().parse_args(shlex.split(example)[1:]).run)


def test_bash_completes_subcommands_and_choices():
    script = run_command("schedctl", "completion", "bash").stdout
    for words, expected in (("host dis", "disable"), ("host list --state do", "down")):
        trial = f"COMP_WORDS=(schedctl {words}); COMP_CWORD={len(words.split())}"
        trial += "; _shtab_schedctl; echo $COMPREPLY"
        result = subprocess.run(["bash"], input=f"{script}\n{trial}", capture_output=True, text=True)
        assert result.stdout.strip() == expected


def test_a_load_warns_of_names_that_look_misspelt(schedctl, tmp_path):
    (tmp_path / "f.yaml").write_text(
        "hosts: [{host: a, inventory: {VCPUS: 4, CUSTOM_X: 1}, traits: [HW_CPU_X86_AVX22]}]"
    )
    schedctl("fleet", "load", tmp_path / "f.yaml")
    assert [line.rpartition(" ")[2] for line in schedctl.errors.splitlines()] == ["VCPU?", "HW_CPU_X86_AVX2?"]
