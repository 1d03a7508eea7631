"""The work of the callers: boots, moves, evacuations and deletions that keep a small fleet nearly full."""

import uuid
from contextlib import suppress

from tools.fault_run.history import Holding

CAPACITY = (16, 32_768)
_SIZES = [(1, 2048), (1, 4096), (2, 2048), (2, 4096), (4, 8192), (6, 8192)]
_FULL = 0.85  # of the vCPUs that run; pending claims take much of the rest
_GROUP_LIMITS = [1, None, 1, 2, None] * 5
_BURST = 12  # requests in a row that share a group, so that its members race each other
_RARE = 200  # further affinity groups, which mostly have one member or none
GROUPS = {
    str(uuid.uuid5(uuid.NAMESPACE_OID, f"group-{n}")): most
    for n, most in enumerate(_GROUP_LIMITS + [None] * _RARE)
}
IN_RACK = {group: most for number, (group, most) in enumerate(GROUPS.items()) if most and number % 2}
TENANTS = ("red", "blue")


class Conductor:
    def __init__(self, caller, hosts, idle, random):
        """`idle` is a list that all conductors share, of the instances that none is working on."""
        self._caller, self._hosts, self._idle, self._random = caller, hosts, idle, random
        self._last_calls = {}  # by instance, the last `claim` or `release` that this conductor sent

    def work(self, stopping):
        while not stopping.is_set():
            is_full = self._fullness() > _FULL
            if self._chance(0.3) and (taken := self._take_idle(lambda host: host.is_dead)):
                self._move(*taken)
            elif (is_full or self._chance(0.2)) and (taken := self._take_idle(self._is_noticed)):
                instance, host = taken
                if is_full and self._chance(0.8):
                    host.free(instance)
                else:
                    self._move(instance, host)
                if self._chance(0.7):
                    continue
            self._boot()

    def _boot(self, group=None):
        count = self._random.choice([1, 1, 1, 2, 3])
        instances = [str(uuid.UUID(int=self._random.getrandbits(128), version=4)) for _ in range(count)]
        if not group and self._chance(0.1):
            group = self._random.choice(list(GROUPS)[-_RARE:])
        elif not group and self._chance(0.7):
            group = list(GROUPS)[self._caller.selects // _BURST % len(_GROUP_LIMITS)]
        holding = Holding(self._random.choice(_SIZES), group)
        request = self._caller.request(
            "select", instances, holding=holding, tenant=self._random.choice(TENANTS)
        )
        if not (answer := self._select(request)):
            return
        built = [self._build(request, name, choices) for name, choices in zip(instances, answer, strict=True)]
        if self._chance(0.05):
            self._send(request)  # as a copy would that comes after the build
        self._idle.extend((name, host) for name, host in zip(instances, built, strict=True) if host)

    def _move(self, instance, source):
        holding, ignored = source.running[instance], source.name
        if self._chance(0.5):  # a resize, which may stay on its host
            holding, ignored = Holding(self._random.choice(_SIZES), holding.group), None
        request = self._caller.request(
            "select", [instance], holding=holding, ignored=ignored, tenant=self._random.choice(TENANTS)
        )
        answer = self._select(request)
        if answer and (earlier := self._last_calls.pop(instance, None)):
            self._send(earlier)  # as a copy would that comes late
        if answer and holding.group and self._chance(0.5):
            self._boot(holding.group)  # while the member holds both its ends
        target = self._build(request, instance, answer[0]) if answer else None
        if target and target is not source:
            source.free(instance)
        self._idle.append((instance, target or source))

    def _select(self, request):
        """None if there is nothing to build: the request was refused, or the conductor abandons it."""
        if self._chance(0.005):
            self._caller.send_and_leave(request)
            return None
        answer = self._send(request)
        if answer and self._chance(0.05):
            answer = self._send(request)  # as if the reply had been lost
        return None if self._chance(0.01) else answer

    def _build(self, request, instance, choices):
        """Returns the host that took the instance, if any did."""
        for number, choice in enumerate(choices):
            if number:
                details = {"holding": request.holding, "ignored": request.ignored, "tenant": request.tenant}
                self._last_calls[instance] = self._caller.request(
                    "claim", [instance], target=choice, **details
                )
                if not self._send(self._last_calls[instance]):
                    continue
            host = self._hosts[choice.node]
            if not self._chance(0.1) and host.accept(instance, request.holding):
                return host
        self._last_calls[instance] = self._caller.request("release", [instance])
        self._send(self._last_calls[instance])
        return None

    def _take_idle(self, wanted):
        if found := [each for each in self._idle.copy() if wanted(each[1])]:
            with suppress(ValueError):  # another conductor has taken it
                self._idle.remove(taken := self._random.choice(found))
                return taken
        return None

    def _is_noticed(self, host):
        """Few guests leave a host that has only just fallen silent, so that most wait to be evacuated."""
        return not host.is_silent or self._chance(0.1)

    def _fullness(self):
        used = sum(each.size[0] for host in self._hosts.values() for each in host.running.values())
        return used / (CAPACITY[0] * len(self._hosts))

    def _send(self, request):
        return self._caller.send(request, self._random)

    def _chance(self, share):
        return self._random.random() < share
