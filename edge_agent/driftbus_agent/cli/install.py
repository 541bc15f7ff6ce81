import math
import shlex
from pathlib import Path
from typing import BinaryIO

import click

from driftbus_shared.errors import UserError


@click.command("install")
@click.argument("bundle_file", metavar="BUNDLE", type=click.File("rb"))
@click.option(
    "--input",
    "samples",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="The file of samples to follow, or a serial port or pipe to read.  "
    "[default: /var/spool/edge-agent/samples.csv]",
)
@click.option("--rate", type=float, help="Read --input once, at this many rows per second.")
@click.option("--baud", type=int, help="The speed of the serial port in --input.")
@click.option("--broker", metavar="URL", help="Reach the broker here, not where the bundle says.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Only write a configuration into this folder: no root, no systemd.",
)
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Install into the system image mounted here.",
)
@click.option("--no-start", is_flag=True, help="Enable the service, but do not start it now.")
def command(
    bundle_file: BinaryIO,
    samples: Path | None,
    rate: float | None,
    baud: int | None,
    broker: str | None,
    folder: Path | None,
    root: Path | None,
    no_start: bool,
) -> None:
    """Set up this device and its systemd service from a bundle (- reads standard input).

    Installing a newer bundle replaces the password, the CA and the spec. It keeps agent.toml and
    all that the device has learned.
    """
    from driftbus_agent.config import load_config
    from driftbus_agent.deploy import configuration, system
    from driftbus_agent.inputs.file import FileInput
    from driftbus_shared.broker import BrokerSettings
    from driftbus_shared.bundle import read_bundle
    from driftbus_shared.config import parse

    if folder and root:
        raise UserError("give --dir or --root, not both")
    if rate is not None and not (samples and 0 < rate < math.inf):
        raise UserError("--rate needs --input, and a number above 0")
    if baud is not None:
        if not samples:
            raise UserError("--baud needs --input")
        parse({"kind": "file", "path": samples, "baud": baud}, FileInput, "--baud")
    bundle = read_bundle(bundle_file.read(), getattr(bundle_file, "name", "standard input"))
    if broker:
        values = {"url": broker, "ca_file": configuration.CA}
        url = ",".join(str(n.address) for n in parse(values, BrokerSettings, "--broker").nodes())
        bundle = bundle.model_copy(update={"url": url})
    samples = samples and samples.absolute()

    if folder:
        host = None
        source = samples or Path("samples.csv")
        layout = configuration.Layout(folder, Path("state"), source, rate, baud)
    else:
        if samples:
            system.check_visible(samples)
        host = system.System(root or Path("/"))
        source = samples or system.SAMPLES
        layout = configuration.Layout(host.config_dir, system.STATE_DIR, source, rate, baud)
    configuration.check(bundle, layout.folder)
    if host:
        host.add_user(samples)
    config = layout.folder / configuration.CONFIG
    if configuration.write(bundle, layout):
        click.echo(f"wrote {config} for {bundle.device}, which reads {layout.samples}")
    else:
        click.echo(f"kept {config}, and replaced the password, the CA and the spec beside it")
        for setting in configuration.differences(bundle, layout.folder):
            click.echo(f"warning: to use this bundle, set {setting} there", err=True)
        if samples:
            click.echo("warning: --input only applies to a new agent.toml; edit [input]", err=True)

    if host is None:
        click.echo(f"To start: edge-agent run --config {shlex.quote(str(config))}")
        return
    host.install(getattr(load_config(config).input, "path", None))
    if host.booted and not no_start:
        host.start()
        click.echo("The edge-agent service is running. To check it: sudo edge-agent doctor")
    else:
        click.echo("The edge-agent service is enabled, and starts at the next boot.")
