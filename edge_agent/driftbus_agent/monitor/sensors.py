"""A sensor's plain faults: it no longer moves, gives nothing, or gives the impossible.

Each has a count of rows. A finding opens when that reaches its limit, and closes when it is 0.
A loose contact lets single readings through, so `missing` closes only once several have come.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from driftbus_agent.monitor import parameters as p
from driftbus_agent.monitor.journal import Journal, When
from driftbus_agent.monitor.statistics import everywhere, running_counts
from driftbus_shared.findings import Kind, Symptom
from driftbus_shared.model import Array
from driftbus_shared.spec import DataSpec


class Sensors:
    """Counts have a row for each fault: still, blank, and out of range."""

    def __init__(self, data: DataSpec, columns: tuple[str, ...], journal: Journal) -> None:
        self._journal = journal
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
        settings = [data.kinds.get(name) == "setting" for name in columns]
        self._never_for_settings = np.where(settings, np.inf, 0.0)
        self._impossible_limit = np.full(len(columns), p.IMPOSSIBLE, float)
        self._impossible = np.zeros(len(columns))
        self._returned: Counter[tuple[int, int]] = Counter()
        """By fault and column, the rows with a count of 0 since it was last at its limit."""
        self._since: dict[tuple[int, int], When] = {}
        """By fault and column, the first row of each count that is above 0."""
        self._latest: tuple[Array, Array] | None = None
        """The counts and their limits, unless all are far below them."""

    @property
    def halfway(self) -> list[Symptom]:
        places = _places(2 * self._latest[0] >= self._latest[1]) if self._latest else []
        return [self._symptoms[place] for place in places]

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
        self._impossible[column] = 0
        self._since = {place: when for place, when in self._since.items() if place[1] != column}

    def count(self, runs: Array, usable: Array, impossible: Array) -> Array:
        """The `runs` of `Statistics`, and the readings out of range. Their count is capped, so that
        a few good readings end a fault however long it was."""
        counts = np.zeros((len(runs), 3, runs.shape[2]))
        counts[:, :2] = runs
        if np.count_nonzero(impossible) or np.count_nonzero(self._impossible):
            counts[:, 2] = running_counts(self._impossible, 1.0 * impossible - usable)
            self._impossible = np.minimum(counts[-1, 2], p.PERIOD)
        self._latest = None
        return counts

    def may_change(self, counts: Array, confirm: float) -> bool:
        """Whether a finding is open, or a count is halfway to the lowest limit that it can have."""
        return bool(
            np.count_nonzero(self._impossible)
            or np.count_nonzero(counts >= p.PLAIN * confirm / 2)
            or np.count_nonzero(counts[:, 2] >= p.IMPOSSIBLE)
            or any(map(self.follows, self._journal.lasting))
        )

    def changes(
        self,
        whens: Sequence[When],
        counts: Array,
        longest: tuple[Array, Array],
        readings: Array,
        confirm: float,
    ) -> Iterator[tuple[Symptom, When | None, When]]:
        """Each finding that opens, with its start, or closes, and the row that showed it.

        `longest` are the limits of a standstill and a blank. A column that is needed and has never
        had a reading has shown no usual blank.
        """
        limits, journal = np.array((*longest, self._impossible_limit)), self._journal
        if np.count_nonzero(few := readings < p.READINGS):
            limits[1, few] = np.where(self._needed & (readings == 0), 0, np.inf)[few]
        limits[:2] = np.maximum(limits[:2], p.PLAIN * confirm + self._never_for_settings)
        self._latest = counts[-1], limits
        lasting = {self._places[one] for one in journal.lasting if one in self._places}
        for place in sorted(lasting.union(_places(counts.max(0) >= limits))):
            symptom, since, limit = (
                self._symptoms[place],
                self._since.get(place),
                limits.item(place),
            )
            lasts = place in lasting
            needed = p.READINGS if symptom.kind == "missing" else 1
            if lasts and everywhere(counts[:, *place] > 0):
                self._returned[place] *= counts.item(-1, *place) < limit
                continue
            for when, count in zip(whens, counts[:, *place].tolist(), strict=True):
                since = (since or when) if count else None
                returned = 0 if count >= limit else self._returned[place] + (not count)
                self._returned[place] = returned
                if returned >= needed if lasts else count >= limit:
                    yield symptom, since, when
                    lasts = symptom in journal.lasting

    def note_starts(self, whens: Sequence[When], counts: Array) -> None:
        """After a block's `changes`."""
        earlier, self._since = self._since, {}
        if going_on := _places(counts[-1] > 0):
            lengths = (counts[::-1] == 0).argmax(0)  # 0 if it began before this block.
            for place in going_on:
                rows = lengths.item(place)
                self._since[place] = whens[-rows] if rows else earlier.get(place, whens[0])


def _places(mask: Array) -> list[tuple[int, int]]:
    faults, columns = mask.nonzero()
    return list(zip(faults.tolist(), columns.tolist(), strict=True))
