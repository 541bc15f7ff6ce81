"""A sensor's plain faults: it no longer moves, gives nothing, or gives the impossible.

Each has a count of rows. A finding opens when that reaches its limit, and closes when it is 0.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.journal import Journal, When
from driftbus_agent.monitor.statistics import running_counts
from driftbus_shared.findings import Kind, Symptom
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec


class Sensors:
    """Counts have a row for each fault: still, blank, and out of range."""

    def __init__(self, data: DataSpec, columns: tuple[str, ...]) -> None:
        kinds: tuple[Kind, ...] = "stuck", "missing", "out_of_range"
        self._places = {
            Symptom("labels_stopped" if (kind, name) == ("missing", data.target) else kind, name): (
                fault,
                at,
            )
            for fault, kind in enumerate(kinds)
            for at, name in enumerate(columns)
        }
        self._symptoms = {place: symptom for symptom, place in self._places.items()}
        self._needed = np.array(
            [name != data.target and name not in data.optional for name in columns]
        )
        self._settings = np.array([data.kinds.get(name) == "setting" for name in columns])
        self._impossible = np.zeros(len(columns))
        self._since = np.full((len(kinds), len(columns)), None)
        """The first row of each count that is above 0."""
        self.halfway: list[Symptom] = []

    def follows(self, symptom: Symptom) -> bool:
        return symptom in self._places

    def run_of(self, symptom: Symptom) -> int | None:
        """Which run of `Statistics` follows this open finding, if one does."""
        fault, at = self._places[symptom]
        if symptom.kind == "out_of_range":
            self._impossible[at] = max(self._impossible[at], p.IMPOSSIBLE)
            return None
        return fault

    def restart(self, column: int) -> None:
        self._impossible[column], self._since[:, column] = 0, None

    def count(self, impossible: Array) -> Array:
        """`impossible` is 1 for a reading out of range, and -1 for any other. The count is capped,
        so that a few good readings end a fault however long it was."""
        counts = running_counts(self._impossible, impossible)
        self._impossible = np.minimum(counts[-1], p.PERIOD)
        return counts

    def changes(
        self,
        whens: Sequence[When],
        counts: Array,
        longest: Array,
        readings: Array,
        confirm: float,
        journal: Journal,
    ) -> Iterator[tuple[Symptom, When | None, When]]:
        """Each finding that opens, with its start, or closes, and the row that showed it.

        `longest` are the limits of a standstill and a blank. A column that is needed and has never
        had a reading has shown no usual blank.
        """
        never = np.where(self._needed & (readings == 0), 0, np.inf)
        longest[1] = np.where(readings >= p.READINGS, longest[1], never)
        longest[:, self._settings] = np.inf
        limits = np.vstack(
            [np.maximum(longest, p.PLAIN * confirm), np.full(len(readings), p.IMPOSSIBLE)]
        )
        self.halfway = [
            self._symptoms[f, at] for f, at in np.argwhere(2 * counts[-1] >= limits).tolist()
        ]
        places = {self._places[one] for one in journal.lasting if one in self._places}
        for fault, at in sorted(
            places | set(map(tuple, np.argwhere(counts.max(0) >= limits).tolist()))
        ):
            symptom, since = self._symptoms[fault, at], self._since[fault, at]
            for when, count in zip(whens, counts[:, fault, at].tolist(), strict=True):
                since = (since or when) if count else None
                if (count >= limits[fault, at]) if symptom not in journal.lasting else not count:
                    yield symptom, since, when
        last_zero = len(counts) - (counts[::-1] == 0).argmax(0)
        for fault, at in np.argwhere(counts[-1] > 0).tolist():
            if not counts[:, fault, at].all():
                self._since[fault, at] = whens[last_zero[fault, at]]
            self._since[fault, at] = self._since[fault, at] or whens[0]
        self._since[counts[-1] == 0] = None
