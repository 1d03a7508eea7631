"""A caller that knows only docs/wire.md, and holds all that it receives to docs/schemas."""

import json
import uuid
from functools import cache

import amqp
import jsonschema

from tests.builders import ROOT
from tests.harness.processes import wait_for


@cache
def validator(name):
    schema = json.loads((ROOT / "docs" / "schemas" / f"{name}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def checked(name, data):
    validator(name).validate(data)
    return data


def envelope(message):
    return json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(message)})


def _unpacked(body):
    return json.loads(checked("envelope", json.loads(body))["oslo.message"])


class PlainClient:
    def __init__(self, connection):
        self.channel = connection.channel()
        self.queue, self._copies = (self.channel.queue_declare(exclusive=True).queue for _ in range(2))
        self._heard = []

    def publish(self, body, **properties):
        self.channel.basic_publish(amqp.Message(body.encode(), **properties), "nova", "scheduler")

    def reply(self):
        reply = checked(
            "reply", _unpacked(wait_for(lambda: self.channel.basic_get(self.queue, no_ack=True)).body)
        )
        return reply | {
            "failure": reply["failure"] and checked("reply.failure", json.loads(reply["failure"]))
        }

    def call(self, method, **args):
        api = {"version": "4.5"} if method == "select_destinations" else {"namespace": "scheduler_daemon"}
        message = {"method": method, "args": args, "_msg_id": uuid.uuid4().hex, "_reply_q": self.queue, **api}
        self.publish(envelope(checked("request", message)))
        reply = self.reply()
        assert reply["failure"] or checked(f"request.{method}", args)
        return reply

    def listen(self):
        for key in ("notifications.*", "versioned_notifications.*"):
            self.channel.queue_bind(self._copies, "nova", key)

    def notifications(self, prefix="scheduler."):
        """All those so far."""
        while message := self.channel.basic_get(self._copies, no_ack=True):
            self._heard.append(checked("notification", _unpacked(message.body)))
        return [each for each in self._heard if each["event_type"].startswith(prefix)]
