from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from scheduler_daemon.store.client import Command, Store

Answer = Literal["ok", "late", "taken over", "resend", "uuid in use"]


class Message(Struct):
    node: str
    number: int  # of the registration
    counter: int
    digest: str  # of the last report


class RegisterReply(NamedTuple):
    identity: str
    number: int  # 0 if a live agent keeps the node
    facts: str
    instances: str


class ReportReply(NamedTuple):
    identity: str
    answer: Answer
    detail: str = ""  # the instances as stored, if guesses were added, or the node that has the UUID


class HeartbeatReply(NamedTuple):
    identity: str
    answers: list[Answer]


def register(store: Store, node: str, *, stand_in: bool) -> RegisterReply:
    reply = store.run("register", RegisterReply, node=node, stand_in=stand_in)
    store.remember(reply.identity)
    return reply


def report(
    store: Store,
    message: Message,
    packed: dict[str, object] | None,
    *,
    remembered: str | None,
    starts_disabled: bool,
    stand_in: bool,
) -> ReportReply:
    """Store a node's report, or remove the node if `packed` is None."""
    reply = store.run(
        "report",
        ReportReply,
        **structs.asdict(message),
        report=packed,
        remove=packed is None,
        remembered=remembered,
        starts_disabled=starts_disabled,
        stand_in=stand_in,
    )
    store.remember(reply.identity)
    return reply


def heartbeat(store: Store, messages: list[Message]) -> list[Answer]:
    reply = store.run("heartbeat", HeartbeatReply, beats=messages)
    store.remember(reply.identity)
    return reply.answers


def fast_heartbeat_command(store: Store, messages: Iterable[Message]) -> Command:
    """Return the cheap form of a heartbeat. Its reply is 0 if any node needs the whole one."""
    beats = (word for each in messages for word in (each.node, each.number, each.digest))
    return Command(
        "heartbeat_fast", [store.settings.store.key_prefix, store.known.mark if store.known else "", *beats]
    )
