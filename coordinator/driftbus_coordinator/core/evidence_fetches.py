"""Passing a finding's readings from a device to the operator who asked, a part at a time.

A part is in memory only while its question is open. All that is stored is the event.
"""

from dataclasses import dataclass

from driftbus_coordinator.core.finding_numbers import numbers_of
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.state import DeviceRecord
from driftbus_shared import messages as m


@dataclass
class _Question:
    finding: int
    answer: m.EvidencePart | None = None


class EvidenceFetches:
    """`fetch` is an id of the asker's choice, which all parts of one fetch share."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._open: dict[tuple[str, int, int], _Question] = {}

    def ask(self, name: str, finding: int, fetch: int, start: int) -> None:
        """Repeat it until there is an `answer`, and then `forget` it."""
        fleet = self._fleet
        self._open.setdefault((name, fetch, start), _Question(finding))
        own = tuple(one for one in numbers_of(fleet, name).latest if one.number == finding)
        request = m.GetEvidence(
            epoch=fleet.state.epoch, fetch=fetch, finding=finding, start=start, numbers=own[-1:]
        )
        fleet.send(name, request)

    def answer(self, name: str, fetch: int, start: int) -> m.EvidencePart | None:
        return self._open[name, fetch, start].answer

    def forget(self, name: str, fetch: int, start: int) -> None:
        self._open.pop((name, fetch, start), None)

    def on_part(self, device: DeviceRecord, part: m.EvidencePart) -> None:
        """The first part is logged, since a fetch that breaks off has also shown readings."""
        question = self._open.get((device.name, part.fetch, part.start))
        if question and not question.answer:
            question.answer = part
            if part.readings and part.start == 0:
                fields = {"finding": question.finding, "device": device.name, "rows": part.rows}
                self._fleet.event("evidence_fetched", **fields)
