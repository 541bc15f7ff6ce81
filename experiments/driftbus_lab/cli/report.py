"""`driftbus-lab report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from driftbus_lab.cli._common import overwrite_option
from driftbus_shared.errors import UserError

if TYPE_CHECKING:
    from driftbus_shared.spec import Task

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(short_help="Rebuild a run's report, or score real agents' logs.")
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--events",
    type=_FILE,
    help="The coordinator's events, as JSON lines or from mosquitto_sub -v. "
    "Default: DIR/events.jsonl.",
)
@click.option("--truth", type=_FILE, help="An exported scenario's truth. Default: DIR/truth.json.")
@click.option(
    "--task",
    type=click.Choice(["binary", "multiclass", "regression", "angle"]),
    help="An angle is a regression that is scored around the circle. Default: inferred from the "
    "logs, but never an angle.",
)
@click.option("--fleet", metavar="NAME", help="Needed if the events are of several fleets.")
@click.option(
    "--window",
    type=click.IntRange(0),
    metavar="N",
    help="Count an alarm as a hit only within N samples of its drift.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where to write. Default: a new folder under runs/, or DIR when only rebuilding.",
)
@overwrite_option
def command(
    folder: Path,
    events: Path | None,
    truth: Path | None,
    task: 'Task | Literal["angle"] | None',
    fleet: str | None,
    window: int | None,
    out: Path | None,
    overwrite: bool,
) -> None:
    """Rebuild the report of the run in DIR, or score the prediction logs in DIR.

    A prediction log is a CSV file with the columns device,index,label,prediction,cluster. Logs,
    and a run that is scored anew with --truth or --window, are written as a new run folder.
    """
    from driftbus_lab.report import write_report
    from driftbus_lab.report.measures import headline_text
    from driftbus_lab.report.overview import overview
    from driftbus_lab.run_folder import save
    from driftbus_lab.run_folder.claim import claim_folder, release
    from driftbus_lab.run_folder.loading import load_run
    from driftbus_lab.run_folder.real_fleet import find_logs, score_logs

    def note(text: str) -> None:
        click.echo(f"note: {text}", err=True)

    title, is_run = folder.resolve().name, (folder / "summary.json").exists()
    if is_run:
        if events or task or fleet:
            raise UserError(f"--events, --task and --fleet are for logs, and {folder} holds a run")
        run = load_run(folder, note, window, truth)
    else:
        logs = find_logs(folder)
        events, truth = (
            events or _present(folder / "events.jsonl"),
            truth or _present(folder / "truth.json"),
        )
        if events is None and truth:
            raise UserError(
                f"scoring against {truth} needs the coordinator's events: give --events"
            )
        if events is None:
            note(f"{folder} has no events.jsonl, so only the predictions are scored; see --events")
        if out and out.resolve() in {
            path.resolve().parent for path in (*logs, events, truth) if path
        }:
            raise UserError(f"{out} holds files that are to be scored. Choose another --out")
        run = score_logs(
            title, logs, events, note, truth_file=truth, task=task, fleet=fleet, window=window
        )
    if window is not None and run.truth is None:
        raise UserError("--window needs the true drifts: give --truth")

    if is_run and (out, truth, window) == (None, None, None):
        target = claim_folder(folder, title, overwrite=True)
        try:
            write_report(target, run)
        finally:
            release(target)
    else:
        target = claim_folder(out, title, overwrite)
        save(target, run)
    click.echo(headline_text(run))
    click.echo(overview(run).whom())
    click.echo(f"Report: {target / 'report.html'}")


def _present(path: Path) -> Path | None:
    return path if path.exists() else None
