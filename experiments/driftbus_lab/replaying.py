"""Replaying logs through a fleet, as `driftbus-lab replay` does."""

import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from driftbus_lab.cli._common import Common
from driftbus_lab.compare import compare
from driftbus_lab.compare.ranking import measures, ranking
from driftbus_lab.console import watching
from driftbus_lab.fleet import run_fleet
from driftbus_lab.logs import Logs, Request, load_logs
from driftbus_lab.plan import Plan, Record
from driftbus_lab.run_folder import claim_folder, write_run
from driftbus_lab.scoring.prediction import quality
from driftbus_shared.spec import FleetSpec

FLEET = "replay"


def replay(request: Request, common: Common, label_delay: int, comparing: bool) -> None:
    folder = claim_folder(common.out, FLEET, common.overwrite)
    logs = load_logs(request)
    for line in logs.describe():
        click.echo(line)
    spec = common.apply(FleetSpec(fleet=FLEET, data=logs.data))
    plan = Plan(spec, logs.streams, common.seed, common.learner, label_delay=label_delay)

    def run(name: str, plan: Plan, events: bool = False) -> Record:
        with watching(name, events) as observer:
            return run_fleet(plan, common.transport, common.broker, observer)

    record = run(spec.policy.name, plan, events=True)
    comparison = compare(plan, run, record) if comparing else None
    names = [path.name for path in request.files]
    write_run(
        folder,
        plan,
        record,
        title=", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more",
        rejected=logs.rejected,
        comparison=comparison,
        config={
            "transport": common.transport,
            "files": request.files,
            "device_column": request.device_column,
            "renamed_devices": logs.renamed,
            "reading": request.options.model_dump(exclude_defaults=True),
            "encoding": asdict(logs.counts),
        },
    )
    _write_rejected(folder / "rejected.txt", logs)

    task = spec.data.task
    if comparison:
        click.echo(f"\n{ranking(comparison, task)}\n\n{textwrap.fill(comparison.verdict, 100)}\n")
    else:
        result = measures(quality(record.traces.values(), task), task)
        scores = ", ".join(f"{name} {value}" for name, value in result.items())
        click.echo(f"Result: {scores}. Clusters: {len(record.clusters)}")
    if logs.rejected:
        click.echo(f"Rejected rows: {logs.rejected:,}, see {folder / 'rejected.txt'}")
    click.echo(f"Report: {folder / 'report.html'}")


def _write_rejected(path: Path, logs: Logs) -> None:
    path.unlink(missing_ok=True)
    if logs.rejected:
        more = logs.rejected - len(logs.problems)
        lines = logs.problems + [f"and {more:,} more"] * (more > 0)
        path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")
