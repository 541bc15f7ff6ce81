"""What `run` and `demo` both do: play a scenario in view, write its folder, and sum it up."""

from typing import Any

import click

from driftbus_lab.cli._common import Common


def play(name: str, common: Common, pace: float | None = None, **choices: Any) -> None:
    """`choices` are the fields of `Trial` that `common` lacks."""
    from driftbus_lab.console import watching
    from driftbus_lab.report.measures import headline_text
    from driftbus_lab.report.overview import overview
    from driftbus_lab.run_folder import claim_folder
    from driftbus_lab.scenarios import load_scenario
    from driftbus_lab.trial import Trial, policy_label
    from driftbus_shared.sentences import Wording

    scenario = load_scenario(name)
    trial = Trial(
        scenario,
        seed=common.seed,
        policy=common.policy,
        detector=common.detector,
        hidden=common.hidden,
        learner=common.learner,
        transport=common.transport,
        **choices,
    )
    policy = policy_label(trial.spec())
    folder = claim_folder(common.out, scenario.name, common.overwrite)
    devices = len(scenario.schedule.timelines())
    with watching(scenario.name, Wording.of(scenario.data)) as observer:
        observer.pace, observer.report = pace, str(folder.absolute() / "report.html")
        if scenario.description:
            observer.say(scenario.description)
        observer.say(f"{devices} devices × {scenario.samples:,} samples, policy {policy}")
        outcome = trial.run(common.broker, observer)
    run = outcome.write(folder)
    click.echo(f"\n{headline_text(run)}")
    summary = overview(run)
    if summary.concerns:
        click.echo(summary.whom())
    click.echo(f"Report: {folder / 'report.html'}")
