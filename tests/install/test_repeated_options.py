"""No command takes the last of two values for one option."""

import click
import pytest
from click.testing import CliRunner

from driftbus_agent.cli import main as agent
from driftbus_coordinator.cli import main as coordinator
from driftbus_lab.cli import main as lab


def options(command, path=()):
    yield from ((path, one) for one in command.params if isinstance(one, click.Option))
    if isinstance(command, click.Group):
        ctx = click.Context(command)
        for name in command.list_commands(ctx):
            yield from options(command.get_command(ctx, name), (*path, name))


@pytest.mark.parametrize("main", [agent, coordinator, lab], ids=lambda main: main.name)
def test_every_option_with_one_value_is_refused_twice(main):
    single = [(path, one) for path, one in options(main) if not (one.multiple or one.is_flag)]
    assert len(single) > 5
    for path, option in single:
        first, second = ([option.opts[0], *value * option.nargs] for value in "12")
        result = CliRunner().invoke(main, [*path, *first, *second, "--help"])
        assert result.exit_code == 2 and "is given 2 times" in result.output, (path, option)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--target=b", "--target is given 2 times"),
        ("--header --no-header", "--header or --no-header is given 2 times"),
        ("--range x=0:1 --range X=0:2", "--range is given twice for 'x'"),
        ("--missing 1 --missing 2 --compare --compare --time --target", "cannot read"),
    ],
)
def test_what_contradicts_itself_is_refused_and_nothing_else(tmp_path, flags, words):
    given = ["replay", str(tmp_path / "no.csv"), "--out", str(tmp_path / "run"), "--target", "a"]
    result = CliRunner().invoke(lab, [*given, *flags.split()])
    assert result.exit_code == 2 and words in result.output
