from typing import Literal

from msgspec import Struct

Result = Literal[
    "best",  # the serving scheduler's host has the shadow's top weight, or is within its host_subset_size
    "lower",  # the shadow accepts that host, but prefers others
    "rejected",  # the shadow rejects that host, and found another
    "only_serving",
    "only_shadow",
    "neither",
    "not_compared",
]


class Answer(Struct, frozen=True, omit_defaults=True):
    """This is what one scheduler made of a request's first instance."""

    node: str | None = None
    reason: str = ""  # why it has no node
    milliseconds: float | None = None


class Comparison(Struct, frozen=True, kw_only=True, omit_defaults=True):
    time: float
    policy: str  # the shadow's
    request_id: str
    instance: str
    flavor: str = ""
    result: Result
    serving: Answer
    shadow: Answer
    rank: int | None = None  # of the serving scheduler's host, from 1; equal weights share one
    rejected_by: str = ""  # the shadow's first rule that rejects that host
