"""One answer to the page's poll. Its form is private: the page ships with the server.

It is built on the loop that runs the rounds, so it is bounded in size, and built in short slices
with the loop's other work in between. The fleet may change from one slice to the next.
"""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field

from driftbus_coordinator.core.records import MUTES
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_coordinator.observe import attention, status, weeks
from driftbus_coordinator.observe.metrics import Metrics
from driftbus_coordinator.observe.names import natural
from driftbus_coordinator.observe.web import device_view
from driftbus_coordinator.observe.web.finding_view import FindingViews
from driftbus_coordinator.observe.web.history import History
from driftbus_coordinator.observe.web.lab_run import LabRun
from driftbus_coordinator.observe.web.timelines import Move, Timeline
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared import palette
from driftbus_shared.config import Frozen
from driftbus_shared.sentences import Wording, scope_text

PAGE = 500
CURVES = 10
_ATTENTION_LINES, _NAMED = 50, 12
"""Lines of the overview, and names in one line."""

_SLICE = 0.001
_BATCH = 250
_SHARE = 0.1
"""Of the loop's time, at most, however many browsers there are."""
_PALETTE = [(shade, palette.ink(shade)) for shade in palette.COLOURS]


class Query(Frozen):
    """What the page's controls are set to. `window` is in seconds."""

    search: str = Field("", max_length=64)
    state: str = ""
    cluster: int | None = None
    order: Literal["attention", "name", "loss", "rejected", "last_contact"] = "attention"
    reverse: bool = False
    page: int = Field(0, ge=0)
    window: float | None = Field(None, gt=0)
    device: str = ""
    finding: str = Field("", max_length=64)


