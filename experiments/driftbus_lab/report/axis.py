"""Where a row lies in a run: at its data time if every device has times, or else at its index."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from typing import Self

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from driftbus_lab.overlap import CALENDAR
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.prediction import times_of
from driftbus_shared.model import Array
from driftbus_shared.reading import zone_named
from driftbus_shared.sentences import count_text, length_text

_CELLS = 200
_DAY = 86_400


@dataclass(frozen=True)
class Axis:
    """Dates are shown in the `zone` that the logs were read in."""

    lengths: Mapping[str, int]
    times: Mapping[str, Array] | None = None
    zone: tzinfo = UTC

    @classmethod
    def of(cls, run: Run) -> Self:
        traces, named = run.record.traces, run.config.get("reading", {}).get("timezone")
        lengths = {name: len(trace.label) for name, trace in traces.items()}
        return cls(lengths, times_of(traces), zone_named(named or "UTC") or UTC)

    def only(self, *devices: str) -> Self:
        times = self.times and {name: self.times[name] for name in devices}
        return replace(self, lengths={name: self.lengths[name] for name in devices}, times=times)

    @cached_property
    def span(self) -> tuple[float, float]:
        if not self.times:
            return 0, max([1, *self.lengths.values()])
        low = min(float(times.min()) for times in self.times.values())
        return low, max(low + 1, *(float(times.max()) for times in self.times.values()))

    @cached_property
    def logged(self) -> dict[str, Array]:
        """For each device and each of equal stretches of the span, whether it has a row there."""
        places = self.times or {name: np.arange(length) for name, length in self.lengths.items()}
        cells = min(_CELLS, max([1, *self.lengths.values()]))
        return {name: np.histogram(at, cells, self.span)[0] > 0 for name, at in places.items()}

    def at(self, device: str, index: int) -> float:
        if not self.times:
            return index
        return float(self.times[device][min(index, self.lengths[device] - 1)])

    def place(self, position: float) -> float:
        """As a percentage of the span."""
        low, high = self.span
        return round(100 * min(max((position - low) / (high - low), 0), 1), 2)

    def text(self, position: float) -> str:
        if not self.times:
            return f"sample {position:,.0f}"
        if position < CALENDAR:
            return f"{timedelta(seconds=round(position))} into the log"
        return f"{datetime.fromtimestamp(position, self.zone):%Y-%m-%d %H:%M}"

    def length(self, length: float) -> str:
        return length_text(length) if self.times else count_text(round(length), "sample")

    @property
    def title(self) -> str:
        low, high = self.span
        if not self.times:
            return "Sample index"
        if high < CALENDAR:
            return "Time into the log"
        return f"{self.text(low)} to {self.text(high)}, {self.zone}"

    @property
    def zone_note(self) -> str:
        """Empty where `text` gives no dates."""
        return f"Times are in {self.zone}." if self.times and self.span[1] >= CALENDAR else ""

    def ticks(self, most: int) -> dict[float, str]:
        low, high = self.span
        if self.times and high >= CALENDAR:
            locator = dates.AutoDateLocator(self.zone, minticks=2, maxticks=most)
            days = locator.tick_values(*(datetime.fromtimestamp(t, self.zone) for t in (low, high)))
            day, hour = "%b %d", "%H:%M"
            formatter = dates.ConciseDateFormatter(
                locator,
                self.zone,
                formats=["%Y", "%b", day, hour, hour, "%H:%M:%S"],
                zero_formats=["", "%Y", day, day, hour, "%H:%M:%S"],
            )
            marks = zip((d * _DAY for d in days), formatter.format_ticks(list(days)), strict=True)
            return {float(at): text for at, text in marks if low <= at <= high}
        unit = max(u for u in (1, 60, 3600) if u == 1 or (self.times and high - low > most * u))
        steps = MaxNLocator(most, integer=True, steps=[1, 2, 5, 10])
        return {
            float(at): str(timedelta(seconds=round(at))) if self.times else f"{at:,.0f}"
            for at in (unit * n for n in steps.tick_values(low / unit, high / unit))
            if low <= at <= high
        }

    def draw(self, axes: Axes, *, named: bool = True) -> None:
        ticks = self.ticks(11)
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set_xlim(self.span)
        if named:
            axes.set_xlabel(self.title)
