"""The work of the callers: boots, moves, resizes and deletions that keep a small fleet nearly full."""

import uuid

from tools.fault_run.history import Holding

CAPACITY = (16, 32_768)
_SIZES = [(1, 2048), (1, 4096), (2, 2048), (2, 4096), (4, 8192), (6, 8192)]
_FULL = 0.85  # of the vCPUs that run; pending claims take much of the rest
_GROUP_LIMITS = [1, None, 1, 2, None] * 5
_BURST = 12  # requests in a row that share a group, so that its members race each other
GROUPS = {str(uuid.uuid5(uuid.NAMESPACE_OID, f"group-{n}")): most for n, most in enumerate(_GROUP_LIMITS)}


class Conductor:
    def __init__(self, caller, hosts, idle, random):
        """`idle` is a deque that all conductors share, of the instances that none is working on."""
        self._caller, self._hosts, self._idle, self._random = caller, hosts, idle, random

    def work(self, stopping):
        while not stopping.is_set():
            is_full = self._fullness() > _FULL
            if (is_full or self._chance(0.2)) and (taken := self._take_idle()):
                instance, host = taken
                if is_full and self._chance(0.8):
                    host.free(instance)
                else:
                    self._move(instance, host)
                if self._chance(0.7):
                    continue
            self._boot()

    def _boot(self):
        count = self._random.choice([1, 1, 1, 2, 3])
        instances = [str(uuid.UUID(int=self._random.getrandbits(128), version=4)) for _ in range(count)]
        group = list(GROUPS)[self._caller.selects // _BURST % len(GROUPS)] if self._chance(0.7) else None
        holding = Holding(self._random.choice(_SIZES), group)
        request = self._caller.request("select", instances, holding=holding)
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
        request = self._caller.request("select", [instance], holding=holding, ignored=ignored)
        answer = self._select(request)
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
                details = {"holding": request.holding, "ignored": request.ignored, "target": choice}
                if not self._send(self._caller.request("claim", [instance], **details)):
                    continue
            host = self._hosts[choice.node]
            if not self._chance(0.1) and host.accept(instance, request.holding):
                return host
        self._send(self._caller.request("release", [instance]))
        return None

    def _take_idle(self):
        self._idle.rotate(self._random.randrange(100))
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _fullness(self):
        used = sum(each.size[0] for host in self._hosts.values() for each in host.running.values())
        return used / (CAPACITY[0] * len(self._hosts))

    def _send(self, request):
        return self._caller.send(request, self._random)

    def _chance(self, share):
        return self._random.random() < share
