from pathlib import Path

import click

from driftbus_coordinator.cli._options import config_option, legal_name


@click.command("revoke")
@click.argument("names", metavar="NAME...", nargs=-1, callback=legal_name, required=True)
@config_option
@click.option("--observer", is_flag=True, help="NAME is an observer, not a device.")
def command(names: tuple[str, ...], config_path: Path, observer: bool) -> None:
    """Disconnect devices at once, and keep them out.

    A revoked device's bundle is void for good. `driftbus enroll` lets it back in with a new
    password.
    """
    from driftbus_coordinator.deploy.enrolment import Enrolment

    enrolment, wanted = Enrolment(config_path, observer), list(dict.fromkeys(names))
    cut_off = enrolment.revoke(wanted)
    for name in wanted:
        news = "revoked" if name in cut_off else "already revoked:"
        click.echo(f"{news} {enrolment.username(name)}")
    for warning in enrolment.warnings:
        click.echo(f"warning: {warning}", err=True)
