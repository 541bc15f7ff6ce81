from pathlib import Path

import click

from driftbus_shared.errors import UserError

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red", "skip": None}


@click.command("doctor")
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: agent.toml if there is one here, else /etc/edge-agent/agent.toml]",
)
def command(config: Path | None) -> None:
    """Check all that the agent needs, and say what to fix.

    It is safe beside a running agent. Exits 2 if a check fails.
    """
    from driftbus_agent.config import load_config
    from driftbus_agent.deploy.checks import Doctor, Finding
    from driftbus_agent.deploy.configuration import CONFIG
    from driftbus_agent.deploy.system import CONFIG_DIR

    failed = []

    def show(finding: Finding) -> None:
        verdict = click.style(f"{finding.verdict:4}", fg=_COLOURS[finding.verdict])
        click.echo(f"{verdict}  {finding.check:15}  {finding.text}")
        if finding.verdict == "FAIL":
            failed.append(finding.check)

    config = config or (Path(CONFIG) if Path(CONFIG).exists() else CONFIG_DIR / CONFIG)
    Doctor(load_config(config), show).examine()
    if failed:
        raise UserError(f"to fix: {', '.join(failed)}")
