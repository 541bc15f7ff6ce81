"""Every measure of a run, from arrays in memory. docs/runs.md defines them."""

from collections.abc import Mapping

from driftbus_lab.plan import Record
from driftbus_lab.scoring.costs import Costs, DeviceCosts, costs_across
from driftbus_lab.scoring.detection import Detection, alarms_of, detection
from driftbus_lab.scoring.prediction import Quality, quality
from driftbus_lab.scoring.sharing import ClusterScore, sharing
from driftbus_lab.truth import Truth
from driftbus_shared.spec import Task


class Scores(Quality):
    """`clusters` counts those that are live at the end. What needs the truth is None without it."""

    task: Task | None
    alarms: int
    clusters: int
    participation: float | None
    poisoning: float | None
    one_cluster_per_concept: bool | None
    bytes_up: int
    bytes_down: int
    detection: Detection | None
    costs: Costs | None
    by_cluster: dict[int, ClusterScore]


def score(
    record: Record,
    task: Task | None,
    truth: Truth | None = None,
    window: int | None = None,
    *,
    costs: Mapping[str, DeviceCosts] | None = None,
) -> Scores:
    """With a `window`, an alarm is a hit only within that many samples of its drift.

    A drift that lies past the end of a device's trace is not counted as missed. The versions'
    accuracy on unseen data is left to `versions.score_versions`, as it takes far longer.
    """
    predicted = quality(record.traces.values(), task)
    shared = sharing(record, truth, predicted.labelled)
    alarms = alarms_of(record.events)
    return Scores(
        **dict(predicted),
        task=task,
        alarms=sum(map(len, alarms.values())),
        clusters=len(record.clusters),
        participation=shared.participation,
        poisoning=shared.poisoning,
        one_cluster_per_concept=shared.one_cluster_per_concept,
        bytes_up=record.bytes_up,
        bytes_down=record.bytes_down,
        detection=detection(alarms, reached_drifts(record, truth), window) if truth else None,
        costs=costs_across(costs) if costs else None,
        by_cluster=shared.clusters,
    )


def reached_drifts(record: Record, truth: Truth) -> dict[str, list[int]]:
    """Each device's drifts that start within its trace."""
    return {
        device: [int(start) for start in truth.drifts.get(device, ()) if start < len(trace.label)]
        for device, trace in record.traces.items()
    }
