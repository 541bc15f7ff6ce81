"""The check of a fleet's, a device's or an observer's name on the command line."""

import re

import click

from driftbus_shared.topics import NAME_PATTERN, NAME_RULE


def legal_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(NAME_PATTERN, name):
        raise click.BadParameter(f"{name!r}: {NAME_RULE}")
    return name


def legal_names(
    context: click.Context, parameter: click.Parameter, names: tuple[str, ...]
) -> tuple[str, ...]:
    for name in names:
        legal_name(context, parameter, name)
    return names
