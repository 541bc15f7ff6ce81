"""Messages to msgpack and back. The topic says which kind of message a payload holds."""

import re
from collections.abc import Sized
from typing import Any, TypeVar

import msgpack
from pydantic import BaseModel, ValidationError

from driftbus_shared import messages
from driftbus_shared.config import explain
from driftbus_shared.topics import MAX_PAYLOAD, NAME_PATTERN, Topics

PROTOCOL = 1

M = TypeVar("M", bound=BaseModel)
_NAME = re.compile(NAME_PATTERN)
_LONGEST = 8192
_SPARE_VALUES = 50_000


class BadMessage(Exception):
    """A message that must be dropped. `reason` is one of a few words, fit to count by."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
        self.detail = detail


def encode(message: BaseModel) -> bytes:
    """A map of the message's fields, less those that are None, plus the protocol version `v`."""
    payload: bytes = msgpack.packb({"v": PROTOCOL, **message.model_dump(exclude_none=True)})
    return payload


def decode(payload: bytes, kind: type[M], limit: int = MAX_PAYLOAD) -> M:
    if len(payload) > limit:
        raise BadMessage("oversized", f"{len(payload)} bytes; the limit is {limit}")
    fields = _unpack(payload)
    if not isinstance(fields, dict):
        raise BadMessage("malformed", "not a msgpack map")
    if fields.get("v") != PROTOCOL:
        raise BadMessage("protocol", f"not protocol version {PROTOCOL}")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise BadMessage("malformed", ascii(explain(error))[1:-1][:300]) from None


def _unpack(payload: bytes) -> Any:
    """One byte on the wire can be seventy in memory, so the number of values is bounded too."""
    room = _SPARE_VALUES + len(payload) // 8

    def count(container: Sized) -> Sized:
        nonlocal room
        room -= 8 + len(container)
        if room < 0:
            raise BadMessage("oversized", "it holds too many values")
        return container

    hook = count if 9 * len(payload) > room else None  # A short payload cannot run out of room.
    try:
        return msgpack.unpackb(
            payload,
            list_hook=hook,
            object_hook=hook,
            max_array_len=_LONGEST,
            max_map_len=_LONGEST,
            max_ext_len=0,
        )
    except (ValueError, msgpack.UnpackException) as error:
        raise BadMessage("malformed", f"not msgpack ({type(error).__name__})") from None


def kind_on(topics: Topics, topic: str) -> type[messages.Message]:
    """The kind of message that belongs on `topic`."""
    match topics.split(topic):
        case ["up", device, kind] if kind in messages.UP and _NAME.fullmatch(device):
            return messages.UP[kind]
        case ["down", _, kind] if kind in messages.DOWN:
            return messages.DOWN[kind]
        case ["clusters", _, "collect"]:
            return messages.Collect
        case ["clusters", _, "model"] | ["library", _]:
            return messages.Version
        case ["catalog"]:
            return messages.Catalog
        case ["spec"]:
            return messages.Spec
    raise BadMessage("misaddressed", f"no message belongs on {topic[:200]!r}")
