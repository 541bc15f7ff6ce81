"""The events of a run, placed by sample index. Their `time` may be any clock, so it is not used."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from driftbus_lab.plan import Event
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.sharing import intake
from driftbus_lab.truth import Truth
from driftbus_shared.model import Array


class Snapshot(NamedTuple):
    """A cluster at one aggregation. `members` counts them by true concept.

    `foreign` of the `samples` behind it were not of the cluster's majority concept. `score` is
    the version's accuracy or MAE on the concept that it does `best` on.
    """

    cluster: int
    version: int
    at: int
    members: dict[str, int]
    samples: int
    foreign: int
    best: str | None
    score: float | None


def placed(events: Iterable[Event]) -> Iterator[tuple[int, Event]]:
    """Each event with the newest index that it names, or else that of the event before it."""
    at = 0
    for event in events:
        at = max(_indices(event).values(), default=at)
        yield at, event


def _indices(event: Event) -> dict[str, int]:
    if event["type"] == "aggregation":
        return {part["device"]: part["last"] for part in event["contributions"]}
    if event["type"] in ("drift", "stable", "joined", "founded") and event.get("index") is not None:
        return {event.get("device", ""): event["index"]}
    return {}


def stages(truth: Truth, device: str) -> Array:
    """The concept before the device's first drift, and the one that each drift leads to.

    A gradual drift mixes two concepts at random. Its device counts as in the new one throughout.
    """
    concept = truth.concept[device]
    ends = np.array([*truth.drifts.get(device, ()), len(concept)]) - 1
    return concept[ends.clip(0, len(concept) - 1)] if len(concept) else np.zeros(len(ends), int)


def stage_at(truth: Truth, device: str, index: int | Array) -> Array:
    """How many of the device's drifts have started by `index`."""
    return np.asarray(np.searchsorted(truth.drifts.get(device, ()), index, side="right"))


def snapshots(run: Run) -> list[Snapshot]:
    """One per aggregation, in their order. None without the truth."""
    truth = run.truth
    if truth is None:
        return []
    concepts = {device: stages(truth, device) for device in run.record.traces}
    scored = {(version.cluster, version.version): version for version in run.versions}
    taken = iter(intake(run.record, truth))
    heard: dict[str, int] = {}
    reached: dict[int, int] = {}
    result = []
    for at, event in placed(run.record.events):
        heard |= _indices(event)
        if event["type"] != "aggregation":
            continue
        cluster, mix = event["cluster"], next(taken)
        reached[cluster] = max(at, reached.get(cluster, 0))
        members = Counter(
            truth.concepts[int(concepts[device][stage_at(truth, device, heard.get(device, at))])]
            for device in event.get("members") or _indices(event)
            if device in concepts
        )
        majority = run.scores.by_cluster[cluster].concept
        own = sum(n for name, n in zip(truth.concepts, mix, strict=True) if name == majority)
        version = scored.get((cluster, event["version"]))
        best = version.best(run.scores.task) if version else None
        result.append(
            Snapshot(
                cluster=cluster,
                version=event["version"],
                at=reached[cluster],
                members=dict(sorted(members.items())),
                samples=round(mix.sum()),
                foreign=round(mix.sum() - own),
                best=best,
                score=version.scores[best] if version and best is not None else None,
            )
        )
    return result
