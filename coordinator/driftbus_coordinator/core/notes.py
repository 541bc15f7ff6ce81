"""Publishing each of a device's notes once, and only so many of them.

A device repeats a note until it is answered, and again if it resumes from a checkpoint that was
written before the answer. So the latest notes are remembered until its indices start again from 0.
"""

import logging
import zlib
from collections.abc import Iterable

from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import NOTED, Noted
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared.finding_events import event_fields
from driftbus_shared.findings import MAX_FINDINGS, Finding, dated
from driftbus_shared.sentences import note_text
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

BURST = 2 * MAX_FINDINGS
"""Notes that a device may bring at once, as after a time offline."""
INTERVAL = 60.0
"""Seconds for each further one. A flood would push other events out of the store."""
_REMEMBERED = 2 * BURST


class Notes:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._dropped = Tally(log, "dropped a note, as its device has sent too many")

    def publish(self, device: DeviceRecord, notes: Iterable[Finding]) -> None:
        fleet, name, stream = self._fleet, device.name, device.origin or device.stream
        record = fleet.records(NOTED).get(name)
        known = record["checksums"] if record and record["stream"] == stream else []
        for note in notes:
            if (checksum := _checksum(note)) in known:
                continue
            if not device.notes.take(fleet.now, 1 / INTERVAL, BURST):
                self._dropped.add("flood", f"{name}: {note_text(note)!a:.200}")
                continue
            fields = event_fields(dated(note, fleet.now), name) | {"text": note_text(note)}
            fleet.event("note", **fields)
            known = [*known, checksum][-_REMEMBERED:]
            fleet.put(NOTED, name, Noted(stream=stream, checksums=known))


def _checksum(note: Finding) -> int:
    """Of what stays the same in a repeat. Its ages do not."""
    identity = *note.symptom, note.value, note.since.index, note.opened.index, note.opened.time
    return zlib.crc32(ascii(identity).encode())
