import shlex
from pathlib import Path

import click

from driftbus_coordinator.cli._options import config_option, legal_name


@click.command("init")
@config_option
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="A name or address by which devices reach this server. Repeat it for several; bundles "
    "use the first.  [default: this machine's name]",
)
@click.option("--port", type=click.IntRange(1, 65535), help="The TLS port.  [default: 8883]")
@click.option("--bind", metavar="ADDRESS", help="Listen on this address only.")
@click.option("--fleet", callback=legal_name, metavar="NAME", help="Name of a new fleet.")
@click.option(
    "--spec",
    type=click.Path(path_type=Path),
    help="Make the configuration a copy of this file, with the logins added. The models that it "
    "starts from are copied too.",
)
@click.option(
    "--spec-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the initial_model of --spec is looked for.  [default: that file's folder]",
)
@click.option(
    "--broker-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for Mosquitto's files.  [default: mosquitto, beside the configuration]",
)
@click.option(
    "--plugin",
    type=click.Path(path_type=Path),
    help="Where the broker finds mosquitto_dynamic_security.so.  [default: as installed here]",
)
@click.option(
    "--internal-host",
    metavar="NAME",
    help="The name by which the coordinator reaches the broker.  [default: localhost]",
)
@click.option("--web-host", metavar="ADDRESS", help="web.host of a new or copied configuration.")
@click.option("--store", metavar="URL", help="coordinator.store of the copy that --spec makes.")
def command(
    config_path: Path,
    hosts: tuple[str, ...],
    port: int | None,
    bind: str | None,
    fleet: str | None,
    spec: Path | None,
    spec_dir: Path | None,
    broker_dir: Path | None,
    plugin: Path | None,
    internal_host: str | None,
    web_host: str | None,
    store: str | None,
) -> None:
    """Set up a server: certificates, accounts and the broker's configuration.

    Without a configuration, it starts one from an example. Running it again keeps every key and
    password, and remembers the earlier flags.
    """
    from driftbus_coordinator.deploy import broker_files, fleet_file, model_copy, setup

    if spec_dir and not spec:
        raise click.UsageError("--spec-dir needs --spec")
    models = model_copy.read_models(spec, spec_dir or spec.parent, config_path) if spec else None
    outcome = setup.initialise(
        config_path,
        fleet_file.draft(config_path, spec, fleet, web_host, store, models),
        hosts,
        models,
        port=port,
        bind=bind,
        broker_dir=broker_dir and broker_dir.absolute(),
        plugin=plugin and plugin.absolute(),
        internal_host=internal_host,
    )
    for change in outcome.changes or ["nothing to change"]:
        click.echo(change)
    click.echo(f"Devices of the fleet {outcome.fleet} connect to {outcome.settings.public}.")
    if outcome.restart:
        click.echo("If the broker is running, restart it.")
    elif outcome.changes and spec is None:
        broker = shlex.quote(str(outcome.settings.broker_dir / broker_files.CONFIG))
        flag = f"--config {shlex.quote(str(config_path))}"
        click.echo(f"\nDescribe your data in {config_path}. Then:\n  mosquitto -c {broker}")
        click.echo(f"  driftbus serve {flag}\n  driftbus enroll NAME {flag}")
    for warning in outcome.warnings:
        click.echo(f"warning: {warning}", err=True)
