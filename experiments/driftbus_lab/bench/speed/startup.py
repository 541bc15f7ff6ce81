"""How long `--help` takes, for each command and each of its subcommands."""

import importlib
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

import click

from driftbus_shared.errors import DriftbusError

COMMANDS = {
    "edge-agent": "driftbus_agent",
    "driftbus": "driftbus_coordinator",
    "driftbus-lab": "driftbus_lab",
}


def help_seconds(name: str, repeats: int = 5) -> dict[str, float]:
    """By command line: the median wall-clock time of a new process."""
    package = COMMANDS[name]
    return {
        " ".join([name, *words]): median(_time(package, words) for _ in range(repeats))
        for words in subcommands(importlib.import_module(f"{package}.cli").main)
    }


def subcommands(command: click.Command | None, *words: str) -> Iterator[tuple[str, ...]]:
    yield words
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from subcommands(command.get_command(context, word), *words, word)


def _time(package: str, words: tuple[str, ...]) -> float:
    command, start = [sys.executable, "-m", package, *words, "--help"], time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise DriftbusError(f"{' '.join(command)} failed: {done.stderr.strip()[-500:]}")
    return time.monotonic() - start
