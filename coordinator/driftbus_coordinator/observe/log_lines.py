"""The coordinator's events as log lines: one for each that matters, and a summary of the rest."""

import asyncio
import json
import logging
import re
from collections import Counter

from driftbus_coordinator.core.effects import Effects, Event
from driftbus_shared.sentences import Wording, printable

log = logging.getLogger(__name__)

PERIOD = 300.0
PRESENCE_LINES = 100
"""In one period. A broker's restart takes a whole fleet offline and back."""

_FIELDS = ("finding", "state", "kind", "device", "cluster", "into", "version", "to", "index")
_WARNINGS = ("cloned", "broker_lost", "rewound", "clock_set")
_BARE = re.compile(r"[A-Za-z0-9_.-]+")


class LogLines:
    def __init__(self, wording: Wording) -> None:
        self._wording = wording
        self._rounds: Counter[int] = Counter()
        self._slowest = 0.0
        self._presence = 0
        self._unlogged: Counter[str] = Counter()

    def note(self, effects: Effects) -> None:
        for event in effects.events:
            kind = event["type"]
            if kind in ("online", "offline"):
                self._presence += 1
                if self._presence > PRESENCE_LINES:
                    self._unlogged[kind] += 1
                    continue
            if kind != "aggregation":
                self._log(event)
            elif "round" in event:
                self._rounds[event["cluster"]] += 1
                self._slowest = max(self._slowest, event["seconds"])
                if event["version"] == 1:
                    self._log(event)

    def _log(self, event: Event) -> None:
        bad = event["type"] in _WARNINGS or event.get("state") == "open"
        sentence = printable(self._wording.event(event))
        log.log(logging.WARNING if bad else logging.INFO, "%s [%s]", sentence, _fields(event))

    async def run(self) -> None:
        """Summarise after every period, and on the way out."""
        while True:
            try:
                await asyncio.sleep(PERIOD)
            finally:
                self.summarise()

    def summarise(self) -> None:
        rounds, unlogged = self._rounds, self._unlogged
        if rounds:
            figures = rounds.total(), len(rounds), self._slowest
            log.info("rounds count=%d clusters=%d slowest=%.3fs", *figures)
        if unlogged:
            figures = unlogged["online"], unlogged["offline"], PRESENCE_LINES
            log.info("presence online=%d offline=%d, beyond the %d logged", *figures)
        rounds.clear()
        unlogged.clear()
        self._slowest, self._presence = 0.0, 0


def _fields(event: Event) -> str:
    words = [f"{key}={event[key]}" for key in _FIELDS if event.get(key) is not None]
    if reason := event.get("reason"):
        words.append(f"test={quoted(reason['test'])}")
        words += [f"{quoted(name)}={value:.5g}" for name, value in reason["values"].items()]
    return " ".join([event["type"], *words])


def quoted(text: str) -> str:
    """A device's text as one word of printable ASCII: no new line, no escape sequence."""
    return text if _BARE.fullmatch(text) else json.dumps(text)
