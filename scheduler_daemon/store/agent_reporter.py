from collections.abc import Mapping, Sequence

import msgspec

from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.store.mirror import decode_claim, decode_state
from scheduler_daemon.store.reporter import Reporter
from scheduler_daemon.store.reports import unpack_report


class AgentReporter(Reporter):
    def last_report(self, node: str) -> Node | None:
        """Return the node's stored report, without taking the node over."""
        facts, instances = (self._store.get(name, node).encode() for name in ("nodes", "instances"))
        return unpack_report(facts, instances or b"[]") if facts else None

    def instances_on(self, node: str) -> dict[str, Instance]:
        """Return each instance as its claim on this node has it, or else as the stored report does."""
        escaped = node.replace("%", "%25").replace(":", "%3A")  # as key_for does in common.lua
        with self._store.translating_errors():
            claimed = self._store.redis.smembers(self._store.key(f"claimed/{escaped}"))
            packed = self._store.redis.hmget(self._store.key("claims"), list(claimed)) if claimed else []
        claims, last = map(decode_claim, filter(None, packed)), self.last_report(node)
        pending = (claim.instance for claim in claims if claim.node == node)
        return {each.uuid: each for each in (*(last.instances if last else ()), *pending)}

    def had_an_agent(self, node: str) -> bool:
        return decode_state(self._store.get("states", node) or "{}").agent

    def report_problems(self, node: str, problems: Sequence[str]) -> None:
        """Replace what `schedctl status` shows as wrong with this node."""
        self._put("problems", node, problems)

    def file_times(self, node: str) -> dict[str, int]:
        """Return, by instance, when its file had last changed as the node's previous agent saw it."""
        return msgspec.json.decode(self._store.get("instance_files", node) or "{}", type=dict[str, int])

    def report_file_times(self, node: str, times: Mapping[str, int]) -> None:
        self._put("instance_files", node, times)

    def _put(self, name: str, node: str, value: object) -> None:
        with self._store.translating_errors():
            if value:
                self._store.redis.hset(self._store.key(name), node, msgspec.json.encode(value))
            else:
                self._store.redis.hdel(self._store.key(name), node)
