import pytest

from scheduler_daemon.api import BaseHostFilter, BaseHostWeigher, Config, Filter, InvalidInput
from scheduler_daemon.filters.load import NumInstancesFilter
from scheduler_daemon.weights.resources import RAMWeigher
from tests.extending.offline import chosen, decide, example_request, passed, path_of, policy, request

pytestmark = pytest.mark.usefixtures("installed")


@pytest.mark.parametrize(
    ("entry_point", "path", "hosts"),
    [("cool_hosts", "climate.CoolHostsFilter", "bcd"), ("licence", "licensing.LicenceFilter", "ad")],
)
def test_a_filter_loads_by_entry_point_path_and_available_filters(entry_point, path, hosts):
    path, windows = f"acme_scheduling.{path}", example_request("windows")
    available = policy(filters=[path.split(".")[-1]], filter_scheduler={"available_filters": path})
    for loaded in (policy(filters=[entry_point]), policy(filters=[path]), available):
        assert passed(decide(loaded, windows)) == hosts


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("power", "c"),
        ("acme_scheduling.climate.PowerWeigher", "c"),
        ("spare_licensed", "c"),
        ("acme_scheduling.licensing:SpareLicensedWeigher", "c"),
    ],
)
def test_a_weigher_loads_by_entry_point_and_path(name, host):
    assert chosen(decide(policy(weighers=[name]), request(ignore_hosts=["a", "b"]))) == host
    assert len(policy(weighers=[name, name]).weighers) == 1


def test_a_function_may_stand_for_several_classes():
    from acme_scheduling.climate import CoolHostsFilter
    from acme_scheduling.licensing import LicenceFilter

    both = policy(filters=[lambda: [LicenceFilter, CoolHostsFilter]])
    assert passed(decide(both, example_request("windows"))) == "d"


def test_a_plugin_with_the_name_of_a_built_in_rule_runs_beside_it():
    class AvailabilityZoneFilter(BaseHostFilter):
        run_filter_once_per_request = True

        def host_passes(self, host_state, spec_obj):
            return host_state.host != "c"

    own = policy(filters=[AvailabilityZoneFilter])
    assert passed(decide(own, request(availability_zone="west"))) == "d"
    assert own.warnings == []


def test_a_plugin_may_extend_a_built_in_rule():
    class Backwards(RAMWeigher):
        minval = None

        def weigh(self, fleet, request):
            return -super().weigh(fleet, request)

    class Stricter(NumInstancesFilter):
        pass

    extended = policy(
        weighers=[Backwards], filters=[Stricter], filter_scheduler={"max_instances_per_host": 1}
    )
    assert chosen(decide(extended, request(count=2))) == "dc"


class Empty(BaseHostFilter):
    pass


class EmptyWeigher(BaseHostWeigher):
    pass


class Mixed(NumInstancesFilter):
    def host_passes(self, host_state, spec_obj):
        return False


class MixedWeigher(RAMWeigher):
    def weight_multiplier(self, host_state):
        return -1


class Abstract(Filter):
    pass


class Quitter(Empty):
    host_passes = bool

    def __init__(self):
        raise SystemExit("no licence server")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filters": ["cool_host"]}, "did you mean cool_hosts"),
        ({"filters": ["acme_scheduling.nothing.Filter"]}, "cannot be loaded"),
        ({"filters": ["acme_scheduling.climate.PowerWeigher"]}, "not the kind of class"),
        ({"filters": ["nova.scheduler.filters.trusted_filter.TrustedFilter"]}, "trait"),
        ({"filters": [Empty]}, "Empty must define host_passes or filter_all"),
        ({"weighers": [EmptyWeigher]}, "must define _weigh_object or weigh_objects"),
        ({"filters": [Mixed]}, "host_passes would never run"),
        ({"weighers": [MixedWeigher]}, "weight_multiplier would never run"),
        ({"filters": [Abstract]}, "Abstract cannot be set up"),
        ({"filters": [Quitter]}, "Quitter cannot be set up: SystemExit: no licence server"),
        ({"driver": "best_fat"}, "did you mean best_fit"),
        ({"host_manager": Empty}, "not the kind of class"),
        (
            {"filters": ["licence"], "licensing": {"weight_multiplier": "high"}},
            r"\[licensing\] weight_multiplier",
        ),
    ],
)
def test_a_plugin_that_cannot_work_is_refused_when_it_is_loaded(options, message):
    with pytest.raises(InvalidInput, match=message):
        policy(**options)


@pytest.mark.parametrize(
    ("section", "key", "meant"),
    [
        ("licensing", "distro", "[licensing] distros"),
        ("DEFAULT", "default_filters", "[filter_scheduler] enabled_filters"),
        ("scheduler", "default_filters", "[filter_scheduler] enabled_filters"),
        ("scheduler", "weight_classes", "[filter_scheduler] weight_classes"),
    ],
)
def test_a_misspelt_option_is_named_with_the_likely_one(section, key, meant):
    policy(filters=["licence"])
    config = Config(overrides={section: {key: "x"}})
    (text,) = config.mistakes() if "enabled_filters" in meant else config.warnings()
    assert text.endswith(f"{key} is ignored; did you mean {meant}?")


def test_a_plugins_own_option_brings_no_warning():
    policy(filters=[path_of("licence")])
    assert Config(overrides={"licensing": {"distros": "rhel"}}).warnings() == []
