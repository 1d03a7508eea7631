"""Decisions on the example fleet, with no server."""

from pathlib import Path

from scheduler_daemon.api import Config, read_fleet_file, read_request_file
from scheduler_daemon.cli.explain import explain
from scheduler_daemon.engine.configured_policy import load_policy
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.formats.request_file import parse_short_request
from tests.extending import plugins

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SMALL = {"name": "small", "vcpus": 2, "memory_mb": 4096}


def path_of(plugin):
    """A dotted path for a class, even one that a test has just defined."""
    if isinstance(plugin, str):
        return plugin
    plugins.made[name := f"made{len(plugins.made)}"] = plugin
    return f"{plugins.__name__}.{name}"


def policy(*files, filters=None, weighers=None, driver=None, host_manager=None, **sections):
    for option, listed in (("enabled_filters", filters), ("weight_classes", weighers)):
        if listed is not None:
            sections.setdefault("filter_scheduler", {})[option] = list(map(path_of, listed))
    for option, plugin in (("driver", driver), ("host_manager", host_manager)):
        if plugin:
            sections.setdefault("scheduler", {})[option] = path_of(plugin)
    config = Config(files, overrides={"scheduler": {}, **sections})
    config.make_global()
    return load_policy(config)


def example_fleet():
    return OfflineFleet(read_fleet_file(EXAMPLES / "fleet.yaml"))


def example_request(name):
    (call,) = read_request_file(EXAMPLES / "requests" / f"{name}.yaml")
    return call


def request(**fields):
    return parse_short_request({"flavor": SMALL, **fields}, "json")


def decide(policy, call=None, fleet=None):
    return explain(policy, fleet or example_fleet(), call or request())


def chosen(decision):
    """The example's hosts have names of one letter, so a placement reads as a word."""
    return "".join(choices[0].host for choices in decision.selections)


def passed(decision):
    return "".join(sorted(each.host for each in decision.explanation.passed))


def scores(decision, name):
    return [each.scores[name] for each in sorted(decision.explanation.passed, key=lambda each: each.host)]
