"""What `run` and `demo` both do: play a scenario in view, write its folder, and sum it up."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from driftbus_lab.cli._common import Common


def play(
    name: str, common: Common, pace: float | None = None, *, demo: bool = False, **choices: Any
) -> None:
    """`choices` are the fields of `Trial` that `common` lacks. A `demo` keeps its page up at the
    end, and shows the evidence of one finding."""
    from driftbus_lab.console import watching
    from driftbus_lab.report.measures import headline_text
    from driftbus_lab.report.overview import overview
    from driftbus_lab.run_folder import claim_folder
    from driftbus_lab.scenarios import load_scenario
    from driftbus_lab.trial import Trial, policy_label
    from driftbus_shared.sentences import Wording

    scenario = load_scenario(name)
    scenario = scenario.model_copy(update={"privacy": common.privacy_over(scenario.privacy)})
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
        observer.holds_page = demo
        if scenario.description:
            observer.say(scenario.description)
        observer.say(f"{devices} devices × {scenario.samples:,} samples, policy {policy}")
        outcome = trial.run(common.broker, observer)
    run = outcome.write(folder)
    click.echo(f"\n{headline_text(run)}")
    summary = overview(run)
    if summary.concerns:
        click.echo(summary.whom())
    for line in _evidence(outcome.record.events) if demo else ():
        click.echo(line)
    click.echo(f"Report: {folder / 'report.html'}")


def _evidence(events: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Of the open finding that has the fullest curve."""
    from driftbus_coordinator.observe.finding_text import curve_lines
    from driftbus_shared.finding_events import pair
    from driftbus_shared.sentences import alert_text, peers_text

    found = [view.last for view in pair(events) if view.is_open and "curve" in view.last]
    if found:
        one = max(found, key=lambda event: len(event["curve"]["values"]))
        yield f"\nFinding {one['finding']}, {alert_text(one)}."
        yield f"Meanwhile {peers_text(one.get('peers'))}. The deviation, in times its limit:"
        yield from curve_lines(one["curve"], one["since_index"])
        yield ""
