"""Which devices to look at, and why: first for open findings, then past ones and large errors."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from driftbus_lab.plan import Trace
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.findings import FindingSpan, finding_spans
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.prediction import NOT_LOGGED, quality
from driftbus_shared.finding_events import BY_URGENCY
from driftbus_shared.sentences import count_text
from driftbus_shared.spec import MIN_SAMPLES

STANDS_OUT = 1.5
"""Times the median error of a device's peers."""
_PEERS = 3


class Concern(NamedTuple):
    """One without a `device` is the fleet's. The lowest `rank` comes first, and among equals the
    greatest `weight`."""

    device: str | None
    text: str
    advice: str
    open: bool
    weight: float
    rank: int = len(BY_URGENCY)


def last_cluster(trace: Trace) -> int | None:
    last = trace.cluster[trace.cluster != NOT_LOGGED][-1:]
    return int(last[0]) if len(last) and last[0] >= 0 else None


def device_errors(run: Run) -> dict[str, float]:
    """Largest first, of the devices with enough labels to judge."""
    scored = {name: quality([trace], run.scores.task) for name, trace in run.record.traces.items()}
    errors = {n: q.error for n, q in scored.items() if q.labelled >= MIN_SAMPLES and q.error}
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def concerns(run: Run) -> list[Concern]:
    """At most one for each device, the most pressing first."""
    axis, found = Axis.of(run), defaultdict(list)
    for span in finding_spans(run):
        found[span.view.last["device"]].append(span)
    by_device = {device: _of_findings(device, own, axis) for device, own in found.items()}
    for large in _of_errors(run, device_errors(run)):
        if earlier := by_device.get(large.device):
            large = earlier._replace(
                text=f"{earlier.text} {large.text}", weight=earlier.weight + large.weight
            )
        by_device[large.device] = large
    return sorted(by_device.values(), key=lambda concern: (concern.rank, -concern.weight))


def _of_findings(device: str | None, own: Sequence[FindingSpan], axis: Axis) -> Concern:
    """It weighs the share of the device's time that its findings took."""
    low, high = (axis.only(device) if device else axis).span
    worst = min(own, key=lambda span: (span.view.rank, span.start - span.end))
    text = f"{worst.text(axis)}." + " That is over." * (not worst.view.is_open)
    if len(own) > 1:
        text += f" It had {count_text(len(own) - 1, 'other finding')}."
    share = sum(span.end - span.start for span in own) / (high - low)
    return Concern(device, text, worst.view.advice, worst.view.is_open, share, worst.view.rank)


def _of_errors(run: Run, errors: Mapping[str, float]) -> Iterator[Concern]:
    """A device's peers end in its cluster, as errors of different concepts need not be alike.

    Each weighs the share of its error that its peers do not have.
    """
    homes = {name: last_cluster(run.record.traces[name]) for name in errors}
    members = defaultdict(list)
    for name, error in errors.items():
        members[homes[name]].append(error)
    medians = {home: statistics.median(own) for home, own in members.items() if len(own) >= _PEERS}
    words, overall = run.wording, statistics.median(errors.values()) if errors else 0.0
    for name, error in errors.items():
        usual = medians.get(homes[name], overall)
        if error >= STANDS_OUT * usual:
            text = (
                f"Its predictions are {words.erring(error)}, where {words.error(usual)} is usual."
            )
            todo = f"Check its {words.target} readings, and whether it is unlike the others."
            yield Concern(name, text, todo, False, 1 - usual / error)
