"""Standard input. Its answers go to standard output, so the agent works as a filter."""

import os
import threading
from dataclasses import replace
from typing import BinaryIO, ClassVar, cast

from driftbus_agent.inputs._senders import Sender
from driftbus_agent.inputs._tables import Continuity, Rows, TableInput
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_shared.spec import DataSpec


class StdinInput(TableInput):
    default_answers: ClassVar[str | None] = "-"

    def check(self, data: DataSpec | None = None) -> str:
        return "standard input is read when the agent runs"

    def rows(self, pipeline: SamplePipeline, stop: threading.Event) -> Rows:
        """It cannot be read again, so under a new spec it goes on as a table with the old header.

        `os.read`, since a thread that waits inside `sys.stdin` makes the interpreter's exit fail.
        """
        sender = Sender(iter(lambda: os.read(0, 2**16), b""), pipeline, may_cut=False)
        header: tuple[str, ...] = ()
        times, table = Continuity(pipeline), None
        while sender.wait() or table is None:  # an empty input is refused
            columns = replace(sender.columns, inherited=header)
            table = self.open(cast(BinaryIO, sender), "standard input", pipeline, columns)
            yield from ((row, None) for row in times.rows(table))
            header = table.records.header()


INPUT = StdinInput