class View:
    def __init__(
        self, service: CoordinatorService, history: History, metrics: Metrics, run: LabRun | None
    ) -> None:
        self._service, self._history, self._metrics, self._run = service, history, metrics, run
        self._fleet = service.coordinator.core.fleet
        self._wording = Wording.of(self._fleet.spec.data)
        self.findings = FindingViews(service.coordinator)
        self._turn = asyncio.Lock()
        self._rest_until = 0.0
        self._keys: dict[str, str] = {}

    async def render(self, query: Query) -> str:
        async with self._turn:
            await asyncio.sleep(self._rest_until - time.monotonic())
            finding = await self.findings.describe(query.finding) if query.finding else None
            parts: list[str] = []
            began, worked = time.thread_time(), 0.0
            for part in self._parts(query, finding):
                parts.append(part)
                if (spent := time.thread_time() - began) > _SLICE:
                    worked += spent
                    self._rest_until = time.monotonic() + worked * (1 / _SHARE - 1)
                    await asyncio.sleep(0)
                    began = time.thread_time()
            return "".join(parts)

    def _parts(self, query: Query, finding: dict[str, Any] | None) -> Iterator[str]:
        """Pieces of one JSON object. An empty piece is just a chance to pause."""
        now = self._service.clock()
        start = max(min(self._history.oldest, now), now - (query.window or now))
        yield _json(self._summary(query, start) | {"finding": finding})[:-1]
        ranked: list[DeviceRecord] = []  # An object per device would set off the garbage collector.
        devices, keys = list(self._fleet.state.devices.values()), {}
        items = list(attention.recorded_items(self._service.coordinator.core))
        unjudged = 0
        for at in range(0, len(devices), _BATCH):
            for device in devices[at : at + _BATCH]:
                key = self._keys.get(device.name) or f"{natural(device.name)} {device.name}"
                keys[device.name] = key
                items += attention.device_items(self._fleet, device)
                unjudged += bool(status.unjudged_columns(self._fleet, device.name))
                if self._matches(device, query):
                    ranked.append(device)
            yield ""
        self._keys = keys
        items.sort(key=attention.urgency)
        worst: dict[str, attention.Item] = {}
        for item in items:
            if item["level"] != "note":
                worst.setdefault(item["device"], item)
        places = {name: at for at, name in enumerate(worst)}
        yield ""
        yield f",{_json(self._overview(items, unjudged, query, start))[1:-1]}"
        ranked.sort(key=lambda device: keys[device.name], reverse=query.reverse)
        yield ""
        ranked.sort(key=lambda device: _rank(device, query, places))
        page = min(query.page, max(len(ranked) - 1, 0) // PAGE)
        yield f',"matched":{len(ranked)},"page":{page},"devices":['
        for at, device in enumerate(ranked[page * PAGE :][:PAGE]):
            yield "," * bool(at) + _json(
                self._row(device, start, now) | {"worst": worst.get(device.name)}
            )
        yield '],"curves":['
        for at, cluster in enumerate(self._charted(query)):
            points = self._history.losses.get(cluster, [])
            shown = [(round(t, 2), float(f"{loss:.4g}")) for t, loss in points if t >= start]
            yield "," * bool(at) + _json({"cluster": cluster, "points": shown})
        yield "]}"

    def _summary(self, query: Query, start: float) -> dict[str, Any]:
        timelines, run, now = self._history.timelines, self._run, self._service.clock()
        if run:
            run.watched = True
        chosen = timelines.devices.get(query.device)
        moves = chosen.moves if chosen else () if query.device else timelines.latest
        working = weeks.Weeks(self._service.coordinator, query.device).of(query.device)
        return status.describe_fleet(self._service) | {
            "noised": self._service.coordinator.core.fleet.spec.has_noised_sums,
            "states": status.count_states(self._fleet),
            "working": weeks.sentences(working, self._wording),
            "start": start,
            "started": self._history.started,
            "rate": run and run.rate,
            "origin": run and run.origin,
            "ended": run and run.ended and {"report": run.report},
            "outages": [span for span in timelines.outages.absences if (span[1] or now) > start],
            "downtimes": [span for span in self._history.downtimes if span[1] > start],
            "palette": _PALETTE,
            "page_size": PAGE,
            "curves_size": CURVES,
            "rounds": self._metrics.rounds,
            "drifts": self._metrics.events["drift"],
            "clusters": [
                status.describe_cluster(cluster, self._fleet) | {"members": len(cluster.members)}
                for cluster in self._fleet.state.clusters.values()
            ],
            "moves": [
                m._asdict()
                for m in sorted(moves, key=lambda m: m.time)[::-1]
                if self._shows(m, query, start)
            ],
            "chosen": device_view.describe(query.device, self._fleet, self._history, start),
        }

    def _overview(
        self, items: list[attention.Item], unjudged: int, query: Query, start: float
    ) -> dict[str, Any]:
        """The verdict is the whole fleet's. The lines follow the search and the chosen device."""
        mutes = self._fleet.records(MUTES).values()
        groups = attention.grouped(item for item in items if self._is_about(item, query))
        lines: dict[str, list[dict[str, Any]]] = {"open": [], "handled": [], "note": []}
        for group in groups:
            if len(same := lines[group.items[0]["level"]]) < _ATTENTION_LINES:
                same.append(_line(group))
        return {
            "verdict": attention.verdict(items, len(self._fleet.state.devices), unjudged, mutes),
            "levels": Counter(item["level"] for item in items),
            "attention": lines,
            "lines": Counter(group.items[0]["level"] for group in groups),
            "mutes": [
                m | {"text": scope_text(m)}
                for m in mutes
                if self._concerns([m["device"] or None], query)
            ][:_ATTENTION_LINES],
            "closed": [
                device_view.closed_line(event)
                for event in reversed(self._history.timelines.closed)
                if event["time"] >= start and self._is_about(event, query)
            ],
        }

    def _is_about(self, item: Mapping[str, Any], query: Query) -> bool:
        return self._concerns([item["device"], *(item.get("devices") or ())], query)

    def _concerns(self, names: list[str | None], query: Query) -> bool:
        """Whether something about these devices is to be shown. None stands for the fleet."""
        devices = self._fleet.state.devices
        if names == [None] or not (query.device or query.search or query.state or query.cluster):
            return True
        return any(
            self._matches(devices.get(name) or DeviceRecord(name), query) for name in names if name
        )

    def _shows(self, move: Move, query: Query, start: float) -> bool:
        if move.time < start or (move.device is None and query.search):
            return False
        if query.cluster and not query.device and query.cluster not in (move.cluster, move.place):
            return False
        return self._concerns([move.device], query.model_copy(update={"cluster": None}))

    def _matches(self, device: DeviceRecord, query: Query) -> bool:
        if query.device:
            return device.name == query.device
        return (
            query.cluster in (None, device.cluster)
            and query.search.strip().lower() in device.name.lower()
            and (not query.state or query.state == status.state_of(device, self._fleet))
        )

    def _row(self, device: DeviceRecord, start: float, now: float) -> dict[str, Any]:
        """`stays` are pairs of time and cluster, each lasting until the next."""
        line = self._history.timelines.devices.get(device.name) or Timeline(now, device.cluster)
        stays = [(line.since, line.first)]
        for move in line.moves:
            if move.place != stays[-1][1]:
                if move.time <= start:
                    stays.clear()
                stays.append((move.time, move.place))
        return status.describe_device(device, self._fleet) | {
            "error": None if device.loss is None else self._wording.error(device.loss),
            "stays": stays,
            "alarms": [m.time for m in line.moves if m.kind == "drift" and m.time >= start],
            "absences": [span for span in line.absences if span[1] is None or span[1] > start],
        }

    def _charted(self, query: Query) -> list[int]:
        """The chosen cluster; or else the largest, and then the newest of those that have ended."""
        if query.cluster is not None:
            return [query.cluster]
        live = self._fleet.state.clusters

        def prominence(id: int) -> tuple[int, int]:
            return len(live[id].members) if id in live else -1, id

        return sorted(sorted(self._history.losses, key=prominence)[-CURVES:])


def _line(group: attention.Group) -> dict[str, Any]:
    """`about` are the devices that it names, each with its own finding if it has one."""
    first = group.items[0]
    about = [(name, None) for name in sorted(first["devices"] or (), key=natural)] or [
        (item["device"], item["finding"]) for item in group.items if item["device"]
    ]
    named = {"devices": None, "about": about[:_NAMED], "count": len(about)}
    return first | named | {"text": group.text, "several": len(group.items) > 1}


def _rank(device: DeviceRecord, query: Query, places: Mapping[str, int]) -> tuple[bool, float]:
    """An error that rests on few rows comes after the others, whichever way they are sorted."""
    sign = -1 if query.reverse else 1
    match query.order:
        case "attention":
            return False, sign * places.get(device.name, len(places))
        case "loss":
            return device.loss is None or device.rows < status.SETTLED_ROWS, -sign * (
                device.loss or 0
            )
        case "rejected":
            return False, -sign * device.rejected
        case "last_contact":
            return False, sign * device.heard
    return False, 0


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
