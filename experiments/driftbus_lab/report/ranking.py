"""What to look at: all that is open and unhandled, the worst first. And which errors stand out."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from driftbus_lab.plan import Trace
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.findings import finding_spans, open_period
from driftbus_lab.report.silences import silent_at_end
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.prediction import NOT_LOGGED, quality
from driftbus_shared.finding_events import BY_URGENCY
from driftbus_shared.sentences import advice
from driftbus_shared.spec import MIN_SAMPLES

STANDS_OUT = 1.5
"""Times the median error of a device's peers."""
_PEERS = 3


class Concern(NamedTuple):
    """One without a `device` is the fleet's, and one without a `finding` is a log that has ended.
    The lowest `severity` is the worst. `devices` are those that a finding is about."""

    device: str | None
    text: str
    advice: str
    finding: int | None
    severity: tuple[int, bool, float, float]
    devices: Sequence[str] = ()


def last_cluster(trace: Trace) -> int | None:
    last = trace.cluster[trace.cluster != NOT_LOGGED][-1:]
    return int(last[0]) if len(last) and last[0] >= 0 else None


def device_errors(run: Run) -> dict[str, float]:
    """Largest first, of the devices with enough labels to judge."""
    scored = {name: quality([trace], run.scores.task) for name, trace in run.record.traces.items()}
    errors = {n: q.error for n, q in scored.items() if q.labelled >= MIN_SAMPLES and q.error}
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def concerns(run: Run) -> list[Concern]:
    axis, spans = Axis.of(run), finding_spans(run)
    found = [
        Concern(s.device, s.text(axis), s.view.advice, s.number, s.severity, s.view.devices)
        for s in spans
        if s.pressing
    ]
    for device, since in silent_at_end(axis, spans).items():
        text = f"its log has fallen silent. {open_period(axis, since, axis.span[1])}"
        severity = BY_URGENCY.index("input_stopped"), False, 0.0, since - axis.span[1]
        found.append(Concern(device, text, advice("input_stopped"), None, severity))
    return sorted(found, key=lambda concern: concern.severity)


def large_errors(run: Run) -> dict[str, str]:
    """In words, the largest first. A device's peers end in its cluster, as errors of different
    concepts need not be alike."""
    errors = device_errors(run)
    homes = {name: last_cluster(run.record.traces[name]) for name in errors}
    members = defaultdict(list)
    for name, error in errors.items():
        members[homes[name]].append(error)
    medians = {home: statistics.median(own) for home, own in members.items() if len(own) >= _PEERS}
    words, overall = run.wording, statistics.median(errors.values()) if errors else 0.0
    return {
        name: f"{words.erring(error)}, where {words.error(usual)} is usual"
        for name, error in errors.items()
        if error >= STANDS_OUT * (usual := medians.get(homes[name], overall))
    }
