"""Heartbeats as a fleet's agents send them, each in a call of its own, and what they cost Redis."""

import itertools
import json
import socket
import time
from contextlib import ExitStack, closing

import hiredis

from scheduler_daemon.store.agent_calls import Message, fast_heartbeat_command
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import check_format
from tools.benchmark.bench import cpu_seconds
from tools.benchmark.report import row, spread

_CONNECTIONS = 500
_TURNS, _TURN_SECONDS = 5, 3


class Sender(ExitStack):
    """On bare sockets, since a client library could not keep a large fleet's pace."""

    def __init__(self, store):
        super().__init__()
        self._store, server = store, store.redis.connection_pool.connection_kwargs
        address = server["host"], server["port"]
        self._links = [self.enter_context(socket.create_connection(address)) for _ in range(_CONNECTIONS)]

    def send(self, beats, rate, nap=0.0):
        """Returns how many were refused. With no `nap`, it keeps an even pace by keeping a core busy."""
        due, unanswered, refused = time.perf_counter(), set(), 0
        for beat, link in zip(beats, itertools.cycle(self._links)):
            if link in unanswered:
                refused += link.recv(100) != b":1\r\n"
            due += 1 / rate
            while (early := due - time.perf_counter()) > 0:
                if nap:
                    time.sleep(max(early, nap))
            link.sendall(hiredis.pack_command(fast_heartbeat_command(self._store, [beat]).words))
            unanswered.add(link)
        return refused + sum(link.recv(100) != b":1\r\n" for link in unanswered)


def check_pace(cloud, hosts):
    """A run is void if the hosts fell behind."""
    client, interval = cloud.redis.client, cloud.config.settings.general.report_interval
    recent = client.zcount(f"{cloud.deployment.prefix}:beats", 1000 * (time.time() - 1.2 * interval), "+inf")
    assert cloud.agents.popen.poll() is None, "the hosts have stopped reporting"
    assert recent == hosts, f"only {recent} of {hosts} hosts have kept up their heartbeats"


def measure(cloud, hosts):
    """The fleet's own agents must have been stopped."""
    rate, shares, paces = hosts / cloud.config.settings.general.report_interval, [], []
    with closing(Store(cloud.config.settings)) as store, Sender(store) as sender:
        check_format(store)
        agents = ((name, json.loads(packed)) for name, packed in store.scan("agents").items())
        beats = itertools.cycle(
            [Message(name, each["number"], 0, each["digest"]) for name, each in agents if "digest" in each]
        )
        for _ in range(_TURNS):
            before, started = cpu_seconds(cloud.processes["Redis"]), time.perf_counter()
            assert not sender.send(itertools.islice(beats, round(rate * _TURN_SECONDS)), rate)
            paces.append(rate * _TURN_SECONDS / (time.perf_counter() - started))
            shares.append((cpu_seconds(cloud.processes["Redis"]) - before) / _TURN_SECONDS)
    detail = f"{spread(paces, ',.0f')} a second, over {_CONNECTIONS} connections"
    row(f"Redis's share of a core for heartbeats, {hosts:,} hosts", shares, ".2f", detail)
