"""The `driftbus` command. Each module here is one subcommand."""

from driftbus_shared.cli import CommandFolder

main = CommandFolder("driftbus", __name__, help="Run and operate a Driftbus fleet.")
