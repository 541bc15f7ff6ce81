"""Is it working? This week's error beside last week's and the last label's, and the verdicts.

A week is seven days by UTC, and this one ends with today.
"""

import math
from collections import Counter, defaultdict
from typing import Any

from driftbus_coordinator.core.effects import DAY
from driftbus_coordinator.core.records import VERDICTS
from driftbus_coordinator.storage.days import FLEET, totals
from driftbus_coordinator.storage.stored_coordinator import StoredCoordinator
from driftbus_shared.sentences import Wording, count_text

Json = dict[str, Any]

_FEWEST_LABELS = 300
_ROUNDING = 0.05
"""Two digits may be off by this share."""
_JUDGED = ("judged", "false", "judged_this_week", "false_this_week")
_WORDS = {"better": "better than", "worse": "worse than", "same": "about the same as"}


class Weeks:
    """It reads the figures of every device and the fleet, or `only` those under one name."""

    def __init__(self, coordinator: StoredCoordinator, only: str | None = None) -> None:
        fleet = coordinator.core.fleet
        self._data, first = fleet.spec.data, int(fleet.now // DAY) - 6
        self._weeks = [
            totals(coordinator.store.db, self._data.target, range(start, start + 7), only)
            for start in (first, first - 7)
        ]
        self._judged: dict[str, Counter[str]] = defaultdict(Counter)
        for record in fleet.records(VERDICTS).values():
            false, lately = record["verdict"] == "normal", record["time"] >= first * DAY
            counts = dict(zip(_JUDGED, (1, false, lately, false and lately), strict=True))
            for name in (FLEET, *record["findings"]):
                self._judged[name].update({key: int(n) for key, n in counts.items()})

    def of(self, name: str = FLEET) -> Json:
        this, last = (week.get(name) for week in self._weeks)
        keys, judged = ("labels", "loss", "last_label_loss"), self._judged.get(name, Counter())
        trend = rival = "too_early" if self._data.target else None
        if this and last:
            trend = self._compare(this[0], this[1], last[0], last[1])
        if this:
            rival = self._compare(this[0], this[1], this[0], this[2])
        return {
            "this_week": this and dict(zip(keys, this, strict=True)),
            "last_week": last and dict(zip(keys, last, strict=True)),
            "trend": trend,
            "against_last_label": rival,
            "findings": {key: judged[key] for key in _JUDGED},
        }

    def _compare(self, labels: int, loss: float, other_labels: int, other: float) -> str:
        """A difference must exceed the rounding, and two standard errors. A regression's misses
        are taken to spread as widely as their mean."""
        if min(labels, other_labels) < _FEWEST_LABELS:
            return "too_early"
        mean = (labels * loss + other_labels * other) / (labels + other_labels)
        variance = mean**2 if self._data.task == "regression" else abs(mean * (1 - mean))
        chance = 2 * math.sqrt(variance * (1 / labels + 1 / other_labels))
        if abs(loss - other) <= max(chance, _ROUNDING * mean):
            return "same"
        return "better" if loss < other else "worse"


def sentences(working: Json, wording: Wording) -> list[str]:
    """For what `Weeks.of` gives."""
    this, last, found = working["this_week"], working["last_week"], working["findings"]
    said = []
    if word := _WORDS.get(working["trend"]):
        errors = f"{wording.erring(this['loss'])}, against {wording.error(last['loss'])}"
        said.append(f"This week is {word} the last: {errors}.")
    elif working["trend"]:
        so_far = this and f": {wording.erring(this['loss'])} so far, on {this['labels']:,} labels"
        said.append(f"It is too early to compare this week with the last{so_far or ''}.")
    if word := _WORDS.get(working["against_last_label"]):
        error = wording.erring(this["last_label_loss"])
        said.append(f"That is {word} repeating the last label, which is {error}.")
    if not found["judged"]:
        return [*said, "No finding has a verdict yet."]
    false = f"{found['false']:,} of {count_text(found['judged'], 'finding')} with a verdict"
    lately = f"{found['false_this_week']:,} of {found['judged_this_week']:,}"
    return [*said, f"Judged false: {false}, and {lately} this week."]
