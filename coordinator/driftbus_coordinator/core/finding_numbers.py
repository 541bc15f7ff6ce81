"""Sending each device the numbers of its findings, so that its evidence can be looked up by them.

A number is given late, as after a poll, and perhaps to a finding that is already over. So the
latest are stored as a list that only grows at its end. What is added is sent at once, and again
whenever a heartbeat shows that the device has not come to the end.
"""

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import NUMBERS, DeviceNumbers
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m
from driftbus_shared.findings import MAX_NUMBERS, Finding, Numbered


def numbers_of(fleet: Fleet, name: str) -> DeviceNumbers:
    return fleet.records(NUMBERS).get(name) or DeviceNumbers()


class FindingNumbers:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._given: dict[str, list[tuple[int, Finding]]] = {}

    def add(self, name: str, finding: Finding, number: int | None) -> None:
        if number is not None:
            self._given.setdefault(name, []).append((number, finding))

    def publish(self) -> None:
        """Store and send what was added and is new."""
        fleet, given, self._given = self._fleet, self._given, {}
        for name in sorted(given.keys() & fleet.state.devices.keys()):
            device, old = fleet.state.devices[name], numbers_of(fleet, name)
            stream, known = device.origin or device.stream or 0, set(old.latest)
            added = dict.fromkeys(
                Numbered(number, stream, finding.symptom, finding.opened.index)
                for number, finding in given[name]
            )
            if new := [one for one in added if one not in known]:
                latest = [*old.latest, *new][-max(MAX_NUMBERS, len(added)) :]
                fleet.put(NUMBERS, name, DeviceNumbers(serial=old.serial + len(new), latest=latest))
                fleet.send(name, self._following(name, old.serial))

    def repair(self, device: DeviceRecord, held: int) -> None:
        if device.name in self._fleet.records(NUMBERS):
            message = self._following(device.name, held)
            if message.numbers:
                self._fleet.send_large(device, message, message.serial)

    def _following(self, name: str, held: int) -> m.NumberList:
        own = numbers_of(self._fleet, name)
        dropped = own.serial - len(own.latest)
        start = held - dropped if dropped < held <= own.serial else 0
        numbers = tuple(own.latest[start : start + MAX_NUMBERS])
        return m.NumberList(
            epoch=self._fleet.state.epoch,
            after=held if start else 0,
            serial=dropped + start + len(numbers),
            numbers=numbers,
        )
