"""Where a log pauses, and which logs have fallen silent by the end of the run."""

from collections.abc import Sequence

import numpy as np

from driftbus_lab.overlap import are_separate
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.findings import FindingSpan
from driftbus_shared.model import Array

_PAUSE = 32
"""A gap is a pause if so many rows usually come in its time."""


def shortest_pause(times: Array) -> float:
    steps = np.diff(times)
    return _PAUSE * float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def silent_at_end(axis: Axis, spans: Sequence[FindingSpan]) -> dict[str, float]:
    """When each log ended that has been silent since for longer than it ever paused, and has no
    finding open for that. Pauses that were findings do not count.

    A device waits longer than this, as it cannot know that no row will follow. The report does.
    """
    if not axis.times or are_separate(axis.times.values()):
        return {}
    stops = [(name, span) for span in spans for name in span.view.devices if _is_stop(span)]
    found = {(name, span.start) for name, span in stops}
    still_open = {name for name, span in stops if span.view.is_open}
    ended = {}
    for name, stamps in axis.times.items():
        times = np.maximum.accumulate(stamps)
        gaps, least = np.diff(times), shortest_pause(times)
        pauses = [gaps[at] for at in np.flatnonzero(gaps > least) if (name, times[at]) not in found]
        if name not in still_open and axis.span[1] - times[-1] > max([least, *pauses]):
            ended[name] = float(times[-1])
    return ended


def _is_stop(span: FindingSpan) -> bool:
    return span.view.last["kind"] == "input_stopped"
