"""A message is checked before oslo.messaging sees it, which would serve some that nobody can answer."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct, field

from scheduler_daemon.model.fields import Name

VERSION_KEY, MESSAGE_KEY = "oslo.version", "oslo.message"

_QueueName = Annotated[str, Meta(min_length=1, max_length=255, description="the name of a queue")]
_ANSWER_KEY = re.compile(".*(reply|msg_?id).*", re.IGNORECASE)
_LONGEST_QUEUE_NAME = 255  # bytes
_DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"  # it means nothing outside the AMQP property


class Envelope(Struct):
    """This is the body of every AMQP message. `oslo.message` holds the message itself, as JSON text."""

    version: Literal["2.0"] = field(name=VERSION_KEY)
    message: Annotated[str, Meta(description="the message as JSON text")] = field(name=MESSAGE_KEY)


class Message(Struct):
    """A call has both `_msg_id` and `_reply_q`, and a cast neither. Keys `_context_NAME` give the context."""

    method: Name
    args: dict[str, Any] = {}
    version: Annotated[str, Meta(pattern=r"\A[0-9]{1,4}(\.[0-9]{1,4}){0,2}\Z")] = "1.0"
    namespace: str | None = None
    msg_id: Name | None = field(name="_msg_id", default=None)
    reply_queue: _QueueName | None = field(name="_reply_q", default=None)
    unique_id: str | None = field(name="_unique_id", default=None)
    timeout: Annotated[float, Meta(ge=0)] | None = field(name="_timeout", default=None)


class Checked(NamedTuple):
    problem: str | None = None  # why the message must not be served
    reply_queue: str | None = None  # where the sender seems to wait for an answer
    msg_id: str | None = None
    request_id: str | None = None


def check_message(body: bytes | str, properties: Mapping[str, Any]) -> Checked:
    """`properties` are the AMQP message's, with its headers."""
    outer = inner = _object_in(body)
    if outer and isinstance(outer.get(MESSAGE_KEY), str):
        inner = _object_in(outer[MESSAGE_KEY])
    elif outer and isinstance(outer.get(MESSAGE_KEY), dict):
        inner = outer[MESSAGE_KEY]
    given = {**(outer or {}), **(inner or {})}
    queue, msg_id, request_id = (
        value if isinstance(value := given.get(key), str) else None
        for key in ("_reply_q", "_msg_id", "_context_request_id")
    )
    return Checked(
        _problem(outer, inner, properties), queue or properties.get("reply_to"), msg_id, request_id
    )


def _object_in(text: bytes | str) -> dict[str, Any] | None:
    try:
        data = json.loads(text if isinstance(text, str) else text.decode())
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def _problem(
    outer: dict[str, Any] | None, inner: dict[str, Any] | None, properties: Mapping[str, Any]
) -> str | None:
    if outer is None:
        return "its body is not a JSON object in UTF-8, with no byte-order mark"
    if not {VERSION_KEY, MESSAGE_KEY} <= outer.keys():
        return f'it is not in the envelope {{"{VERSION_KEY}": "2.0", "{MESSAGE_KEY}": TEXT}}'
    try:
        msgspec.convert(outer, Envelope)
        if inner is None:
            return f"{MESSAGE_KEY} does not hold a JSON object"
        message = msgspec.convert(inner, Message)
    except (msgspec.ValidationError, UnicodeError) as error:
        return f"it is malformed: {error}"
    if (
        message.reply_queue == _DIRECT_REPLY_TO
        or len((message.reply_queue or "").encode()) > _LONGEST_QUEUE_NAME
    ):
        return "_reply_q must name a queue of the caller's own"
    if message.msg_id and message.reply_queue:
        return None
    if message.msg_id or message.reply_queue:
        return f"it has no {'_reply_q' if message.msg_id else '_msg_id'}, so it cannot be answered"
    given = {
        **properties,
        **outer,
        **inner,
        **{key: each for key, each in message.args.items() if key != "reply_to"},
    }
    for key in (key for key, value in given.items() if value and _ANSWER_KEY.fullmatch(key)):
        sign = f"the AMQP property {key[:40]}" if key in properties else f"the key {key[:40]!r}"
        return f"it has {sign}, but is answered only if {MESSAGE_KEY} itself has _reply_q and _msg_id"
    return None
