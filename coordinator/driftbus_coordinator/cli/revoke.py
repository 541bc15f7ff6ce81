from pathlib import Path

import click

from driftbus_coordinator.cli._names import legal_name
from driftbus_coordinator.cli._options import config_option


@click.command("revoke")
@click.argument("name", callback=legal_name)
@config_option
@click.option("--observer", is_flag=True, help="NAME is an observer, not a device.")
def command(name: str, config_path: Path, observer: bool) -> None:
    """Disconnect a device at once, and keep it out.

    Its bundle is void for good. `driftbus enroll` lets it back in with a new password.
    """
    from driftbus_coordinator.deploy.enrolment import Enrolment

    enrolment = Enrolment(config_path, name, observer)
    click.echo(f"{'revoked' if enrolment.revoke() else 'already revoked:'} {enrolment.username}")
