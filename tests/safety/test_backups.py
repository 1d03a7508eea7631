"""Dumps that prove themselves whole, and loads that do no harm."""

import json
import os
import resource
import subprocess
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.store.client import Store
from tests.builders import EXAMPLES, group, instance, node, spec, uid
from tests.harness.processes import command_path
from tests.store.ledger import Ledger

ZONE = api.Aggregate(name="z", hosts=["h1"], metadata={"availability_zone": "z"})
H1 = {"host": "h1", "inventory": {"VCPU": 8}}


def pool(name, size):
    return api.Aggregate(
        name=name, providers=[api.Provider(name="ceph", inventory={"DISK_GB": api.Inventory(size)})]
    )


@pytest.fixture
def ledger(redis_server, deployment):
    return Ledger(redis_server.url, store={"key_prefix": deployment.prefix})


@pytest.fixture
def load(deployment, schedctl):
    def run(data, *flags, **options):
        (path := deployment.folder / "file.json").write_text(json.dumps(data))
        return schedctl("fleet", "load", path, *flags, **options)

    return run


class TestDumps:
    @pytest.mark.parametrize("as_yaml", [True, False])
    def test_a_dump_that_is_cut_anywhere_is_refused(self, ledger, schedctl, tmp_path, as_yaml):
        ledger.load(node("h1", instance("a")), node("h2"), aggregates=[ZONE])
        schedctl("fleet", "dump", "--output", path := tmp_path / "dump", table=as_yaml)
        text = path.read_text().rstrip()
        for length in range(len(text)):
            path.write_text(text[:length])
            with pytest.raises(api.InvalidInput):
                api.read_fleet_file(path)

    @pytest.mark.parametrize("unbuffered", ["", "1"])
    @pytest.mark.parametrize(
        "command", ["fleet dump", "completion bash", "host list", "fleet dump --output out"]
    )
    def test_a_failed_write_is_an_error(self, deployment, command, unbuffered):
        deployment.load(EXAMPLES / "fleet.yaml")
        with (deployment.folder / "printed").open("w") as file:
            result = subprocess.run(
                [command_path("schedctl"), *command.split(), "--config-file", deployment.config_file],
                stdout=file,
                stderr=subprocess.PIPE,
                text=True,
                cwd=deployment.folder,
                env={**os.environ, "PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
            )
        assert (result.returncode, result.stderr.count("\n"), "too large" in result.stderr) == (2, 1, True)

    def test_output_keeps_the_mode_and_follows_a_link(self, ledger, schedctl, tmp_path):
        ledger.load(node("h1"))
        (real := tmp_path / "real").touch(0o600)
        (link := tmp_path / "link").symlink_to(real)
        schedctl("fleet", "dump", "--output", link)
        assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
        assert json.loads(real.read_text())["hosts"][0]["host"] == "h1"

    @pytest.mark.parametrize("lost", ["everything", "the aggregate", "the flag"])
    def test_output_spares_a_backup_of_what_was_lost_unnoticed(
        self, deployment, ledger, schedctl, tmp_path, lost
    ):
        ledger.load(api.NodeEntry(node("h1"), disabled=True), aggregates=[ZONE])
        schedctl("fleet", "dump", "--output", path := tmp_path / "backup.json")
        backup = path.read_text()
        ledger.store.redis.delete(*ledger.store.redis.keys(ledger.store.key("*")))
        if lost != "everything":
            ledger.load(
                api.NodeEntry(node("h1"), disabled=lost != "the flag"),
                aggregates=[ZONE] * (lost == "the flag"),
            )
        schedctl("fleet", "dump", "--output", path, status=1)
        assert path.read_text() == backup
        schedctl("fleet", "dump", "--output", path, "--force")
        assert path.read_text() != backup

    def test_a_full_redis_can_be_backed_up(self, deployment, new_redis, schedctl, tmp_path):
        deployment.configure(store={"url": (server := new_redis()).url})
        deployment.load({"hosts": [H1]})
        server.client.config_set("maxmemory", 1)
        schedctl("fleet", "dump", "--output", path := tmp_path / "backup.json")
        assert len(api.read_fleet_file(path).nodes) == 1

    def test_output_follows_deliberate_changes(self, ledger, schedctl, tmp_path):
        ledger.load(api.NodeEntry(node("h1"), disabled=True), aggregates=[ZONE])
        for command in ("host enable h1", "aggregate delete z", "host retire h1", "fleet resume"):
            schedctl("fleet", "dump", "--output", path := tmp_path / "backup.json")
            schedctl(*command.split())
        assert json.loads(path.read_text()) == schedctl("fleet", "dump")


class TestLoads:
    def test_only_a_stated_flag_enables_a_host(self, schedctl, load):
        load({"hosts": [H1]})
        backup = schedctl("fleet", "dump")
        schedctl("host", "disable", "h1", "--down", "--reason", "fans")
        release_1 = {"format": 1, "hosts": [H1 | {"disabled": False, "forced_down": False}]}
        for data in ({"hosts": [H1]}, backup, release_1):
            load(data)
            shown = schedctl("host", "show", "h1")
            assert (shown["disabled"], shown["forced_down"], shown["disabled_reason"]) == (True, True, "fans")
        assert "enables h1" in load({"hosts": [H1 | {"disabled": False, "forced_down": False}]}, table=True)
        assert schedctl("host", "show", "h1")["state"] == "up"

    def test_a_dead_host_stays_dead_and_keeps_its_guests(self, ledger):
        ledger.agent.report(node("h1", instance("a")))
        ledger.fall_silent("h1")
        ledger.load(node("h1"))
        assert ledger.dump().nodes == [api.NodeEntry(node("h1", instance("a")), agent=True, down=True)]

    def test_a_load_names_what_it_takes_from_an_aggregate(self, ledger, schedctl, load):
        ledger.load(node("h1"), aggregates=[ZONE])
        load({"aggregates": [{"name": "z"}]}, "--dry-run")
        assert "z lacks availability_zone, h1" in schedctl.errors

    @pytest.mark.parametrize("member", ["H1", "h1.example.org"])
    def test_a_member_that_would_miss_its_host_is_refused(self, schedctl, load, member):
        load({"hosts": [H1], "aggregates": [{"name": "z", "hosts": [member]}]}, status=2)
        assert "did you mean h1?" in schedctl.errors

    def test_a_zone_that_lists_the_node_clashes_with_one_that_lists_its_host(self, ledger, schedctl):
        ledger.load(node("h1", node="n1"), aggregates=[replace(ZONE, name="y", uuid="", hosts=["n1"])])
        schedctl("aggregate", "set", "other", "availability_zone=other")
        schedctl("aggregate", "add-host", "other", "h1", status=2)

    @pytest.mark.parametrize("has_agent", [True, False])
    def test_an_old_backup_does_not_bring_back_a_retired_host(self, ledger, schedctl, load, has_agent):
        (ledger.agent.report if has_agent else ledger.load)(node("h1", instance("a")))
        backup = schedctl("fleet", "dump")
        schedctl("host", "retire", "h1", "--yes")
        load(backup)
        assert (ledger.dump().nodes, "has been retired" in schedctl.errors) == ([], True)

    def test_stale_claims_are_left_out(self, ledger, schedctl, load):
        for name in ("h1", "h2"):
            ledger.agent.report(node(name))
        on_h1, apart = spec(2, force_hosts=["h1"]), spec(force_hosts=["h1"], instance_group=group())
        ledger.place(on_h1, "a-fits", "built elsewhere", "claimed elsewhere")
        ledger.place(apart, "member")
        ledger.place(spec(8, force_hosts=["h2"]), "too big now")
        backup = schedctl("fleet", "dump")
        ledger.release("a-fits", "built elsewhere", "member", "too big now")
        ledger.agent.report(node("h1", instance("other member", group="g")))
        ledger.agent.report(node("h2", instance("built elsewhere", 2)))
        ledger.place(spec(2, force_hosts=["h2"]), "claimed elsewhere")
        load(backup)
        assert ledger.claims() == {uid("a-fits"): "h1", uid("claimed elsewhere"): "h2"}
        assert schedctl.errors.count("is left out") == 4

    @pytest.mark.parametrize(
        ("clashing", "named"),
        [
            (
                api.Aggregate(name="y", hosts=["h1"], metadata={"availability_zone": "y"}),
                "'h1' is in the zone",
            ),
            (
                api.Aggregate(name="y", hosts=["n1"], metadata={"availability_zone": "y"}),
                "'h1' is in the zone",
            ),
            (pool("b", 200), "'ceph' must be the same"),
        ],
    )
    def test_a_clash_with_the_store_is_refused(self, ledger, clashing, named):
        ledger.load(node("h1", node="n1"), aggregates=[ZONE, pool("a", 100)])
        before = ledger.dump()
        with pytest.raises(api.InvalidInput, match=named):
            ledger.load(node("h2"), aggregates=[clashing])
        assert ledger.dump() == before

    def test_a_dump_restores_a_clash_that_its_store_had(self, ledger, load):
        zones = [
            {"name": z, "uuid": uid(z), "hosts": ["h1"], "metadata": {"availability_zone": z}} for z in "yz"
        ]
        load({"aggregates": zones}, status=2)
        load({"format": 1, "aggregates": zones})
        assert len(ledger.dump().aggregates) == 2

    def test_a_dry_run_tells_and_writes_nothing(self, ledger, load):
        ledger.load(api.NodeEntry(node("h1"), disabled=True))
        keys = {key: ledger.store.redis.dump(key) for key in ledger.store.redis.keys(ledger.store.key("*"))}
        data = {"aggregates": [{"name": "z"}], "hosts": [H1 | {"disabled": False}, H1 | {"host": "h2"}]}
        assert load(data, "--dry-run", table=True).splitlines() == [
            "Would add the aggregate z",
            "Would replace the node h1",
            "Would enable h1",
            "Would add the node h2",
            "4 changes; nothing was written.",
        ]
        assert {
            key: ledger.store.redis.dump(key) for key in ledger.store.redis.keys(ledger.store.key("*"))
        } == keys
        load(data)
        assert load(data, "--dry-run")["changes"] == []

    @pytest.mark.parametrize("command", ["load", "retire"])
    def test_an_interrupted_change_lands_whole_or_not_at_all(
        self, deployment, schedctl, load, monkeypatch, command
    ):
        names = [f"h{number}" for number in range(1, 701 if command == "load" else 121)]
        data = {
            "aggregates": [{"name": "z", "hosts": names}],
            "hosts": [H1 | {"host": "h{n}", "count": len(names)}],
        }
        send, outcomes = Store.send, set()
        for allowed in range(7):
            deployment.configure(store={"key_prefix": uuid.uuid4().hex})
            if command == "retire":
                load(data)
            scripts = []

            def interrupted(store, script, then=None, scripts=scripts, allowed=allowed):
                scripts.append(script)
                if len(scripts) > allowed:
                    raise KeyboardInterrupt
                return send(store, script, then)

            with monkeypatch.context() as patch:
                patch.setattr(Store, "send", interrupted)
                try:
                    load(data, status=130) if command == "load" else schedctl(
                        "host", "retire", *names, status=130
                    )
                except AssertionError:
                    assert len(scripts) <= allowed  # it had finished
            dump = schedctl("fleet", "dump")
            outcomes.add((len(dump["hosts"]), sum(len(each["hosts"]) for each in dump["aggregates"])))
            if command == "retire":
                assert len(schedctl("host", "retire", *names)["retired"]) == len(names)
        assert outcomes == {(0, 0), (len(names), len(names))}

    def test_a_daemon_finishes_a_change_whose_command_was_killed(self, deployment, ledger, monkeypatch):
        send = Store.send

        def interrupted(store, script, then=None):
            if script.script == "continue_change":
                raise KeyboardInterrupt
            return send(store, script, then)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Store, "send", interrupted) or ledger.load(*(node(f"h{n}") for n in range(700)))
        daemon = deployment.start_daemon()
        daemon.wait_until(lambda: ledger.store.redis.hlen(ledger.store.key("nodes")) == 700, "the rest")


