import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from driftbus_coordinator.cli._options import config_option, legal_name
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically

if TYPE_CHECKING:
    from driftbus_coordinator.deploy.enrolment import Enrolment

_PIPE = Path("-")


@click.command("enroll")
@click.argument("names", metavar="[NAME]...", nargs=-1, callback=legal_name)
@config_option
@click.option(
    "--csv",
    "table",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also enrol every name in this file: one a line, or a column headed device, name or id.",
)
@click.option("--column", metavar="HEADING", help="The column of --csv that holds the names.")
@click.option("--observer", is_flag=True, help="An account that can only read the events.")
@click.option(
    "--out",
    type=click.Path(path_type=Path, allow_dash=True),
    help="Where to write; - pipes the bundle. With several names or --csv, a folder.  "
    "[default: NAME.bundle.json, NAME.observer/, or bundles/]",
)
def command(
    names: tuple[str, ...],
    config_path: Path,
    table: Path | None,
    column: str | None,
    observer: bool,
    out: Path | None,
) -> None:
    """Give devices accounts, and write their bundles for `edge-agent install`.

    The broker must be running. Enrolling a name again writes its bundle again, with the same
    password and the current spec.
    """
    from driftbus_coordinator.deploy.enrolment import Enrolment
    from driftbus_coordinator.deploy.name_list import read_names

    if not (names or table) or (column and not table):
        raise click.UsageError("give one or more names, or --csv FILE")
    wanted = list(dict.fromkeys([*names, *(read_names(table, column) if table else ())]))
    enrolment = Enrolment(config_path, observer)
    suffix = ".observer" if observer else ".bundle.json"
    if out == _PIPE and (observer or table or len(wanted) > 1):
        raise UserError("only one device's bundle can be piped: give --out a path")
    if out and not out.parent.is_dir():
        raise UserError(f"there is no folder {out.parent}")
    if table or len(wanted) > 1:
        _enroll_many(enrolment, wanted, out or Path("bundles"), suffix, observer)
    else:
        _enroll_one(enrolment, wanted[0], out or Path(wanted[0] + suffix), observer)
    if enrolment.settings.public.host in ("localhost", "127.0.0.1", "::1"):
        enrolment.warnings.append(
            f"only this machine can reach {enrolment.settings.public}. For others, run "
            "`driftbus init --host NAME` (in Compose, set DRIFTBUS_HOST) and enrol again"
        )
    for warning in enrolment.warnings:
        click.echo(f"warning: {warning}", err=True)


def _enroll_one(enrolment: "Enrolment", name: str, out: Path, observer: bool) -> None:
    if out != _PIPE:
        enrolment.check_destination(name, out)
    news = "enrolled" if enrolment.enroll([name]) else "already enrolled:"
    _write(enrolment, name, out, observer)
    click.echo(f"{news} {enrolment.username(name)}", err=True)
    if observer:
        click.echo(f"Its login is in {out}. The line above follows the events.", err=True)
    elif out != _PIPE:
        click.echo(f"Copy {out} to the device; it holds a password. There, run:")
        click.echo(f"  sudo edge-agent install {shlex.quote(f'./{out.name}')}")


def _enroll_many(
    enrolment: "Enrolment", names: list[str], folder: Path, suffix: str, observer: bool
) -> None:
    from driftbus_coordinator.deploy.site import private_folder

    if not folder.exists():
        private_folder(folder)
    elif not folder.is_dir():
        raise UserError(f"{folder} is not a folder: give another --out")
    for name in names:
        enrolment.check_destination(name, folder / (name + suffix))
    new = enrolment.enroll(names)
    for name in names:
        _write(enrolment, name, folder / (name + suffix), observer)
    click.echo(f"enrolled {len(new)}, already enrolled {len(names) - len(new)}", err=True)
    click.echo(f"Each has its {folder / f'NAME{suffix}'}, which holds a password.", err=True)


def _write(enrolment: "Enrolment", name: str, out: Path, observer: bool) -> None:
    if observer:
        click.echo(enrolment.write_observer(name, out))
    elif out == _PIPE:
        click.echo(enrolment.bundle(name).to_bytes(), nl=False)
    else:
        write_atomically(out, enrolment.bundle(name).to_bytes())
