"""Replaying logs through a fleet, as `driftbus-lab replay` does."""

import textwrap
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import click

from driftbus_lab.cli._common import Common
from driftbus_lab.compare import compare
from driftbus_lab.console import watching
from driftbus_lab.fleet import run_fleet
from driftbus_lab.forking import usable_cores
from driftbus_lab.history_choice import choose_history, describe, with_history
from driftbus_lab.logs import Logs, Request, load_logs
from driftbus_lab.logs.survey import needs_target
from driftbus_lab.plan import Plan, Record
from driftbus_lab.report import measures
from driftbus_lab.report.overview import overview
from driftbus_lab.run_folder import claim_folder, write_run
from driftbus_lab.run_folder.fleet_files import write_fleet
from driftbus_shared.config import parse
from driftbus_shared.durations import parse_duration
from driftbus_shared.errors import UserError
from driftbus_shared.spec import FleetSpec, HealthSpec, HistorySpec

FLEET = "replay"
_FEWEST_ROWS, _FEWEST_BYTES = 20_000, 1_000_000
"""Less than this is not worth a second process."""


@dataclass(frozen=True)
class ReplayOptions:
    label_delay: int | str = 0
    label_every: int = 1
    sensitivity: Literal["low", "normal", "high"] = "normal"
    confirm: int | str = HealthSpec().confirm
    history: Literal["auto", "on", "off"] = "auto"
    compare: bool = False


def replay(request: Request, common: Common, options: ReplayOptions) -> None:
    if not request.target:
        _refuse_learning_flags(common, options)
    settings = {"sensitivity": options.sensitivity, "confirm": options.confirm}
    health = parse(settings, HealthSpec, "wrong option")
    folder = claim_folder(common.out, FLEET, common.overwrite)
    logs = load_logs(request, _cores_for_files(request))
    for line in logs.describe():
        click.echo(line)
    plan = _plan(logs, health, common, options)
    spec = plan.spec

    def run(name: str, plan: Plan) -> Record:
        with watching(name) as observer:
            observer.report = str(folder.absolute() / "report.html")
            return run_fleet(plan, common.transport, common.broker, observer, cores_for(plan))

    record = run(spec.policy.name if spec.data.target else "monitoring", plan)
    comparison = compare(plan, run, record) if options.compare else None
    names = [path.name for path in request.files]
    write_fleet(folder, spec, record)
    written = write_run(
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
            "left_out_columns": [*logs.lacking, *logs.not_numbers, *logs.clocks],
            "reading": request.options.model_dump(exclude_defaults=True),
            "encoding": asdict(logs.counts),
        },
    )
    _write_rejected(folder / "rejected.txt", logs)

    if comparison:
        click.echo(f"\n{measures.comparison(written).text()}")
        click.echo(f"{textwrap.fill(comparison.verdict, 100)}\n")
    else:
        click.echo(measures.headline_text(written))
    if record.uninformed:
        click.echo(
            f"Uninformed answers: {record.uninformed:,}, given before a device had a label or a "
            "model from the fleet. They are scored too."
        )
    click.echo(overview(written).text())
    if logs.rejected:
        click.echo(f"Rejected rows: {logs.rejected:,}, see {folder / 'rejected.txt'}")
    click.echo(f"Fleet:  {folder / 'fleet.toml'}")
    click.echo(f"Report: {folder / 'report.html'}")


def cores_for(plan: Plan) -> int:
    """torch, or a plug-in's learner, may have threads that do not survive a fork."""
    rows = sum(len(stream.y) for stream in plan.streams.values())
    forkable = plan.learner in ("auto", "numpy", "numba")
    return usable_cores() if forkable and rows >= _FEWEST_ROWS else 1


def _cores_for_files(request: Request) -> int:
    size = sum(path.stat().st_size for path in request.files if path.is_file())
    return usable_cores() if size >= _FEWEST_BYTES else 1


def _refuse_learning_flags(common: Common, options: ReplayOptions) -> None:
    """The policy `local` still means something: the devices share nothing."""
    given = {
        "--compare": options.compare,
        "--label-delay": options.label_delay,
        "--label-every": options.label_every > 1,
        "--history on": options.history == "on",
        f"--policy {common.policy}": common.policy not in (None, "guarded", "local"),
        "--detector": common.detector,
        "--hidden": common.hidden is not None,
        "--learner": common.learner != "auto",
    }
    if flag := next((flag for flag, value in given.items() if value), None):
        raise needs_target(flag)


def _plan(logs: Logs, health: HealthSpec, common: Common, options: ReplayOptions) -> Plan:
    if parse_duration(health.confirm).seconds and not logs.data.time:
        raise UserError(
            f"--confirm {health.confirm} needs the rows' times: name their column with --time, "
            "or give a number of rows"
        )
    plan = Plan(
        common.apply(FleetSpec(fleet=FLEET, data=logs.data, health=health)),
        logs.streams,
        common.seed,
        common.learner,
        label_delay=options.label_delay,
        label_every=options.label_every,
    )
    if not logs.data.target:
        return plan
    if options.history == "auto":
        plan = with_history(plan, choose_history(plan, cores_for(plan)))
    elif options.history == "on":
        plan = with_history(plan, HistorySpec())
        parse(plan.spec.model_dump(), FleetSpec, "--history on")
    how = " (by a trial on the first rows; --history sets it)" * (options.history == "auto")
    click.echo(f"History: {describe(plan.spec.data)}{how}")
    return plan


def _write_rejected(path: Path, logs: Logs) -> None:
    path.unlink(missing_ok=True)
    if logs.rejected:
        more = logs.rejected - len(logs.problems)
        lines = logs.problems + [f"and {more:,} more"] * (more > 0)
        path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")
