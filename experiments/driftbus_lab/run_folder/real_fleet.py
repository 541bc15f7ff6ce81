"""Making a run out of real agents' prediction logs and their coordinator's events."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from driftbus_coordinator.observe.names import natural
from driftbus_lab.plan import Event, Record
from driftbus_lab.run_folder.event_log import live_clusters, missing_events, read_events
from driftbus_lab.run_folder.logs import Note
from driftbus_lab.run_folder.prediction_log import COLUMNS, Logs, has_columns, read_logs
from driftbus_lab.run_folder.run import Run
from driftbus_lab.run_folder.truth_file import read_truth
from driftbus_lab.scoring import score
from driftbus_shared.errors import UserError
from driftbus_shared.spec import Task

_LOG_NAME = re.compile(r"(.*)\.csv(?:\.(\d+))?(?:\.gz)?", re.IGNORECASE)


def find_logs(folder: Path) -> list[Path]:
    """At any depth, except in run folders. Rotated logs come oldest first: `.csv.2`, `.csv.1`."""
    runs = {summary.parent for summary in folder.rglob("summary.json")}
    found = sorted(
        (path.parent, name[1], -int(name[2] or 0), path)
        for path in folder.rglob("*")
        if (name := _LOG_NAME.fullmatch(path.name))
        and runs.isdisjoint(path.parents)
        and path.is_file()
        and has_columns(path)
    )
    if not found:
        hint = f" Did you mean {max(runs)}?" if runs else ""
        raise UserError(
            f"{folder} is no run folder, as it has no summary.json, and it holds no prediction "
            f"log: a CSV file with the header {','.join(COLUMNS)}.{hint}"
        )
    return [entry[-1] for entry in found]


def score_logs(
    title: str,
    paths: Sequence[Path],
    events_file: Path | None,
    note: Note,
    *,
    truth_file: Path | None = None,
    task: Task | Literal["angle"] | None = None,
    fleet: str | None = None,
    window: int | None = None,
) -> Run:
    read_as = "regression" if task == "angle" else task
    logs = read_logs(paths, note, read_as, rebase=truth_file is None, circular=task == "angle")
    if not any((~np.isnan(trace.prediction)).any() for trace in logs.traces.values()):
        raise UserError(f"there is no readable row in {', '.join(map(str, paths))}")
    if task is None:
        note(f"the task looks like {logs.task}; --task sets it")
    for device, origin in logs.origins.items():
        note(f"the log of {device} starts at index {origin:,}, which the report counts as 0")
    traces = {name: logs.traces[name] for name in sorted(logs.traces, key=natural)}
    truth = read_truth(truth_file, traces) if truth_file else None

    events = read_events(events_file, note, fleet) if events_file else []
    if lost := missing_events(events):
        note(f"events missing from {events_file}, going by their ids: {lost:,}")
    named = {e.get("device") for e in events if e["type"] in ("drift", "joined", "founded")}
    if absent := sorted({*named, *(truth.concept if truth else ())} - {None, *traces}, key=str):
        note(f"left out, as they have no log: {', '.join(map(str, absent))}")
    seen = {c for trace in traces.values() for c in np.unique(trace.cluster).tolist() if c >= 0}
    record = Record(traces, list(_within(events, logs)), [], live_clusters(events, seen))
    return Run(
        title=title,
        record=record,
        scores=score(record, logs.task, truth, window),
        classes=logs.classes,
        truth=truth,
        rejected=None,
        config={
            "logs": [str(path) for path in paths],
            "events": events_file and str(events_file),
            "truth": truth_file and str(truth_file),
            "first_index": logs.origins,
            **({"angle": True} if task == "angle" else {}),
        },
    )


def _within(events: Sequence[Event], logs: Logs) -> Iterator[Event]:
    """The events in the logs' indices, without what they say of samples that no log reaches."""

    def span(device: str) -> range:
        origin = logs.origins.get(device, 0)
        return range(
            origin, origin + (len(logs.traces[device].label) if device in logs.traces else 0)
        )

    for event in events:
        if event["type"] == "aggregation":
            parts = []
            for part in event["contributions"]:
                own = span(part["device"])
                first, last = max(part["first"], own.start), min(part["last"], own.stop - 1)
                if first <= last:
                    count = min(part["count"], last - first + 1)
                    parts.append(
                        part
                        | {"first": first - own.start, "last": last - own.start, "count": count}
                    )
            yield event | {"contributions": parts}
        elif event["type"] in ("finding", "note") and (own := span(event.get("device") or "")):
            yield event | {key: max(event[key] - own.start, 0) for key in ("index", "since_index")}
        elif event["type"] not in ("drift", "stable", "joined", "founded") or not event.get(
            "device"
        ):
            yield event
        elif event.get("index") is None:
            if span(event["device"]):
                yield event
        elif event["index"] in (own := span(event["device"])):
            yield event | {"index": event["index"] - own.start}
