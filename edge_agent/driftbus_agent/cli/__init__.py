"""The `edge-agent` command. Each module here is one subcommand."""

from driftbus_shared.cli import CommandFolder

main = CommandFolder("edge-agent", __name__, help="Run and look after a Driftbus device.")
