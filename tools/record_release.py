"""Record what a release shows and stores, for tests/compatibility.

Run it with that release's code first on the path:

    PYTHONPATH=CHECKOUT .tox/tests/bin/python tools/record_release.py CHECKOUT tests/data/release-N
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

from scheduler_daemon import api
from scheduler_daemon.conf.registration import list_opts
from scheduler_daemon.formats.wire_requests import parse_select_call
from scheduler_daemon.store.claims import Claimant
from tests.builders import group, instance, node, spec, uid
from tests.harness.processes import run_command
from tests.harness.servers import RedisServer
from tests.store.ledger import Ledger

COMMANDS = ("scheduler-daemon", "scheduler-agent", "scheduler-nova-sync", "schedctl", "conductor-stub")


def flags_by_command(words):
    text = run_command(*words, "--help").stdout
    found = {" ".join(words): sorted(set(re.findall(r"(?<![\w-])--[a-z-]+", text.partition("\n\n")[0])))}
    if "COMMAND ..." in text:
        for name in re.findall(r"^    ([a-z-]+)\b", text, re.MULTILINE):
            found |= flags_by_command([*words, name])
    return found


def names(checkout):
    table = re.findall(r"^\| (`[a-z_`, ]+`) \|", (checkout / "docs/monitoring.md").read_text(), re.MULTILINE)
    classes = {name: each for name in api.__all__ if isinstance(each := getattr(api, name), type)}
    manual = "".join(page.read_text() for page in (checkout / "docs").glob("*.md"))
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    return {
        "api": api.__all__,
        "attributes": {
            name: own for name, each in classes.items() if (own := sorted(shown.intersection(dir(each))))
        },
        "flags": {name: flags for each in COMMANDS for name, flags in flags_by_command([each]).items()},
        "options": {section: [each.dest for each in options] for section, options in list_opts()},
        "metrics": re.findall(r"\w+", " ".join(table)),
        "rules": sorted(
            set(
                re.findall(
                    r"`([A-Z]\w+(?:Filter|Weigher|Isolation))`", (checkout / "docs/rules.md").read_text()
                )
            )
        ),
    }


def digests(checkout):
    found = {}
    for path in sorted((checkout / "tests/data/conductor-calls").glob("*.json")):
        if "spec_obj" in (args := json.loads(path.read_text())):
            found[path.name] = Claimant.of_select(parse_select_call(args), api.Context()).digest
    return found


def store(checkout, target, folder):
    redis = RedisServer(folder)
    try:
        ledger = Ledger(redis.url, store={"key_prefix": "scheduler"})
        for name in ("fleet.yaml", "numa-fleet.yaml"):
            api.load_fleet(
                ledger.config, api.read_fleet_file(shutil.copy(checkout / "etc/examples" / name, target))
            )
        ledger.agent.report(node("reported-1", instance("running", 2, group="g")))
        ledger.agent.report(node("reported-2"))
        config = Path(folder) / "scheduler.conf"
        config.write_text(f"[store]\nurl = {redis.url}\n")
        run_command("schedctl", "host", "disable", "reported-2", "--reason", "fans", "--config-file", config)
        (primary,) = ledger.place(spec(2, instance_group=group(), instance_uuid=uid("pending")), "pending")
        ledger.place(spec(2, extra_specs={"hw:cpu_policy": "dedicated"}), "pinned")
        for name, form in (("dump.json", "json"), ("dump.yaml", "table")):
            dump = run_command("schedctl", "fleet", "dump", "-f", form, "--config-file", config, check=True)
            (target / name).write_text(dump.stdout)
        redis.client.save()
        shutil.copy(Path(folder) / "dump.rdb", target)
        return {"instance": uid("pending"), "node": primary}
    finally:
        redis.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("target", type=Path)
    checkout, target = vars(parser.parse_args()).values()
    if not Path(api.__file__).is_relative_to(checkout.resolve()):
        sys.exit(f"PYTHONPATH must lead to {checkout}")
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        record = {**names(checkout), "digests": digests(checkout), "claim": store(checkout, target, folder)}
    (target / "record.json").write_bytes(msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")


if __name__ == "__main__":
    main()
