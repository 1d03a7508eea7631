"""Eight workers racing for nodes that hold one instance each."""

from scheduler_daemon import api
from tests.builders import fleet, node, spec, uid
from tools.benchmark.report import row

_NODES, _WORKERS, _CALLERS, _ROUNDS = 1000, 8, 32, 3


def measure(bench):
    def fill(cloud):
        api.load_fleet(cloud.config, fleet(*(node(f"slot-{number}", vcpus=1) for number in range(_NODES))))

    with bench.cloud(fill, scheduler={"workers": _WORKERS}) as cloud:
        attempts = []
        for round_ in range(_ROUNDS):
            uuids, before = (
                [uid((round_, number)) for number in range(_NODES)],
                cloud.monitor.value("claim_conflicts_total"),
            )
            bench.measure(
                cloud.side, [(spec(), [uuid]) for uuid in uuids], _CALLERS
            )  # any refusal ends the run
            assert all(len(entry.pending) == 1 for entry in api.dump_fleet(cloud.config).nodes)
            attempts.append(1 + (cloud.monitor.value("claim_conflicts_total") - before) / _NODES)
            cloud.side.client.release(uuids)
    row(
        f"Claim attempts for each instance, {_WORKERS} workers racing for {_NODES:,} one-slot nodes",
        attempts,
        ".2f",
        "all were placed",
    )
