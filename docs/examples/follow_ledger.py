"""Keep a copy of the pending claims from ledger events alone, and start again from a dump after a gap."""

import json
import subprocess


class Claims:
    def __init__(self, *schedctl):
        self._dump = [*(schedctl or ["schedctl"]), "fleet", "dump", "-f", "json"]
        self.dumps = 0
        self.start_again()

    def start_again(self):
        dump = json.loads(subprocess.run(self._dump, capture_output=True, check=True).stdout)
        self.position, self.dumps = dump.get("ledger_position", 0), self.dumps + 1
        self.nodes = {
            each["uuid"]: host["node"]
            for host in dump["hosts"]
            for each in host["instances"]
            if each.get("pending")
        }

    def apply(self, event_type, payload):
        """Call this for every notification. Start listening before the first dump, so that none is missed."""
        if "position" not in payload or payload["position"] <= self.position:
            return None  # it is no ledger event, or the copy reflects it already
        if payload["position"] > self.position + 1 or event_type == "scheduler.ledger.reset":
            return self.start_again()
        self.position = payload["position"]
        if event_type == "scheduler.claim.created":
            self.nodes[payload["instance_uuid"]] = payload["node"]
        else:
            self.nodes.pop(payload["instance_uuid"], None)
        return None
