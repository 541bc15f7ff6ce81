"""What the three commands share: subcommand discovery, exit codes and log format."""

import logging
import os
import sys
from collections import Counter
from typing import Any

import click

from driftbus_shared.errors import DriftbusError, missing_extra
from driftbus_shared.plugins import Choices


class CommandFolder(click.Group):
    """A command whose subcommands are the modules of a package, each with a `command`.

    `--help` imports all of them, so they import anything heavy inside their functions.
    """

    def __init__(self, name: str, package: str, help: str) -> None:
        super().__init__(name, help=help, context_settings={"help_option_names": ["-h", "--help"]})
        self._commands = Choices("command", package)
        click.version_option(package_name="driftbus", prog_name=name)(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return self._commands.names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = self._commands.load(cmd_name).command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeated_options(ctx, name, command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            except ModuleNotFoundError as error:
                raise missing_extra(error) from None
        except BrokenPipeError:
            raise  # click ends quietly when the reader of our output has gone
        except (DriftbusError, OSError) as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(error.exit_code if isinstance(error, DriftbusError) else 1)


def _refuse_repeated_options(
    parent: click.Context, name: str | None, command: click.Command, args: list[str]
) -> None:
    """click would take the last value of an option that has room for one, and say nothing."""
    ctx = click.Context(command, parent, name, resilient_parsing=True, **command.context_settings)
    _, rest, given = command.make_parser(ctx).parse_args(list(args))
    for option, times in Counter(given).items():
        if not isinstance(option, click.Option) or times == 1 or option.multiple:
            continue
        if option.secondary_opts or not option.is_flag:
            names = " or ".join([max(option.opts, key=len), *option.secondary_opts])
            raise click.UsageError(f"{names} is given {times} times. Give it once.", ctx)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        _refuse_repeated_options(ctx, rest[0], inner, rest[1:])


def start_logging() -> None:
    """Log to standard error, one line per record. journald adds its own timestamps."""
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(
        stream=sys.stderr,
        level=logging.INFO,
        format=f"{stamp}%(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S",
    )
