"""Options that several subcommands take."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    default="fleet.toml",
    show_default=True,
    envvar="DRIFTBUS_CONFIG",
    show_envvar=True,
    help="The fleet's configuration.",
)
