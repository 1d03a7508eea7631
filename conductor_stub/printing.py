import json
import sys

import msgspec

from conductor_stub.conductor import Outcome
from scheduler_daemon.api import Notification, SchedulerError


def plain(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class Printer:
    def __init__(self, output_format: str) -> None:
        self._as_json = output_format == "json"

    def note(self, text: str = "") -> None:
        print(plain(text), file=sys.stderr if self._as_json else sys.stdout, flush=True)

    def outcome(self, outcome: Outcome) -> None:
        if self._as_json:
            return self._json(outcome)
        self.note(f"{outcome.uuid}  {outcome.state}")
        if outcome.selected:
            primary, *alternates = outcome.selected
            self.note(f"    selected {primary}, alternates: {', '.join(alternates) or 'none'}")
        for step in outcome.steps:
            self.note(f"    {step}")
        return None

    def refusal(self, error: SchedulerError) -> None:
        if self._as_json:
            self._json({"error": type(error).__name__, "reason": str(error)})
        else:
            self.note(f"{type(error).__name__}: {error}")

    def notification(self, notification: Notification) -> None:
        if self._as_json:
            return self._json(notification)
        payload = notification.payload if isinstance(notification.payload, dict) else {}
        form = " (versioned)" * ("nova_object.data" in payload)
        payload = payload.get("nova_object.data", payload)
        detail = payload.get("reason", "")
        if "duration_ms" in payload and "selections" in payload:
            nodes = [choices[0]["nodename"] for choices in payload["selections"]]
            detail = f"{', '.join(nodes[:5])}{', …' * (len(nodes) > 5)} in {payload['duration_ms']:.1f} ms"
        about = notification.request_id
        if "position" in payload:
            about = f"#{payload['position']}"
            if "instance_uuid" in payload:
                detail = f"{payload['instance_uuid']} on {payload['node']}  {detail}"
        line = f"notification {notification.event_type}{form}  {about}  {detail}"
        return self.note(line.rstrip())

    def _json(self, value: object) -> None:
        print(json.dumps(msgspec.to_builtins(value)), flush=True)
