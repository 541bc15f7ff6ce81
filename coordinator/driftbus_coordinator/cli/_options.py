"""Options that several subcommands take."""

import contextlib
import re
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from driftbus_shared.topics import NAME_PATTERN, NAME_RULE

_LONGEST_NOTE = 500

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


def legal_name(_: click.Context, __: click.Parameter, given: Any) -> Any:
    """Checks a fleet's, a device's or an observer's name, or each of several."""
    for name in [given] if isinstance(given, str) else given or ():
        if not re.fullmatch(NAME_PATTERN, name):
            raise click.BadParameter(f"{name!r}: {NAME_RULE}")
    return given


def seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    from driftbus_shared.durations import parse_seconds

    try:
        return None if text is None else parse_seconds(text)
    except ValueError as error:
        raise click.BadParameter(f"{text!r}: {error}") from None


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    from driftbus_shared.durations import parse_seconds

    if text is None:
        return None
    with contextlib.suppress(ValueError):
        return time.time() - parse_seconds(text)
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    raise click.BadParameter(f"{text!r}: expected an age such as 2h, or a time: 2026-01-31 14:00")


def _note(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text and len(text) > _LONGEST_NOTE:
        raise click.BadParameter(f"use at most {_LONGEST_NOTE} characters")
    return text


note_option = click.option("--note", callback=_note, help="Why, for whoever looks next.")
devices_option = click.option(
    "--device", "devices", multiple=True, metavar="NAME", help="Of this device. * matches any text."
)
clusters_option = click.option(
    "--cluster", "clusters", multiple=True, type=int, metavar="ID", help="About this cluster."
)
since_option = click.option(
    "--since", callback=_moment, metavar="WHEN", help='An age such as 2h, or "2026-01-31 14:00".'
)
until_option = click.option("--until", callback=_moment, metavar="WHEN", help="Like --since.")
