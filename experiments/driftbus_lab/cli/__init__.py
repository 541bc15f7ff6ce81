"""The `driftbus-lab` command. Each module here is one subcommand."""

from driftbus_shared.cli import CommandFolder

main = CommandFolder("driftbus-lab", __name__, help="Run Driftbus experiments, on scenarios or your own logs.")
