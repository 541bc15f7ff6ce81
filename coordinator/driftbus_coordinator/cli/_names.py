"""The check of a fleet's, a device's or an observer's name on the command line."""

import re

import click

from driftbus_shared.topics import NAME_PATTERN


def legal_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(NAME_PATTERN, name):
        raise click.BadParameter(f"{name!r}: use 1 to 64 letters, digits, _ and -")
    return name
