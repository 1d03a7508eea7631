from msgspec import Struct


class DecisionRecord(Struct, frozen=True, omit_defaults=True):
    funnel: list[tuple[str, int]]  # the fleet, then the hosts left after each rule that checked anything
    scores: dict[str, float] = {}  # of the chosen host


class RecordedDecision(Struct, frozen=True, kw_only=True, omit_defaults=True):
    time: float
    request_id: str
    worker: str
    policy: str
    result: str
    instances: int  # in the request
    flavor: str = ""
    resources: dict[str, int] = {}
    availability_zone: str | None = None
    node: str | None = None
    alternates: list[str] = []
    reason: str = ""
    rejections: dict[str, int] = {}
    grounds: DecisionRecord | None = None
    attempts: int = 1
    duration_ms: float = 0.0


class WorkerStatus(Struct, frozen=True, kw_only=True):
    host: str
    pid: int
    release: str
    policy: str
    consuming: bool
    feed_lag: float  # seconds since its mirror was last known to be current
    policy_error: str = ""  # why it rejected the config or policy file that is on disk now
