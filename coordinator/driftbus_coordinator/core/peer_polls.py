"""Deciding whether a new finding is its device's or the fleet's.

It is pending for `rounds.retry` seconds, while some of the device's peers are polled. If most of
them show the same, or very many, it opens as the fleet's, and later ones join that. Otherwise it
opens as the device's.
"""

from dataclasses import dataclass, field

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.open_findings import OpenFindings
from driftbus_coordinator.core.records import FindingEntry
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m
from driftbus_shared.finding_events import Peers, event_fields
from driftbus_shared.findings import Symptom

_FEWEST_PEERS = 3
"""A finding of the fleet needs at least this many devices."""
_COMMON_CAUSE = 10
"""So many at the same moment have one cause, such as a gateway, even if they are not most."""
_POLLED_PEERS = 12
"""Enough to distinguish most from a few, however large the cluster."""


@dataclass
class _Poll:
    """`pending` are the devices whose findings wait for it, `showing` those that said yes, and
    `idle` those that have no input to judge by."""

    due: float
    polled_peers: list[str]
    pending: set[str] = field(default_factory=set)
    showing: set[str] = field(default_factory=set)
    idle: set[str] = field(default_factory=set)


class PeerPolls:
    def __init__(self, fleet: Fleet, open_findings: OpenFindings) -> None:
        self._fleet, self._open = fleet, open_findings
        self._polls: dict[tuple[Symptom, int | None], _Poll] = {}
        self._to_poll: set[str] = set()
        self._first_polled = 0

    def attribute(self, device: DeviceRecord, entry: FindingEntry) -> None:
        """Join a finding of the fleet, or wait for a poll, or with too few peers open at once."""
        fleet, symptom = self._fleet, entry.finding.symptom
        if entry.number is not None or self._open.excuse(device.name, entry):
            return
        if number := self._open.covering(symptom, device.cluster, device.name):
            self._open.join(device.name, entry, number)
            return
        key = (symptom, device.cluster)
        if key not in self._polls:
            cluster, peers = self._peers(device)
            peers = [name for name in peers if fleet.state.devices[name].reachable]
            if len(peers) < _FEWEST_PEERS:
                self._open.open_for_device(device.name, entry)
                return
            if (key := (symptom, cluster)) not in self._polls:
                self._first_polled = start = (self._first_polled + _POLLED_PEERS) % len(peers)
                polled = (peers[start:] + peers[:start])[:_POLLED_PEERS]
                self._polls[key] = _Poll(fleet.now + fleet.spec.rounds.retry, polled)
                self._to_poll |= set(polled) - {device.name}
        self._polls[key].pending.add(device.name)

    def send(self) -> None:
        for name in sorted(self._to_poll):
            self._fleet.send(name, m.Poll(epoch=self._fleet.state.epoch))
        self._to_poll = set()

    def hear(self, name: str, report: m.Health) -> None:
        for (symptom, _), poll in self._polls.items():
            if symptom in report.signs:
                poll.showing.add(name)
            if report.idle:
                poll.idle.add(name)

    def end_due(self, by: float) -> None:
        for key in [key for key, poll in self._polls.items() if by >= poll.due]:
            self._end_poll(*key)

    def _peers(self, device: DeviceRecord) -> tuple[int | None, list[str]]:
        """The cluster of `device` and its members; or, if they are too few, the whole fleet."""
        cluster, among = self._fleet.resolve(device.cluster), self._open.by_device
        if cluster and len(members := among.keys() & cluster.members) >= _FEWEST_PEERS:
            return cluster.id, sorted(members)
        return None, sorted(among.keys() & self._fleet.state.devices.keys())

    def _end_poll(self, symptom: Symptom, cluster: int | None) -> None:
        poll = self._polls.pop((symptom, cluster))
        entries = {n: self._open.entries(n, symptom) for n in {*poll.polled_peers, *poll.pending}}
        showing = [n for n in poll.polled_peers if n in poll.showing or entries[n]]
        # An idle peer has no vote, but that its input has stopped is just what it can tell.
        idle = poll.idle - set(showing) if symptom.kind == "input_stopped" else poll.idle
        showing, voters = [n for n in showing if n not in idle], {*poll.polled_peers} - idle
        new = [n for n in showing if not self._known_as_own(entries[n])]
        most = len(new) >= _FEWEST_PEERS and 2 * len(new) > len(voters)
        reporting = sum(bool(entries[n]) for n in poll.pending)
        pending = [(n, e) for n in sorted(poll.pending) for e in entries[n] if e.number is None]
        pending = [(name, entry) for name, entry in pending if not self._open.excuse(name, entry)]
        if pending and (most or reporting >= _COMMON_CAUSE):
            number = self._open.covering(symptom, cluster) or self._open.publish_opening(
                event_fields(pending[0][1].finding, None),
                cluster=cluster,
                devices=sorted({*new, *poll.pending}),
                peers=Peers(polled=len(voters), showing=sorted(showing)),
            )
            for name, entry in pending:
                self._open.join(name, entry, number)
        for name, entry in pending:
            peers = Peers(polled=len(voters - {name}), showing=sorted({*showing} - {name}))
            self._open.open_for_device(name, entry, peers=peers)
            if entry.finding.closed and any(e is entry for e in self._open.by_device[name].entries):
                self._open.close(name, entry, entry.finding.closed)
            self._open.unsaved.add(name)

    def _known_as_own(self, entries: list[FindingEntry]) -> bool:
        """What was already found to be one device's is no sign of a new cause in common."""
        return any(e.excused or e.number not in (None, *self._open.of_fleet) for e in entries)
