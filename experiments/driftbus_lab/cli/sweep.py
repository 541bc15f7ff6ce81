"""`driftbus-lab sweep`"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from driftbus_lab.cli import _common
from driftbus_shared.errors import DriftbusError

if TYPE_CHECKING:
    from driftbus_lab.sweep.figures import Figures
    from driftbus_lab.sweep.folder import SweepFolder
    from driftbus_lab.trial import Trial

_EXPERIMENTS = ("sine1-abrupt", "sine2-recurring", "sine2-gradual", "circles", "mixed")


def _some_of(what: str, known: list[str]) -> Callable[[str], list[str]]:
    """Names with commas between them, or `all`."""
    one = _common.one_of(what, known)

    def names(value: str) -> list[str]:
        return known if value == "all" else [one(name.strip()) for name in value.split(",")]

    return names


@click.command()
@click.argument("scenarios", nargs=-1, metavar="[SCENARIO]...")
@click.option(
    "--policies", type=_some_of("policy", _common.POLICIES), help="Such as guarded,global; or all."
)
@click.option(
    "--detectors",
    type=_some_of("detector", _common.DETECTORS),
    help="Run retrain with each of these, such as ddm,mddm-g,none; or all.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 1000),
    default=3,
    show_default=True,
    help="How many seeds, counted from 0.",
)
@_common.noise_option
@_common.thesis_option
@_common.window_option
@_common.hidden_option
@_common.learner_option
@_common.transport_option("memory")
@click.option("--reports", is_flag=True, help="Keep each trial's run folder, with its plots.")
@click.option("--jobs", type=click.IntRange(min=1), help="Processes. Default: one per core.")
@click.option("--dask", metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
@_common.out_option
@click.option("--overwrite", is_flag=True, help="Start the sweep in --out again.")
def command(
    scenarios: tuple[str, ...],
    policies: list[str] | None,
    detectors: list[str] | None,
    seeds: int,
    reports: bool,
    jobs: int | None,
    dask: str | None,
    out: Path | None,
    overwrite: bool,
    **choices: Any,
) -> None:
    """Run scenarios × policies × detectors × seeds on all cores.

    Without a SCENARIO, it takes the five experiments of the staggered-drift thesis. Repeat the
    command with the same --out to resume it, or to add seeds, policies or scenarios.
    """
    from driftbus_agent.learning.learners import load_backend
    from driftbus_lab.scenarios import load_scenario
    from driftbus_lab.sweep import tables
    from driftbus_lab.sweep.folder import SweepFolder
    from driftbus_lab.sweep.grid import expand
    from driftbus_lab.trial import Trial

    names = dict.fromkeys(scenarios or _EXPERIMENTS)
    bases = [Trial(load_scenario(name), **choices) for name in names]
    trials = expand(bases, policies or (), detectors or (), range(seeds))
    if not dask:  # A missing extra is reported once, here, instead of by every trial.
        first = next(iter(trials.values()))
        load_backend(first.learner, first.spec())
    folder = SweepFolder(out, trials, overwrite)
    results = {name: done for name in trials if (done := folder.load(name, reports))}
    click.echo(f"{len(trials)} trials, {len(results)} already done, in {folder.path}")
    try:
        _run(trials, results, folder, reports, jobs, dask)
    except KeyboardInterrupt:
        click.echo(f"\nTo resume, repeat the command with --out {folder.path}", err=True)
        raise
    finally:
        finished = {name: (trials[name], results[name]) for name in trials if name in results}
        tables.write_tables(folder.path, finished)
    click.echo(f"\n{tables.markdown(finished, tables.BRIEF)}")
    click.echo(f"All figures: {folder.path / 'summary.md'}, summary.csv and trials.csv")
    if failed := len(trials) - len(results):
        raise DriftbusError(f"{failed} of {len(trials)} trials failed; resuming tries them again")


def _run(
    trials: dict[str, "Trial"],
    results: dict[str, "Figures"],
    folder: "SweepFolder",
    reports: bool,
    jobs: int | None,
    dask: str | None,
) -> None:
    from rich.console import Console

    from driftbus_lab.console import progress_bar
    from driftbus_lab.sweep.running import run_trials

    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    waiting = {name: trial for name, trial in trials.items() if name not in results}
    with progress_bar(console) as bar:
        task = bar.add_task("sweep", total=len(trials), completed=len(results))
        for name, figures, report, problem in run_trials(waiting, reports, jobs, dask):
            bar.advance(task)
            if figures is None:
                console.print(f"{name} failed: {problem}", style="red")
                continue
            folder.store(name, figures, report)
            results[name] = figures
            console.print(f"{len(results)}/{len(trials)} {name}")
