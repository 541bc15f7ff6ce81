"""A scored run: all that its folder holds, and all that the report is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from driftbus_lab.plan import Record
from driftbus_lab.scoring import Scores
from driftbus_lab.scoring.comparison import Comparison
from driftbus_lab.scoring.versions import VersionScore
from driftbus_lab.truth import Truth
from driftbus_shared.sentences import Wording


@dataclass(frozen=True)
class Run:
    """`rejected` is None for agents' logs, which do not record it."""

    title: str
    record: Record
    scores: Scores
    classes: Sequence[str] = ()
    truth: Truth | None = None
    versions: Sequence[VersionScore] = ()
    comparison: Comparison | None = None
    rejected: int | None = 0
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def data(self) -> dict[str, Any]:
        """The spec's `data` table. Agents' logs have none."""
        data: dict[str, Any] = self.config.get("spec", {}).get("data", {})
        return data

    @property
    def policy(self) -> str | None:
        name: str | None = self.config.get("spec", {}).get("policy", {}).get("name")
        return name

    @property
    def wording(self) -> Wording:
        target = self.data.get("target", "the target")
        return Wording(self.scores.task, target, self.data.get("units", {}).get(target, ""))

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        scores = self.scores
        return {
            "title": self.title,
            "task": scores.task,
            "classes": list(self.classes),
            "devices": len(self.record.traces),
            "rows": scores.rows,
            "rejected": self.rejected,
            "unlabelled": scores.rows - scores.labelled,
            **scores.model_dump(mode="json"),
            "unjudged": self.record.unjudged,
            "comparison": self.comparison and self.comparison.model_dump(mode="json"),
            "config": self.config,
        }
