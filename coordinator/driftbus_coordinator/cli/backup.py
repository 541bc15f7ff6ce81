from pathlib import Path

import click

from driftbus_coordinator.cli._options import config_option


@click.command("backup")
@click.argument("name", metavar="[FILE]", type=click.Path(), default=".")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@config_option
def command(name: str, overwrite: bool, config_path: Path) -> None:
    """Copy the store to the SQLite file FILE, while the coordinator runs or not.

    Without FILE, or if it is a folder, the copy is named after the fleet and the time. A FILE
    that ends in a slash is a folder, and is made if need be.
    """
    import time

    from driftbus_coordinator.config import load_config
    from driftbus_coordinator.storage.backup import back_up
    from driftbus_shared.errors import UserError

    config, file = load_config(config_path), Path(name)
    if name.endswith("/"):
        try:
            file.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make the folder {file}: {error.strerror}") from None
    if file.is_dir():
        file /= f"{config.fleet}-{time.strftime('%Y%m%d-%H%M%S')}.sqlite"
    clusters = back_up(config.coordinator, file, overwrite)
    click.echo(f"Wrote {file} (clusters: {clusters}).")
