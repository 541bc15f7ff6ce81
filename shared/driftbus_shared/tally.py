"""Counting things that go wrong, without letting them flood the log."""

import logging
from collections import Counter


class Tally:
    """Logs the 1st, 2nd, 4th, 8th… time for each reason. Reasons must come from a small set."""

    def __init__(self, log: logging.Logger, what: str) -> None:
        self.counts: Counter[str] = Counter()
        self._log = log
        self._what = what

    def add(self, reason: str, detail: str) -> None:
        self.counts[reason] += 1
        count = self.counts[reason]
        if count.bit_count() == 1:
            self._log.warning("%s (%s, %d so far): %s", self._what, reason, count, detail)
