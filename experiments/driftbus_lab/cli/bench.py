"""`driftbus-lab bench`: each module of `driftbus_lab.bench` is one benchmark."""

from driftbus_shared.cli import CommandFolder

command = CommandFolder(
    "bench", "driftbus_lab.bench", help="Measure Driftbus against its stated targets."
)
