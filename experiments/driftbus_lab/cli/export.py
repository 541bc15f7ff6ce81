"""`driftbus-lab export`"""

from pathlib import Path
from typing import Any

import click

from driftbus_lab.cli import _common
from driftbus_shared.errors import UserError


@click.command()
@click.argument("scenario")
@_common.policy_option
@_common.detector_option
@_common.hidden_option
@_common.noise_option
@_common.thesis_option
@_common.seed_option
@click.option(
    "--broker",
    metavar="URL",
    default="mqtt://127.0.0.1:1883",
    show_default=True,
    help="The broker to name in the configuration files.",
)
@_common.out_option
@_common.overwrite_option
def command(scenario: str, broker: str, out: Path | None, overwrite: bool, **choices: Any) -> None:
    """Write a scenario as one CSV file per device, to play on real devices.

    The folder also gets the configuration files, the true drifts, and the scenario's own file as
    a start for one of yours.
    """
    from driftbus_lab.choices import ORACLE
    from driftbus_lab.run_folder import claim_folder
    from driftbus_lab.scenarios import build, load_scenario, scenario_path
    from driftbus_lab.scenarios.export import export
    from driftbus_shared.broker import BrokerSettings
    from driftbus_shared.config import parse

    parse({"url": broker}, BrokerSettings, "--broker")
    loaded = load_scenario(scenario)
    plan, truth = build(loaded, **choices)
    if plan.spec.policy.name == ORACLE:
        raise UserError("the oracle runs only in the lab, since real devices are told no concepts")
    folder = claim_folder(out, f"{loaded.name}-export", overwrite)
    export(folder, plan, truth, broker)
    (folder / "scenario.toml").write_bytes(scenario_path(scenario).read_bytes())
    click.echo(
        f"Wrote {len(plan.streams)} devices × {loaded.samples:,} samples to {folder}\n"
        f"On the server:  driftbus serve --config {folder / 'fleet.toml'}\n"
        f"On each device: edge-agent run --config {folder / 'devices' / 'NAME' / 'agent.toml'}"
    )
