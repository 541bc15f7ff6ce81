"""Any message on the bus, decoded for `driftbus watch`. Its sender may have written anything."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from driftbus_coordinator.observe.log_lines import quoted
from driftbus_shared import codec, messages
from driftbus_shared.sums import Sums, without_names
from driftbus_shared.topics import Publication, Topics

KINDS = sorted({*messages.UP, *messages.DOWN, "spec", "library", "coordinator", "doctor", "event"})

_LONGEST_JSON = 2**22
_LONGEST_VALUE = 200
_DEEPEST = 16
_ENVELOPE = ("epoch", "boot", "type", "time")


class DecodedMessage(NamedTuple):
    """`topic` lies below the fleet's root. `message` is None if it is empty or has a `problem`."""

    time: float
    topic: str
    kind: str
    retained: bool
    bytes: int
    message: dict[str, Any] | None
    problem: str | None

    def concerns_device(self, name: str) -> bool:
        match self.topic.split("/"):
            case ["up" | "down", device, *_]:
                return device == name
        fields = self.message or {}
        members = fields.get("members")
        return fields.get("device") == name or (isinstance(members, list) and name in members)

    def concerns_cluster(self, cluster: int) -> bool:
        match self.topic.split("/"):
            case ["clusters" | "library", id, *_]:
                return id == str(cluster)
        fields = self.message or {}
        current = fields.get("current")
        assigned = current.get("cluster") if isinstance(current, dict) else None
        return cluster in (fields.get("cluster"), fields.get("into"), assigned)

    def as_json(self) -> str:
        return json.dumps(self._asdict())

    def as_text(self) -> str:
        """One line of printable ASCII."""
        stamp = datetime.fromtimestamp(self.time).time().isoformat("milliseconds")
        words = [stamp, f"{json.dumps(self.topic[:200])[1:-1]:<28}", f"{self.bytes:>6} B "]
        if self.retained:
            words.append("(retained)")
        if self.problem:
            words.append(f"UNREADABLE {json.dumps(self.problem)}")
        elif self.bytes == 0:
            words.append("(cleared)")
        words += [
            f"{quoted(key[:64])}={_brief(key, value)}"
            for key, value in (self.message or {}).items()
            if key not in _ENVELOPE and value not in (None, [], "")
        ]
        return " ".join(words).rstrip()


def decode_message(topics: Topics, publication: Publication, now: float) -> DecodedMessage:
    levels, payload = topics.split(publication.topic), publication.payload
    kind = _kind(levels)
    message = problem = None
    try:
        if payload and kind in ("event", "coordinator"):
            message = _plain(_json_object(payload))
        elif payload and kind != "doctor":
            message = _plain(codec.decode(payload, codec.kind_on(topics, publication.topic)))
    except codec.BadMessage as bad:
        problem = str(bad)
    topic = "/".join(levels)
    return DecodedMessage(
        round(now, 3), topic, kind, publication.retain, len(payload), message, problem
    )


def _kind(levels: list[str]) -> str:
    match levels:
        case ["events", _]:
            return "event"
        case ["library", _]:
            return "library"
        case [kind] | ["up" | "down" | "clusters", _, kind] if kind in KINDS:
            return kind
    return "unknown"


def _json_object(payload: bytes) -> dict[str, Any]:
    if len(payload) > _LONGEST_JSON:
        raise codec.BadMessage("oversized", f"{len(payload)} bytes of JSON")
    try:
        fields = json.loads(payload)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise codec.BadMessage("malformed", "not a JSON object")
    return fields


def _plain(value: object, depth: int = 0) -> Any:
    """JSON's types, with each tensor as its shape, and readings as their size."""
    if depth > _DEEPEST:
        raise codec.BadMessage("malformed", "nested too deeply")
    match value:
        case float() if not math.isfinite(value):
            raise codec.BadMessage("malformed", "a number is not finite")
        case Sums():
            return without_names(value)
        case BaseModel():
            return {name: _plain(field, depth + 1) for name, field in value}
        case np.ndarray():
            return {"shape": list(value.shape)}
        case bytes():
            return {"bytes": len(value)}
        case Mapping():
            return {key: _plain(item, depth + 1) for key, item in value.items()}
        case tuple() | list():
            return [_plain(item, depth + 1) for item in value]
    return value


def _brief(key: str, value: object) -> str:
    match key, value:
        case ("model" | "initial", {"weights": dict(tensors)}) | ("delta", dict(tensors)):
            return f"<{len(tensors)} tensors>"
        case "scaling", {"mean": list(means)}:
            return f"<of {len(means)} inputs>"
        case "span", {"first": int(first), "last": int(last)}:
            return f"{first}..{last}"
        case "current", {"cluster": int(cluster), "version": int(version)}:
            return f"<cluster {cluster}, version {version}>"
        case "contributions" | "members" | "scores", list(items):
            return f"<{len(items)}>"
        case "reason", {"test": str(test), "values": dict(values)}:
            figures = (f" {quoted(name)}={_brief('', v)}" for name, v in values.items())
            return f"{quoted(test)}{''.join(figures)}"[: 4 * _LONGEST_VALUE]
        case "since", float():
            return str(value)
        case _, float():
            return f"{value:.5g}"
    text = quoted(value) if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
