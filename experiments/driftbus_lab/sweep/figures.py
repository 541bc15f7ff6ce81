"""The figures that a sweep keeps of each trial."""

from typing import TypeAlias

from driftbus_lab.scoring.spread import Spread, spread
from driftbus_lab.scoring.versions import final_versions, score_versions
from driftbus_lab.trial import Outcome

Figures: TypeAlias = dict[str, float | None]


COLUMNS = {
    "accuracy": ("accuracy", ".4f"),
    "mae": ("MAE", ".4g"),
    "tp": ("TP", ".1f"),
    "fp": ("FP", ".1f"),
    "fn": ("FN", ".1f"),
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
    "f1": ("F1", ".3f"),
    "delay": ("delay", ".1f"),
    "clusters": ("clusters", ".1f"),
    "poisoning": ("poisoning", ".2%"),
    "participation": ("participation", ".1%"),
    "cluster_score": ("cluster score", ".4g"),
    "detect_ms": ("detect ms", ".2g"),
    "adapt_ms": ("adapt ms", ".3g"),
    "select_ms": ("select ms", ".3g"),
    "memory": ("memory", ".1f"),
    "bytes_up": ("bytes up", ",.0f"),
    "bytes_down": ("bytes down", ",.0f"),
}
"""Each one's heading and format.

`cluster_score` is the mean over the live clusters of their last version's accuracy, or MAE, on
unseen data of the concept that it does best on."""


def figures_of(outcome: Outcome) -> Figures:
    scores, record, spec = outcome.scores(), outcome.record, outcome.plan.spec
    last = final_versions(record.versions, record.clusters)
    scored = score_versions(last, spec, outcome.truth.unseen)
    values = {
        **dict(scores),
        **dict(scores.detection or {}),
        **dict(scores.costs or {}),
        "cluster_score": spread(v.scores[v.best(spec.data.task)] for v in scored),
    }
    return {
        name: value.mean if isinstance(value := values.get(name), Spread) else value
        for name in COLUMNS
    }
