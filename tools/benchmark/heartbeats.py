"""What heartbeats cost Redis when each comes by itself, at the pace of the whole fleet."""

import itertools
import json
import socket
import time
from contextlib import ExitStack, closing

import hiredis

from scheduler_daemon.store.connection import Store
from tools.benchmark.bench import cpu_seconds
from tools.benchmark.report import row

_CONNECTIONS = 500
_TURNS, _TURN_SECONDS = 5, 3
_ACCEPTED = b":1\r\n"


def measure(cloud, hosts):
    """The fleet's own agents must be stopped. A client library could not keep the pace, so sockets do."""
    rate = hosts / cloud.config.settings.general.report_interval
    with closing(Store(cloud.config.settings)) as store:
        store.run_and_remember("catch_up", read_only=True)
        agents = ((name, json.loads(packed)) for name, packed in store.scan("agents").items())
        beats = [(name, each["number"], each["digest"]) for name, each in agents if "digest" in each]
        commands = itertools.cycle(
            [hiredis.pack_command(store.pulse_command([each]).words) for each in beats]
        )
    with ExitStack() as cleanup:
        address = ("127.0.0.1", cloud.redis.port)
        links = [cleanup.enter_context(socket.create_connection(address)) for _ in range(_CONNECTIONS)]
        shares, count = [], round(rate * _TURN_SECONDS)
        for _ in range(_TURNS):
            before = cpu_seconds(cloud.processes["Redis"])
            _send(itertools.islice(commands, count), links, rate)
            shares.append((cpu_seconds(cloud.processes["Redis"]) - before) / _TURN_SECONDS)
    detail = f"{rate:,.0f} a second, each in a call of its own, over {_CONNECTIONS} connections"
    row(f"Redis's share of a core for heartbeats, {hosts:,} hosts", shares, ".2f", detail)


def _send(commands, links, rate):
    started, unanswered = time.perf_counter(), set()
    for number, (command, link) in enumerate(zip(commands, itertools.cycle(links))):
        if link in unanswered:
            assert link.recv(100) == _ACCEPTED
        while time.perf_counter() < started + number / rate:
            pass  # a sleep is too coarse
        link.sendall(command)
        unanswered.add(link)
    for link in unanswered:
        assert link.recv(100) == _ACCEPTED
