"""Messages to msgpack and back. The topic says which kind of message a payload holds.

Names would be most of a small message, so its fields travel as an array, in the order in which
its class declares them. Within a protocol version, a new field must therefore come last.
"""

import re
from collections.abc import Sized
from functools import cache
from typing import Any, TypeVar, get_args

import msgpack
from pydantic import BaseModel, ValidationError

from driftbus_shared import messages
from driftbus_shared.config import explain
from driftbus_shared.topics import MAX_PAYLOAD, NAME_PATTERN, Topics

PROTOCOL = 2
"""A release speaks one version. In every version, a payload is a map that has it under `v`."""
_BLOB_FORMAT = 1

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


class OtherProtocol(BadMessage):
    """The message is in another `version` of the protocol, so one side needs an upgrade."""

    def __init__(self, version: int, kind: type[BaseModel]) -> None:
        up = issubclass(kind, messages.Up)
        sender, receiver = ("agent", "coordinator") if up else ("coordinator", "agent")
        older = sender if version < PROTOCOL else receiver
        versions = f"the {sender} speaks protocol version {version}, not {PROTOCOL}"
        super().__init__("protocol", f"{versions}, so the {older} needs an upgrade")
        self.version = version


def encode(message: BaseModel) -> bytes:
    """A map of the protocol version `v` and the fields `f`. A spec is sent whole and by name, so
    that a device never fills in a default of its own release."""
    if isinstance(message, messages.Spec):
        return _pack(message, PROTOCOL)
    fields = message.model_dump(exclude_none=True, exclude_defaults=True)
    payload: bytes = msgpack.packb({"v": PROTOCOL, "f": _by_position(fields, type(message))})
    return payload


def decode(payload: bytes, kind: type[M], limit: int = MAX_PAYLOAD) -> M:
    fields = _fields(payload, limit)
    if fields["v"] != PROTOCOL:
        raise OtherProtocol(fields["v"], kind)
    return _validate(by_name(fields.get("f", fields), kind), kind)


def by_name(values: Any, kind: type[BaseModel]) -> Any:
    """An array of fields as a map. Anything else is left for `kind` to accept or refuse."""
    if type(values) is not list:
        return values
    return {
        name: by_name(value, inner) if inner else value
        for (name, inner), value in zip(_declared(kind), values, strict=False)
        if value is not None
    }


def _by_position(fields: dict[str, Any], kind: type[BaseModel]) -> list[Any]:
    values = [
        _by_position(fields[name], inner) if inner and name in fields else fields.get(name)
        for name, inner in _declared(kind)
    ]
    while values and values[-1] is None:
        values.pop()
    return values


@cache
def _declared(kind: type[BaseModel]) -> list[tuple[str, type[BaseModel] | None]]:
    """Each field's name, with its class if it has fields and no wire form of its own."""
    declared = []
    for name, field in kind.model_fields.items():
        hint = field.annotation
        inner: Any = get_args(hint)[0] if type(None) in get_args(hint) else hint
        nested = isinstance(inner, type) and issubclass(inner, BaseModel) and not field.metadata
        declared.append((name, inner if nested else None))
    return declared


def to_blob(value: BaseModel) -> bytes:
    """The form in which the store keeps a value. Its `v` does not follow the protocol's."""
    return _pack(value, _BLOB_FORMAT)


def from_blob(blob: bytes, kind: type[M]) -> M:
    fields = _fields(blob, MAX_PAYLOAD)
    if fields["v"] != _BLOB_FORMAT:
        raise BadMessage("malformed", f"format {fields['v']}, not {_BLOB_FORMAT}")
    return _validate(fields, kind)


def _pack(value: BaseModel, version: int) -> bytes:
    payload: bytes = msgpack.packb({"v": version, **value.model_dump(exclude_none=True)})
    return payload


def _fields(payload: bytes, limit: int) -> dict[str, Any]:
    if len(payload) > limit:
        raise BadMessage("oversized", f"{len(payload)} bytes; the limit is {limit}")
    fields = _unpack(payload)
    if not isinstance(fields, dict) or type(fields.get("v")) is not int:
        raise BadMessage("malformed", "not a msgpack map with a version")
    return fields


def _validate(fields: dict[str, Any], kind: type[M]) -> M:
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
