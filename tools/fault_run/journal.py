"""Follows the store's change feed into the history, which gives the checker the true order of all writes."""

import itertools
import json
import time

import redis

from tools.fault_run.history import Aggregate, Claim, Holding, Step, Totals, size_of

_POLL_SECONDS = 0.02

# A script, because a Redis that is out of memory refuses a transaction even if it only reads.
_READ = """
local prefix, seen_id, seen_token = ARGV[1], ARGV[2], ARGV[3]
local head = redis.call('HMGET', prefix .. 'meta', 'head', 'token')
if head[2] == seen_token then return {'entries', {}} end
local entries = seen_id ~= '' and redis.call('XRANGE', prefix .. 'feed', seen_id, '+') or {}
if #entries > 0 and table.remove(entries, 1)[2][2] == seen_token then return {'entries', entries} end
local tables = {}
for _, name in ipairs({'claims', 'instances', 'states', 'aggregates', 'reservations'}) do
  tables[#tables + 1] = {name, redis.call('HGETALL', prefix .. name)}
end
return {'tables', {head[1] or '', head[2] or '', redis.call('TIME'), tables}}
"""


class Journal:
    """`on_step` gets each script's time and changes, and after a break in the feed when that began."""

    def __init__(self, url, prefix, on_step):
        self._redis = redis.Redis.from_url(url, socket_timeout=10, protocol=2, decode_responses=True)
        self._prefix, self._on_step = f"{prefix}:", on_step
        self._seen_id = self._seen_token = ""
        self._complete_until = 0.0

    def follow(self, stopping):
        while not stopping.wait(_POLL_SECONDS):
            try:
                self.read()
            except (redis.ConnectionError, redis.TimeoutError):
                continue

    def read(self):
        started = time.time()
        kind, found = self._redis.eval(_READ, 0, self._prefix, self._seen_id, self._seen_token)
        if kind == "entries":
            self._add_entries(found)
        else:
            self._add_tables(*found)
        self._complete_until = started

    def close(self):
        self._redis.close()

    def _add_entries(self, entries):
        # The entries of one script have tokens that differ only after the dot.
        for _, of_script in itertools.groupby(entries, lambda entry: entry[1][1].partition(".")[0]):
            changes = []
            for self._seen_id, (_, self._seen_token, *fields) in of_script:
                changes += [(*place.split(":", 1), value) for place, value in _pairs(fields)]
            self._on_step(int(self._seen_id.partition("-")[0]) / 1000, changes, None)

    def _add_tables(self, head, token, clock, tables):
        self._seen_id, self._seen_token = head, token
        changes = [(table, key, value) for table, fields in tables for key, value in _pairs(fields)]
        # In whole milliseconds, like the feed's entries, so that the steps stay in order.
        at = (int(clock[0]) * 1000 + int(clock[1]) // 1000) / 1000
        self._on_step(at, changes, self._complete_until)


def _pairs(fields):
    return zip(fields[::2], fields[1::2], strict=True)


def step_of(at, changes, unseen_since):
    step = Step(at=at, unseen_since=unseen_since)
    for table, key, text in changes:
        value = json.loads(text) if text and table != "versions" else None
        if table == "claims":
            # The callers name each request's flavor after the request, and a claim keeps that name.
            step.claims[key] = value and Claim(
                value["node"], _holding(value["instance"]), value["instance"]["flavor"]
            )
        elif table == "instances":
            step.listed[key] = {each["uuid"]: _holding(each) for each in value}
        elif table == "aggregates":
            step.aggregates[key] = value and Aggregate(value["metadata"], value["hosts"])
        elif table == "states":
            parts = (size_of(value.get(part, {})) for part in ("reported", "pending"))
            step.totals[key] = Totals(value["up"], tuple(map(sum, zip(*parts, strict=True))))
    return step


def _holding(instance):
    return Holding(size_of(instance["resources"]), instance.get("group"))
