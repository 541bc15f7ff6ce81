"""The figures that a sweep keeps of each trial."""

from typing import NamedTuple, TypeAlias

from driftbus_lab.scoring.spread import Spread, spread
from driftbus_lab.scoring.versions import final_versions, score_versions
from driftbus_lab.trial import Outcome

Figures: TypeAlias = dict[str, float | None]


class Column(NamedTuple):
    heading: str
    style: str


COLUMNS = {
    "accuracy": Column("accuracy", ".4f"),
    "mae": Column("MAE", ".4g"),
    "tp": Column("TP", ".1f"),
    "fp": Column("FP", ".1f"),
    "fn": Column("FN", ".1f"),
    "precision": Column("precision", ".3f"),
    "recall": Column("recall", ".3f"),
    "f1": Column("F1", ".3f"),
    "delay": Column("delay", ".1f"),
    "clusters": Column("clusters", ".1f"),
    "poisoning": Column("poisoning", ".2%"),
    "participation": Column("participation", ".1%"),
    "cluster_score": Column("cluster score", ".4g"),
    "detect_ms": Column("detect ms", ".2g"),
    "adapt_ms": Column("adapt ms", ".3g"),
    "select_ms": Column("select ms", ".3g"),
    "memory": Column("memory", ".1f"),
    "bytes_up": Column("bytes up", ",.0f"),
    "bytes_down": Column("bytes down", ",.0f"),
}
"""`cluster_score` is the mean over the live clusters of their last version's accuracy, or MAE, on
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
