import argparse

from scheduler_daemon.cli import output
from scheduler_daemon.cli.changes import log_change
from scheduler_daemon.cli.live import LiveFleet, refuse_in_nova_cloud
from scheduler_daemon.cli.subcommands import Subcommands, uuid_argument
from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.store import hosts
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.queries import nodes_holding


def add_to(subcommands: Subcommands) -> None:
    example = "instance forget 09ab98ea-9668-4907-bcca-ee13cb70dc37"
    group = subcommands.group("instance", "forget instances that are gone", example)
    summary = "free what instances hold on nodes that no live agent reports, such as dead ones"
    forget = group.add("forget", _forget, summary, example)
    forget.add_argument("instances", nargs="+", type=uuid_argument, metavar="INSTANCE")


def _forget(arguments: argparse.Namespace, config: Config) -> int:
    refuse_in_nova_cloud(store := Store(config.settings), "server delete")
    held = {uuid: nodes_holding(store, uuid) for uuid in arguments.instances}
    if unknown := [uuid for uuid, nodes in held.items() if not nodes]:
        raise InvalidInput(f"No node reports {unknown[0]} or holds a claim for it; nothing was forgotten")
    records = LiveFleet(config, {node for nodes in held.values() for node in nodes}).table.records
    reporting = {each.node for each in records if each.agent and each.up}
    for uuid, nodes in held.items():
        if reporting.issuperset(nodes):
            raise InvalidInput(
                f"{uuid} is on {', '.join(nodes)}, whose agent is alive and says what runs there; nothing was"
                " forgotten. `schedctl claim release` drops a claim"
            )
    places = [(node, uuid) for uuid, nodes in held.items() for node in nodes if node not in reporting]
    hosts.forget(store, places)
    forgotten = [{"instance": uuid, "node": node} for node, uuid in places]
    text = f"Forgot {', '.join(f'{uuid} on {node}' for node, uuid in places)}"
    log_change(store, text)
    return output.answer(arguments.format, {"forgotten": forgotten}, f"{text}.")
