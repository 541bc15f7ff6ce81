"""Where each device has been, when it was offline, and why it moved. Memory is bounded."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from driftbus_coordinator.core.effects import Event
from driftbus_coordinator.core.state import FleetState
from driftbus_shared.sentences import Wording, figures_text

BUDGET = 60_000
"""Moves and absences in all. The more devices share it, the fewer each one keeps."""

_MOST_EACH = 256
_FEWEST_EACH = 2
_LATEST = 60
_FINDINGS_EACH = 20
_LEAVING = ("drift", "left")


class Move(NamedTuple):
    """`cluster` is the one that the event names, and `place` where the device was after it.

    `time` is when it happened, which for a device that was offline is before it was reported.
    """

    time: float
    kind: str
    device: str | None
    cluster: int | None
    place: int | None
    text: str
    sample: int | None = None
    figures: str = ""


@dataclass(slots=True)
class Timeline:
    """The device was in `first` at the time `since`. An absence that lasts has no end."""

    since: float
    first: int | None = None
    moves: list[Move] = field(default_factory=list)
    absences: list[tuple[float, float | None]] = field(default_factory=list)
    closed_findings: list[Event] = field(default_factory=list)
    """The events that closed its latest findings."""
    notes: list[Event] = field(default_factory=list)

    @property
    def place(self) -> int | None:
        return self.moves[-1].place if self.moves else self.first

    @property
    def absent(self) -> bool:
        return bool(self.absences) and self.absences[-1][1] is None

    def trim(self, keep: int) -> None:
        if len(self.moves) > keep:
            newest_lost = self.moves[-keep - 1]
            self.since, self.first = newest_lost.time, newest_lost.place
            del self.moves[:-keep]
        del self.absences[:-keep]


class Timelines:
    """`latest` has the newest moves of the whole fleet, with a merge as one, and `closed` the
    events that closed its latest findings."""

    def __init__(self, wording: Wording) -> None:
        self.outages = Timeline(0.0)
        """Its absences are the broker's."""
        self._wording = wording
        self.devices: dict[str, Timeline] = {}
        self.latest: deque[Move] = deque(maxlen=_LATEST)
        self.closed: deque[Event] = deque(maxlen=_LATEST)
        self._keep = _MOST_EACH
        self._added = 0

    def follow(self, event: Event) -> None:
        kind, time, name = event["type"], event["time"], event.get("device")
        if kind == "forgotten":
            self.devices.pop(event["device"], None)
        elif kind in ("online", "offline"):
            since = event.get("since") or time
            self._set_absent(self._of(event["device"], time), kind == "offline", since)
        elif kind in ("broker_lost", "broker_back"):
            self._set_absent(self.outages, kind == "broker_lost", time)
        elif kind == "finding" and event["state"] == "closed":
            self.closed.append(event)
            for device in [name] if name else event["devices"]:
                closed = self._of(device, time).closed_findings
                closed[:] = [*closed, event][-min(_FINDINGS_EACH, self._keep) :]
        elif kind == "note" and name:
            notes = self._of(name, time).notes
            notes[:] = [*notes, event][-min(_FINDINGS_EACH, self._keep) :]
        elif kind in ("drift", "left", "joined", "founded", "cloned") and name:
            self.latest.append(move := self._move(event, self._place_after(event)))
            self._add(name, move, left=move.cluster if kind in _LEAVING else None)
        elif kind in ("founded", "merged", "pruned", "rolled_back", "restored"):
            self.latest.append(move := self._move(event, event.get("into")))
            for member in self._displaced(event):
                self._add(member, move._replace(device=member), left=move.cluster)

    def resume(self, state: FleetState, oldest: float, now: float) -> None:
        """After the stored events, which begin at `oldest`. Who has none has not moved since."""
        self.devices = {n: line for n, line in self.devices.items() if n in state.devices}
        for name, device in state.devices.items():
            timeline = self._of(name, oldest)
            self._set_absent(timeline, not device.online, max(device.heard, oldest))
            if device.cluster and not timeline.moves:
                timeline.since, timeline.first = oldest, device.cluster
            if timeline.place != device.cluster:  # Earlier releases had no event for some moves.
                kind = "joined" if device.cluster else "left"
                cluster = device.cluster or timeline.place
                event = {"type": kind, "device": name, "cluster": cluster, "time": now}
                self._add(name, self._move(event, device.cluster))

    def _of(self, name: str, time: float) -> Timeline:
        if name not in self.devices:
            self.devices[name] = Timeline(time)
        return self.devices[name]

    def _place_after(self, event: Event) -> int | None:
        """An alarm that a later move has overtaken names no cluster, and moves nobody."""
        cluster: int | None = event.get("cluster")
        if cluster is None:
            return self._of(event["device"], event["time"]).place
        return None if event["type"] in _LEAVING else cluster

    def _displaced(self, event: Event) -> list[str]:
        if event["type"] in ("pruned", "restored"):
            gone = event.get("cluster")
            return [n for n, t in self.devices.items() if t.place and gone in (None, t.place)]
        return list(event.get("members", ()))

    def _add(self, name: str, move: Move, left: int | None = None) -> None:
        timeline = self._of(name, move.time)
        if left and not timeline.moves:
            timeline.first = left
        earliest = timeline.moves[-1].time if timeline.moves else timeline.since
        timeline.moves.append(move._replace(time=max(move.time, earliest)))
        self._bound(timeline)

    def _set_absent(self, timeline: Timeline, absent: bool, time: float) -> None:
        if absent and not timeline.absent:
            timeline.absences.append((time, None))
            self._bound(timeline)
        elif timeline.absent and not absent:
            timeline.absences[-1] = timeline.absences[-1][0], time

    def _bound(self, grown: Timeline) -> None:
        grown.trim(self._keep)
        self._added += 1
        if self._added % (BUDGET // 20):
            return
        lines = self.devices.values()
        while (
            self._keep > _FEWEST_EACH
            and sum(len(t.moves) + len(t.absences) for t in lines) > BUDGET
        ):
            self._keep = self._keep * 3 // 4
            for timeline in lines:
                timeline.trim(self._keep)

    def _move(self, event: Event, place: int | None) -> Move:
        time, text = event["time"] - (event.get("late") or 0), self._wording.event(event)
        what = time, event["type"], event.get("device"), event.get("cluster")
        return Move(*what, place, text, event.get("index"), figures_text(event))
