from pathlib import Path

import click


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
    from driftbus_agent.deploy.checks import Doctor
    from driftbus_agent.deploy.system import usual_config
    from driftbus_shared.checklist import Checklist

    checklist = Checklist()
    Doctor(load_config(config or usual_config()), checklist).examine()
    checklist.conclude()
