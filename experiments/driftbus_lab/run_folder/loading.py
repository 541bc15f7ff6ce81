"""Reading a run back from its folder."""

from pathlib import Path
from typing import Any

from pydantic import Field

from driftbus_lab.plan import Record
from driftbus_lab.run_folder.event_log import read_events
from driftbus_lab.run_folder.evidence_file import read_evidence
from driftbus_lab.run_folder.logs import Note
from driftbus_lab.run_folder.prediction_log import read_logs
from driftbus_lab.run_folder.run import Run
from driftbus_lab.run_folder.stored import read_json
from driftbus_lab.run_folder.truth_file import read_truth
from driftbus_lab.scoring import Scores, score
from driftbus_lab.scoring.comparison import Comparison
from driftbus_lab.scoring.versions import VersionScore
from driftbus_shared.config import Frozen
from driftbus_shared.errors import UserError
from driftbus_shared.findings import Unjudged


class _Summary(Scores):
    title: str
    classes: tuple[str, ...]
    rejected: int | None
    comparison: Comparison | None
    config: dict[str, Any]
    unjudged: dict[str, dict[str, Unjudged]] | None = None


class _Version(Frozen):
    cluster: int
    version: int
    scores: dict[str, float] = Field(min_length=1)


class _Versions(Frozen):
    versions: list[_Version]


def load_run(
    folder: Path, note: Note, window: int | None = None, truth_file: Path | None = None
) -> Run:
    """Scores the files afresh, with the run's own hit window and truth unless others are given."""
    if not (folder / "predictions.csv").exists():
        raise UserError(f"{folder} has no predictions.csv, so it holds no run of a fleet")
    summary = read_json(folder / "summary.json", _Summary)
    paths = [folder / "predictions.csv"]
    data = summary.config.get("spec", {}).get("data", {})
    circular = "angle" in summary.config or data.get("kinds", {}).get(data.get("target")) == "angle"
    logs = read_logs(
        paths, note, summary.task, summary.classes, predicted=bool(summary.task), circular=circular
    )
    record = Record(
        traces=logs.traces,
        events=read_events(folder / "events.jsonl", note),
        versions=[],
        clusters=[number for number, cluster in summary.by_cluster.items() if cluster.live],
        bytes_up=summary.bytes_up,
        bytes_down=summary.bytes_down,
        unjudged=summary.unjudged,
        evidence=read_evidence(folder / "evidence.jsonl", note),
    )
    if truth_file is None and summary.detection:
        truth_file = folder / "truth.json"
    truth = read_truth(truth_file, logs.traces) if truth_file else None
    if window is None and summary.detection:
        window = summary.detection.window
    scores = score(record, summary.task, truth, window)
    if scores.rows != summary.rows:
        raise UserError(
            f"{folder / 'predictions.csv'} has {scores.rows:,} readable rows, but summary.json "
            f"says {summary.rows:,}: the folder is damaged"
        )
    versions = folder / "versions.json"
    return Run(
        title=summary.title,
        record=record,
        scores=scores.model_copy(update={"costs": summary.costs}),
        classes=summary.classes,
        truth=truth,
        versions=[VersionScore(**dict(v)) for v in read_json(versions, _Versions).versions]
        if versions.exists()
        else (),
        comparison=summary.comparison,
        rejected=summary.rejected,
        config=summary.config,
    )
