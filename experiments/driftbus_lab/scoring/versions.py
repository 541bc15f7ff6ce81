"""Each cluster version against unseen data of every concept. This is the costly part of scoring."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from driftbus_agent.learning.learners import load_backend
from driftbus_lab.plan import Stream
from driftbus_shared.messages import Version
from driftbus_shared.model import Array
from driftbus_shared.outputs import losses
from driftbus_shared.spec import FleetSpec, Task

_PANEL = 8
"""Models evaluated at once, which bounds the memory that their activations take."""


class VersionScore(NamedTuple):
    """`scores` holds the accuracy, or in regression the MAE, by concept."""

    cluster: int
    version: int
    scores: dict[str, float]

    def best(self, task: Task | None) -> str:
        """The concept on which this version does best."""
        return (min if task == "regression" else max)(self.scores, key=self.scores.__getitem__)


def score_versions(
    versions: Sequence[Version], spec: FleetSpec, unseen: Mapping[str, Stream]
) -> list[VersionScore]:
    """None are scored without unseen data, or for a custom module, which only devices can run."""
    if not versions or not unseen or spec.model.tensors:
        return []
    backend = load_backend("numpy", spec)
    scored = []
    for start in range(0, len(versions), _PANEL):
        group = versions[start : start + _PANEL]
        panel = backend.panel([version.model for version in group])
        scores = {
            concept: _score(panel.predict_many(np.ascontiguousarray(x, float)), y, spec.data.task)
            for concept, (x, y, _) in unseen.items()
        }
        scored += [
            VersionScore(v.cluster, v.version, {c: float(s[row]) for c, s in scores.items()})
            for row, v in enumerate(group)
        ]
    return scored


def final_versions(versions: Sequence[Version], clusters: Sequence[int]) -> list[Version]:
    """The newest version of each of `clusters`, for when only the end of a run matters."""
    newest = {v.cluster: v for v in sorted(versions, key=lambda version: version.version)}
    return [newest[cluster] for cluster in clusters if cluster in newest]


def _score(outputs: Array, y: Array, task: Task | None) -> Array:
    loss: Array = losses(task, outputs, y).mean(axis=1)
    return loss if task == "regression" else 1 - loss
