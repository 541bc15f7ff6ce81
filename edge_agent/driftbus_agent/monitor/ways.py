"""New ways of operating, such as a first charge. No deviation is suspected until some of one has
been learned."""

from collections.abc import Sequence

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.deviations import Onset
from driftbus_agent.monitor.journal import Journal, When
from driftbus_agent.monitor.learning import Learning
from driftbus_shared.findings import LONGEST_VALUE, Symptom
from driftbus_shared.model import Array


class NewWays:
    """`categories` has each such column's words, and how often each has been seen. `settings` has
    how often each value of a setting has."""

    def __init__(
        self,
        categories: dict[int, tuple[tuple[str, ...], dict[str, int]]],
        settings: dict[int, dict[str, int]],
        columns: tuple[str, ...],
        learning: Learning,
        journal: Journal,
    ) -> None:
        self._settings, self._columns = settings, columns
        self._categories, self._learning, self._journal = categories, learning, journal
        self.until = 0
        """The row before which the latest is still unfamiliar."""

    def watch(self, whens: Sequence[When], rows: Array, steps: Array) -> None:
        """For a column of numbers that first moves, and a rare category or setting."""
        unmoved, new = self._learning.thresholds.unmoved, False
        if np.count_nonzero(unmoved) and np.count_nonzero(first := (steps > 0) & unmoved):
            new, ready = True, self._learning.normal.own.count >= p.READY_ROWS
            for at in np.flatnonzero(first.any(0) & ready & (whens[0].row >= self.until)).tolist():
                self._note(at, whens[int(first[:, at].argmax())])
        for at, seen in self._settings.items():
            values = [value for value in rows[:, at].tolist() if value == value]
            for value in sorted(set(values)):
                new |= _is_new_setting(seen, value, values.count(value))
        for at, (words, seen) in self._categories.items():
            values = rows[:, at].tolist()
            for position in {value for value in values if value >= 0}:
                word = words[int(position)] if position < len(words) else ""
                if word and word not in seen and self._learning.rows >= p.READY_ROWS:
                    self._note(at, whens[values.index(position)], word[:LONGEST_VALUE])
                new |= seen.get(word, 0) < p.UNFAMILIAR_ROWS
                seen[word] = seen.get(word, 0) + values.count(position)
        if new:
            self.until = whens[-1].row + p.UNFAMILIAR_ROWS

    def explains(self, onset: Onset, jump: float, unsound: Array) -> bool:
        """A deviation is one if peers often show it, or if the machine rests: a column that moves
        stands at 0, and one faulty sensor would not explain the row."""
        normal, at, row = self._learning.normal, onset.column, onset.row
        resting = (row == 0) & normal.known & ~unsound & ~normal.kinds.setting
        residuals = normal.residuals(row[None], unsound)
        plain, score = np.abs([residuals.size / residuals.unexplained, residuals.score])[:, 0, at]
        rests = (resting[at] and resting.sum() > 1) or (
            resting.any() and plain > p.UNFAMILIAR * score
        )
        noisy = onset.deviation.trend == "noisier"
        if is_one := rests or (not noisy and self._learning.peers_show(row, at, jump, unsound)):
            self.until = onset.now.row + p.UNFAMILIAR_ROWS
        return bool(is_one)

    def _note(self, at: int, when: When, value: str | None = None) -> None:
        symptom = Symptom("deviates", self._columns[at], "new")
        self._journal.note(symptom, when, when, value=value)


def _is_new_setting(seen: dict[str, int], value: float, count: int) -> bool:
    """Counts it. The first value is not new: all that is normal is learned with it."""
    key = f"{value:.4g}"
    rows, value = seen.get(key, 0), float(key)
    seen[key] = rows + count
    if len(seen) > p.FEW_SETTINGS:
        lower = sum(n for other, n in seen.items() if float(other) <= value)
        higher = sum(n for other, n in seen.items() if float(other) >= value)
        rows = min(lower, higher) - count
    if len(seen) > p.FEW_SETTINGS**2:
        middle, above = sorted(seen, key=float)[len(seen) // 2 :][:2]
        seen[above] += seen.pop(middle)
    return len(seen) > 1 and rows < p.NEW_SETTING_ROWS
