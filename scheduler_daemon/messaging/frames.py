"""Publishing with less work than the stock way, and the same messages. It uses py-amqp's private parts."""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import amqp
import msgspec
from amqp import serialization, spec
from oslo_messaging._drivers.common import serialize_msg

_METHOD, _HEADER, _BODY = 1, 2, 3
_FRAME_OVERHEAD = 8
_PERSISTENT = 2
_PROPERTIES = amqp.Message(
    content_type="application/json",
    content_encoding="utf-8",
    application_headers={},
    delivery_mode=_PERSISTENT,
    priority=0,
)._serialize_properties()


def enveloped(message: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"oslo.version": "2.0", "oslo.message": msgspec.json.encode(message).decode()}
    except (TypeError, UnicodeError):  # such as half a surrogate pair in a caller's context
        return serialize_msg(message)  # type: ignore[no-any-return]


def publish(
    channel: Any, exchange: str, key: str, messages: Iterable[dict[str, Any]], *, mandatory: bool
) -> None:
    """In one write, where py-amqp would make several system calls for each message."""
    if (connection := channel.connection) is None:
        raise amqp.RecoverableConnectionError("the connection is closed")
    method, room = _method(exchange, key, mandatory), connection.frame_max - _FRAME_OVERHEAD
    frames = [
        struct.pack(">BHI", kind, channel.channel_id, len(payload)) + payload + b"\xce"
        for message in messages
        for kind, payload in _payloads(method, msgspec.json.encode(message), room)
    ]
    try:
        connection.transport.write(b"".join(frames))
    except OSError:
        connection.collect()  # nothing can follow half a frame
        raise
    connection.bytes_sent += 1


@lru_cache(maxsize=256)
def _method(exchange: str, key: str, mandatory: bool) -> bytes:
    arguments: bytes = serialization.dumps("Bssbb", (0, exchange, key, mandatory, False))
    return struct.pack(">HH", *spec.Basic.Publish) + arguments


def _payloads(method: bytes, body: bytes, room: int) -> Iterator[tuple[int, bytes]]:
    yield _METHOD, method
    yield _HEADER, struct.pack(">HHQ", spec.Basic.CLASS_ID, 0, len(body)) + _PROPERTIES
    for start in range(0, len(body), room):
        yield _BODY, body[start : start + room]
