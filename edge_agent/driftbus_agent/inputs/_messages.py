"""What the inputs that take messages have in common: from a message's points to samples."""

import logging
import time
from collections.abc import Iterator
from typing import TypeAlias, cast

from pydantic import field_validator

from driftbus_agent.formats.joining import Joined, Joiner
from driftbus_agent.formats.json_lines import pick
from driftbus_agent.formats.messages import FORMATS, Message, Point, points_in
from driftbus_agent.formats.names import shown
from driftbus_agent.formats.numbers import UnreadableError
from driftbus_agent.formats.options import ValueOptions
from driftbus_agent.formats.times import TimeColumn
from driftbus_agent.inputs import Input, last_time
from driftbus_agent.serving.clock import wall_clock
from driftbus_agent.serving.pipeline import Rejected, SamplePipeline, Values

log = logging.getLogger(__name__)

Sample: TypeAlias = tuple[Values, float | None]

_MAX_SERIES = 1000
_JITTER = 0.5
"""Seconds by which a broker and a busy device may delay a reading."""
_UNSET = 2**28
"""A gateway that has yet to learn the time counts from 1970, and stays below this."""


class MessageInput(Input):
    """`join` says whether a JSON object that lacks features waits for them. None: find out."""

    format: str = "auto"
    join: bool | None = None

    @field_validator("format")
    @classmethod
    def _known_message_format(cls, name: str) -> str:
        if name != "auto" and name not in FORMATS:
            raise ValueError(f"expected one of auto, {', '.join(FORMATS.names())}")
        return name


class Gateway:
    """Gives the values of each sample and its time, or else why a point cannot be used.

    With `scattered`, messages come from several topics, so a JSON object may be part of a sample.
    """

    def __init__(self, source: MessageInput, pipeline: SamplePipeline, scattered: bool) -> None:
        self.joining = False
        """Whether the last message held readings, and not one whole sample."""
        self._source, self._pipeline = source, pipeline
        self._scattered = scattered if source.join is None else source.join
        self._begin()

    @property
    def pending(self) -> bool:
        return self._joiner.pending

    def read(self, payload: bytes, topic: str = "") -> Iterator[Sample | str]:
        if self._pipeline.columns is not self._columns:
            self._begin()
        self.joining = False
        try:
            points = list(points_in(Message(payload, topic, wall_clock()), self._source.format))
        except UnreadableError as error:
            points = [str(error)]
        self.joining = len(points) != 1
        for point in points:
            try:
                yield from [point] if isinstance(point, str) else self._take(point)
            except (Rejected, UnreadableError) as error:
                yield str(error)

    def close(self) -> Iterator[Sample]:
        """The readings so far, as a sample."""
        return map(self._sample, self._joiner.close())

    def _begin(self) -> None:
        data = self._pipeline.data
        self._columns, self._names = self._pipeline.columns, data.columns
        self._needed = {*data.sources} - {*data.optional}
        options = self._source.completed(data.reading)
        # A time column has the format for itself, and a gateway's count shows its unit by its size.
        form = options.time_format if "%" in (options.time_format or "") and not data.time else None
        self._times = TimeColumn(
            ValueOptions(timezone=options.timezone, date_order=options.date_order, time_format=form)
        )
        self._times.counted = True
        self._times.resume(*last_time(self._pipeline))
        self._joiner = Joiner(
            self._names, data.target, self._columns.settings, options.hold, live=True
        )
        self._last: tuple[float | None, set[str]] = None, set()
        """The time and the columns of the last point."""
        self._series: dict[str, str | None] = {}
        self._units: dict[str, str] = {}
        self._whole: set[str] = set()
        """The series that have sent whole samples. A part from one of them has lost a reading."""

    def _take(self, point: Point) -> Iterator[Sample]:
        pipeline, data = self._pipeline, self._pipeline.data
        alone = point.record and not self._scattered
        values = pipeline.read(point.cells, strict=alone)
        readings = {name: values[name] for name in self._names if name in values}
        if point.unit is not None:
            self._check_unit(readings, point, point.unit)
        if self._needed <= readings.keys() and len(self._whole) < _MAX_SERIES:
            self._whole.add(point.series)
        stamp = self._stamp(point, values)
        moment = wall_clock() if stamp is None else stamp
        if alone and self._source.join is None and self._continues_last(stamp, readings):
            self._scattered, alone = pipeline.id_in(values) is None, False
        self._last = stamp, {*readings}
        if data.target in readings:
            apart = bool(self._needed) and self._needed.isdisjoint(readings)
        else:
            apart = self._joiner.knows(data.target)
        if alone or pipeline.id_in(values) or (point.series in self._whole and not apart):
            if readings or point.record:
                yield values, moment
            return
        self.joining = True
        if readings:
            self._check_series(readings, point.series)
            self._joiner.jitter = _JITTER if stamp is None else 0.0
            ordering = time.monotonic() if moment is None else moment
            yield from map(self._sample, self._joiner.add(readings, ordering, moment))

    def _continues_last(self, stamp: float | None, readings: Values) -> bool:
        """Whether they have the time of the last point, and only other columns."""
        last, names = self._last
        return (
            stamp is not None
            and stamp == last
            and bool(names and readings)
            and names.isdisjoint(readings)
        )

    def _stamp(self, point: Point, values: Values) -> float | None:
        """The time column, or else the point's own time, unless its clock or zone is unknown."""
        if isinstance(own := values.get(self._pipeline.data.time or ""), float):
            return own
        if point.time is not None and (stamp := self._times.read(point.time)):
            counted = str(point.time).replace(".", "", 1).isdigit()
            if stamp > _UNSET and (counted or not self._times.zone_assumed):
                return stamp
        return None

    def _check_unit(self, readings: Values, point: Point, unit: str) -> None:
        """A column keeps to one unit: the first, unless the message leaves open which is meant."""
        unclear = pick(dict.fromkeys(point.unclear), self._columns)
        for name in readings:
            if (isinstance(unclear, dict) and name in unclear) or (
                self._units.setdefault(name, unit) != unit
            ):
                raise Rejected(
                    f"{name!r} comes in several units. Name one in [input.columns], "
                    f"as in {shown(f'{point.series}.{unit or self._units[name]}')}"
                )

    def _check_series(self, readings: Values, series: str) -> None:
        for name in readings:
            if (first := self._series.setdefault(name, series)) not in (series, None):
                self._series[name] = None
                log.warning(
                    "%r comes both from %.200r and from %.200r, and they are mixed. "
                    "Name one of them in [input.columns]",
                    *(name, first, series),
                )

    @staticmethod
    def _sample(joined: Joined) -> Sample:
        return cast(Values, joined.cells), cast(float | None, joined.mark)
