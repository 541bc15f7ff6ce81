"""The `driftbus-lab` command. Each module here is one subcommand."""

from driftbus_shared.cli import CommandFolder

main = CommandFolder("driftbus-lab", __name__, help="Run experiments on scenarios or on your logs.")
