"""What the coordinator says about evidence: its numbers for findings, and requests for readings."""

import logging
from collections import deque
from collections.abc import Callable, Sequence

from driftbus_agent.core.outbox import Outbox
from driftbus_shared import messages as m
from driftbus_shared.findings import Numbered

log = logging.getLogger(__name__)

_FETCHES_AT_ONCE = 16


class EvidenceExchange:
    """Whoever keeps the evidence sets the two callbacks. `on_numbers` is also given the epoch."""

    def __init__(self, outbox: Outbox) -> None:
        self.on_numbers: Callable[[int, Sequence[Numbered]], None] = lambda epoch, numbers: None
        self.on_request: Callable[[m.GetEvidence], None] | None = None
        self._outbox = outbox
        self._epoch = self._serial = 0
        self._logged: deque[tuple[int, int, bool]] = deque(maxlen=_FETCHES_AT_ONCE)

    @property
    def serial(self) -> int:
        """How far it has come in the coordinator's list of numbers since it started."""
        return self._serial if self._epoch == self._outbox.epoch else 0

    def receive(self, message: m.Message) -> None:
        if message.epoch != self._outbox.epoch:
            return
        match message:
            case m.NumberList():
                self.on_numbers(message.epoch, message.numbers)
                if message.after <= self.serial:
                    self._epoch, self._serial = message.epoch, message.serial
            case m.GetEvidence() if not self.on_request:
                self.refuse(message, "not_kept")
            case m.GetEvidence() if not self._outbox.exit.shares_evidence:
                self.refuse(message, "not_shared")
            case m.GetEvidence() if self.on_request:
                self.on_numbers(message.epoch, message.numbers)
                self.on_request(message)

    def hand_over(self, request: m.GetEvidence, readings: bytes, rows: int) -> None:
        """Send the part of `readings` that was asked for."""
        part = readings[request.start : request.start + m.EVIDENCE_PART]
        self._answer(request, readings=part, size=len(readings), rows=rows)
        if self._is_new(request, granted=True):
            log.warning(
                "handed over the readings of finding %d (%d rows), as the coordinator asked",
                *(request.finding, rows),
            )

    def refuse(self, request: m.GetEvidence, why: m.Withheld) -> None:
        self._answer(request, withheld=why)
        if self._is_new(request, granted=False):
            reason = why.replace("_", " ")
            log.info("was asked for the readings of finding %d: %s", request.finding, reason)

    def _answer(self, request: m.GetEvidence, **fields: object) -> None:
        place = {"fetch": request.fetch, "start": request.start}
        self._outbox.send(self._outbox.make(m.EvidencePart, None, **place, **fields))

    def _is_new(self, request: m.GetEvidence, *, granted: bool) -> bool:
        """A fetch is logged once, however many parts and repeats it has."""
        if new := (key := (request.fetch, request.finding, granted)) not in self._logged:
            self._logged.append(key)
        return new
