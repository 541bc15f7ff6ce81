"""A run's folder, as docs/runs.md describes it."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from driftbus_lab.excerpts import with_outlines
from driftbus_lab.information import as_used
from driftbus_lab.plan import Plan, Record
from driftbus_lab.run_folder.claim import claim_folder, release
from driftbus_lab.run_folder.evidence_file import write_evidence
from driftbus_lab.run_folder.prediction_log import COLUMNS, LATER_COLUMNS
from driftbus_lab.run_folder.run import Run
from driftbus_lab.run_folder.stored import write_json
from driftbus_lab.run_folder.truth_file import write_truth
from driftbus_lab.scoring import score
from driftbus_lab.scoring.comparison import Comparison
from driftbus_lab.scoring.costs import DeviceCosts
from driftbus_lab.scoring.prediction import NOT_LOGGED
from driftbus_lab.scoring.versions import score_versions
from driftbus_lab.truth import Truth
from driftbus_shared.model import Array
from driftbus_shared.spreadsheet import as_spelt

__all__ = ["claim_folder", "save", "write_run", "write_truth"]

_FILES = (
    "summary.json",
    "predictions.csv",
    "events.jsonl",
    "evidence.jsonl",
    "truth.json",
    "versions.json",
    "rejected.txt",
)


def write_run(
    folder: Path,
    plan: Plan,
    record: Record,
    truth: Truth | None = None,
    *,
    title: str | None = None,
    rejected: int = 0,
    window: int | None = None,
    costs: Mapping[str, DeviceCosts] | None = None,
    comparison: Comparison | None = None,
    config: Mapping[str, Any] | None = None,
) -> Run:
    """Score a run and fill the folder that `claim_folder` gave.

    `config` adds to what the plan holds of the configuration, such as the transport and the
    scenario or files. It is shown in the report, so it must hold no secret.
    """
    spec = plan.spec
    logs = {
        name: dict(zip(spec.data.columns, [*used.x.T, used.y], strict=False))
        for name, stream in plan.streams.items()
        for used in [as_used(spec.data, stream)]
    }
    run = Run(
        title=title or spec.fleet,
        record=replace(record, evidence=with_outlines(record.evidence, logs)),
        scores=score(record, spec.data.task, truth, window, costs=costs),
        classes=spec.data.classes,
        truth=truth,
        versions=score_versions(record.versions, spec, truth.unseen) if truth else (),
        comparison=comparison,
        rejected=rejected,
        config={
            "seed": plan.seed,
            "learner": plan.learner,
            "pretrained": plan.initial is not None,
            "rate": plan.rate,
            "label_delay": plan.label_delay,
            "label_every": plan.label_every,
            **json.loads(json.dumps(dict(config or {}), default=str)),
            "spec": spec.model_dump(mode="json"),
            "coordinator": plan.settings.model_dump(mode="json", exclude={"state_dir"}),
        },
    )
    save(folder, run)
    return run


def save(folder: Path, run: Run) -> None:
    """Replace a run's own files in `folder`, and leave any others alone."""
    from driftbus_lab.report import write_report  # matplotlib takes half a second to import

    try:
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
        _write_predictions(folder / "predictions.csv", run)
        with (folder / "events.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(event)}\n" for event in run.record.events)
        if run.record.evidence:
            write_evidence(folder / "evidence.jsonl", run.record.evidence)
        if run.truth:
            write_truth(folder / "truth.json", run.truth)
        if run.versions:
            versions = [version._asdict() for version in run.versions]
            write_json(folder / "versions.json", {"versions": versions}, indent=None)
        write_json(folder / "summary.json", run.summary)
        write_report(folder, run)
    finally:
        release(folder)


def _write_predictions(path: Path, run: Run) -> None:
    classes = [as_spelt(name) for name in run.classes]

    def cells(values: Array, classes: Sequence[str] = ()) -> list[object]:
        known = ~np.isnan(values)
        column = np.full(len(values), "", dtype=object)
        column[known] = (
            np.array(classes, dtype=object)[values[known].astype(int)] if classes else values[known]
        )
        return list(column)

    with path.open("w", encoding="utf-8", newline="") as file:
        # The csv module quotes a carriage return only if the lines end in one.
        writer = csv.writer(file, lineterminator="\r\n" if "\r" in "".join(classes) else "\n")
        writer.writerow((*COLUMNS, *LATER_COLUMNS))
        for device, trace in run.record.traces.items():
            at = np.flatnonzero(trace.cluster != NOT_LOGGED)
            clusters = ("" if c < 0 else c for c in trace.cluster[at].astype(int).tolist())
            label, prediction = (cells(a[at], classes) for a in (trace.label, trace.prediction))
            time, width = (np.full(len(at), np.nan) if a is None else a[at] for a in trace[3:5])
            later = map(cells, (time, trace.prediction[at] - width, trace.prediction[at] + width))
            writer.writerows(
                zip(repeat(as_spelt(device)), at.tolist(), label, prediction, clusters, *later)
            )
