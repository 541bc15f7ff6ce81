"""What went into the clusters: participation, poisoning, and each cluster's concept."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftbus_lab.plan import Event, Record
from driftbus_lab.scoring.prediction import NOT_LOGGED
from driftbus_lab.scoring.spread import ratio
from driftbus_lab.truth import Truth
from driftbus_shared.config import Frozen
from driftbus_shared.model import Array


class ClusterScore(Frozen):
    """`concept` is the majority concept of the `samples` that went into this cluster id."""

    live: bool
    versions: int
    samples: int
    concept: str | None
    poisoning: float | None


class Sharing(NamedTuple):
    participation: float | None
    poisoning: float | None
    one_cluster_per_concept: bool | None
    clusters: dict[int, ClusterScore]


def aggregations(record: Record) -> list[Event]:
    return [event for event in record.events if event["type"] == "aggregation"]


def intake(record: Record, truth: Truth | None) -> Array:
    """The samples behind each aggregation, by true concept; without truth, in one column.

    A contribution that counts fewer samples than its range has labelled ones does not say which
    it left out, so its count is spread evenly over them. Rows that a log lacks do not count.
    """
    events = aggregations(record)
    spans = defaultdict(list)
    for row, event in enumerate(events):
        for part in event["contributions"]:
            spans[part["device"]].append((row, part["first"], part["last"] + 1, part["count"]))
    concepts = len(truth.concepts) if truth else 1
    taken = np.zeros((len(events), concepts))
    for device, trace in record.traces.items():
        if device not in spans:
            continue
        rows, start, stop, count = np.array(spans[device]).T
        size = len(trace.label)
        concept = truth.concept[device][:size] if truth else 0
        labelled = ~np.isnan(trace.label)
        inside = np.column_stack(
            [_within(labelled & (concept == c), start, stop) for c in range(concepts)]
        )
        total = inside.sum(axis=1)
        whole = _within(trace.cluster != NOT_LOGGED, start, stop) == stop - start
        count = np.where(whole, count, np.minimum(count, total))
        np.add.at(taken, rows, inside * (count / np.maximum(total, 1))[:, None])
    return taken


def _within(mask: Array, start: Array, stop: Array) -> Array:
    at = np.flatnonzero(mask)
    return np.searchsorted(at, stop) - np.searchsorted(at, start)


def sharing(record: Record, truth: Truth | None, labelled: int) -> Sharing:
    taken = intake(record, truth)
    ids = np.array([event["cluster"] for event in aggregations(record)], dtype=int)
    clusters, foreign = {}, 0.0
    for cluster in sorted({*ids.tolist(), *record.clusters}):
        mix = taken[ids == cluster].sum(axis=0)
        stray = mix.sum() - mix.max()
        foreign += stray
        clusters[cluster] = ClusterScore(
            live=cluster in record.clusters,
            versions=int((ids == cluster).sum()),
            samples=round(mix.sum()),
            concept=truth.concepts[int(mix.argmax())] if truth and mix.any() else None,
            poisoning=ratio(stray, mix.sum()) if truth else None,
        )
    # Clusters without a single event: these are agents' logs, and what they shared is not known.
    participation = ratio(taken.sum(), labelled) if record.events or not clusters else None
    if truth is None:
        return Sharing(participation, None, None, clusters)
    served = [clusters[cluster].concept for cluster in record.clusters]
    one_each = _same(served, _occurring(record, truth))
    return Sharing(participation, ratio(foreign, taken.sum()) or 0.0, one_each, clusters)


def _occurring(record: Record, truth: Truth) -> set[str]:
    return {
        truth.concepts[int(position)]
        for device, trace in record.traces.items()
        for position in np.flatnonzero(np.bincount(truth.concept[device][: len(trace.label)]))
    }


def _same(served: Sequence[str | None], concepts: set[str]) -> bool:
    return len(served) == len(concepts) and set(served) == concepts
