import shlex
from pathlib import Path

import click

from driftbus_coordinator.cli._names import legal_name
from driftbus_coordinator.cli._options import config_option
from driftbus_shared.errors import UserError


@click.command("enroll")
@click.argument("name", callback=legal_name)
@config_option
@click.option("--observer", is_flag=True, help="An account that can only read the events.")
@click.option(
    "--out",
    type=click.Path(path_type=Path, allow_dash=True),
    help="Where to write; - pipes the bundle.  [default: NAME.bundle.json, or NAME.observer/]",
)
def command(name: str, config_path: Path, observer: bool, out: Path | None) -> None:
    """Give a device an account, and write its bundle for `edge-agent install`.

    The broker must be running. Enrolling a name again writes its bundle again, with the same
    password and the current spec.
    """
    from driftbus_coordinator.deploy.enrolment import Enrolment
    from driftbus_shared.files import write_atomically

    enrolment = Enrolment(config_path, name, observer)
    out = out or Path(f"{name}.observer" if observer else f"{name}.bundle.json")
    piped = out == Path("-")
    if piped and observer:
        raise UserError("an observer's login is a folder: give --out a path")
    if not piped:
        enrolment.check_destination(out)
    news = "enrolled" if enrolment.enroll() else "already enrolled:"
    click.echo(f"{news} {enrolment.username}", err=True)
    if observer:
        line = enrolment.write_observer(out)
        click.echo(f"Its login is in {out}. To follow the events:", err=True)
        click.echo(line)
    elif piped:
        click.echo(enrolment.bundle().to_bytes(), nl=False)
    else:
        write_atomically(out, enrolment.bundle().to_bytes())
        click.echo(f"Copy {out} to the device; it holds a password. There, run:")
        click.echo(f"  sudo edge-agent install {shlex.quote(f'./{out.name}')}")
    if enrolment.settings.public.host in ("localhost", "127.0.0.1", "::1"):
        click.echo(
            f"warning: only this machine can reach {enrolment.settings.public}. For others, run "
            "`driftbus init --host NAME` (in Compose, set DRIFTBUS_HOST) and enrol again",
            err=True,
        )