AWKWARD = [
    "<<",
    "=",
    "nULL",
    "~",
    "tRue",
    "no",
    "010",
    "1e+22",
    "0x1",
    "{n}",
    "a: b",
    "- a",
    " a",
    "\x85",
    "\u2028",
]
texts = st.sampled_from(AWKWARD) | st.text(min_size=1, max_size=8) | st.just("n" * 255)
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e30, 1e30) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
mappings = st.dictionaries(texts, texts, max_size=2)
guests = st.builds(
    api.Instance, st.uuids().map(str), st.just({"VCPU": 1}), flavor=texts, image_properties=mappings
)
nodes = st.builds(
    lambda name, listed, **facts: node(name, *listed, **facts),
    texts | st.just("n" * 256),
    st.lists(guests, max_size=2),
    stats=mappings,
    cpu_info=st.dictionaries(texts, anything, max_size=2),
    metrics=st.dictionaries(texts, st.floats(-1e30, 1e30), max_size=2),
)
entries = st.builds(api.NodeEntry, nodes, st.lists(guests, max_size=1), st.booleans(), disabled_reason=texts)
aggregates = st.builds(
    lambda name, size, **fields: replace(pool(name, size), **fields),
    texts,
    st.sampled_from([100, 100, 200]),
    metadata=mappings | st.fixed_dictionaries({"availability_zone": st.sampled_from("ab")}),
    hosts=st.lists(texts, max_size=2).map(tuple),
)
loads = st.builds(api.FleetSnapshot, st.lists(entries, max_size=2), st.lists(aggregates, max_size=1))


@settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.lists(loads, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_every_state_that_is_accepted_can_be_dumped_and_loaded(deployment, schedctl, steps, as_yaml, retires):
    def new_store():
        deployment.configure(store={"key_prefix": uuid.uuid4().hex, "save_changes": False})
        return api.Config([deployment.config_file])

    first = new_store()
    for step in steps:
        try:
            api.load_fleet(first, step)
        except api.InvalidInput:
            continue
    if retires and (present := api.dump_fleet(first).nodes):
        schedctl("host", "retire", "--yes", present[0].report.uuid)
    (path := deployment.folder / "dump").unlink(missing_ok=True)
    schedctl("fleet", "dump", "--output", path, table=as_yaml)
    second = new_store()
    schedctl("fleet", "load", path)
    assert api.dump_fleet(second) == api.dump_fleet(first)


def test_a_name_that_count_takes_past_the_limit_is_refused(load, schedctl):
    load({"hosts": [H1 | {"host": "n" * 252 + "{n}", "count": 1000}]}, status=2)
    assert "more than 255 characters" in schedctl.errors
