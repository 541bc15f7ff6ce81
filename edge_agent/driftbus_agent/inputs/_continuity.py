"""Carrying the last time over a restart, and from one table of an input to the next.

In the hour that comes twice when summer time ends, only the row before says which one is meant.
"""

from collections.abc import Iterator

from driftbus_agent.formats import Row, Table
from driftbus_agent.serving.pipeline import SamplePipeline


def last_time(pipeline: SamplePipeline) -> tuple[float | None, float]:
    """The time of the device's newest sample, and the usual step between two."""
    timeline = pipeline.agent.timeline
    return timeline.newest, timeline.usual_step


class Continuity:
    def __init__(self, pipeline: SamplePipeline) -> None:
        self._last = last_time(pipeline)

    def rows(self, table: Table, after: int = 0) -> Iterator[Row]:
        """All of the table's rows. Those up to the line `after` have been used before."""
        if not after:
            table.times.resume(*self._last)
        for row in table:
            if row.line == after:
                table.times.resume(*self._last)
            elif row.line > after and table.times.latest[0] is not None:
                self._last = table.times.latest
            yield row
